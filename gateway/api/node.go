package api

import (
	"net/http"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/version"
)

func (f *face) node(w http.ResponseWriter, _ *web.Request) error {
	return web.WriteJSON(w, http.StatusOK, map[string]any{
		"version": version.Number, "warm_kernels": f.kernels.Warm(), "snapshot_bytes": f.kernels.SnapshotBytes(),
	})
}
