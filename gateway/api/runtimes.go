package api

import (
	"net/http"

	"github.com/cellblock/cellblock/gateway/web"
)

func (f *face) listRuntimes(w http.ResponseWriter, _ *web.Request) error {
	return web.WriteJSON(w, http.StatusOK, map[string]any{"runtimes": f.kernels.Runtimes()})
}

func (f *face) retireRuntime(w http.ResponseWriter, r *web.Request) error {
	return web.NoContent(w, f.kernels.Retire(r.Context(), r.PathValue("gvisor")))
}
