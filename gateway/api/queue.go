package api

import (
	"math"
	"net/http"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/kernels"
)

func listQueue(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	offset, err := web.QueryNumber(r, "offset")
	if err != nil {
		return err
	}
	cells, total, err := k.Queue(r.Context(), int(min(offset, math.MaxInt32)))
	if err != nil {
		return err
	}
	queue := client.Queue{Executions: make([]client.QueuedExecution, len(cells)), Total: total}
	for i, c := range cells {
		queue.Executions[i] = client.QueuedExecution{
			ID: c.ID, Number: c.Number, Status: client.StatusQueued, Code: c.Code, CodeBytes: c.CodeBytes,
			Accepted: c.Accepted, Atomic: c.Atomic, FromNotebook: c.IsNotebook,
		}
		if c.Number != 0 {
			queue.Executions[i].Status = client.StatusRunning
		}
	}
	return web.WriteJSON(w, http.StatusOK, queue)
}
