package api

import (
	"net/http"
	"strings"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/apibody"
	"github.com/cellblock/cellblock/kernels"
)

func fork(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	body := struct {
		client.ForkOptions
		Before *uint64 `json:"before"` // so that 0 is refused
		apibody.Lifetime
	}{ForkOptions: client.ForkOptions{Count: 1}}
	if err := web.ReadJSON(w, r, &body); err != nil {
		return err
	}
	before, err := checkBefore(body.Before, body.Checkpoint)
	if err != nil {
		return err
	}
	lifetime, err := optionalLifetime(body.Lifetime)
	if err != nil {
		return err
	}
	forks, err := k.Fork(r.Context(), kernels.ForkOptions{
		Count: body.Count, Checkpoint: body.Checkpoint, Before: before, Reseed: body.Reseed, Labels: body.Labels, Lifetime: lifetime, By: r.TokenName,
	})
	if err != nil {
		return err
	}
	var models []sessionModel
	for _, fork := range forks {
		models = append(models, describeSession(fork.View()))
	}
	return web.WriteJSON(w, http.StatusCreated, map[string]any{"sessions": models})
}

func (f *face) takeFork(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	var body apibody.Take
	if err := web.ReadJSON(w, r, &body); err != nil {
		return err
	}
	if body.Fork == "" {
		return web.Errorf(http.StatusBadRequest, "fork must be the id of one of the session's forks")
	}
	return writeSession(w, k, f.router.Cluster.TakeFork(r.Context(), k, strings.ToLower(body.Fork), r.TokenName))
}
