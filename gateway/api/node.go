package api

import (
	"net/http"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/version"
	"github.com/cellblock/cellblock/kernels"
)

type nodeModel struct {
	Name    string `json:"name"`
	Host    string `json:"host"`
	Address string `json:"address"`
	Version string `json:"version"`
	kernels.Load
	IsDraining bool `json:"draining"`
}

func (f *face) node(w http.ResponseWriter, _ *web.Request) error {
	return web.WriteJSON(w, http.StatusOK, map[string]any{
		"version": version.Number, "warm_kernels": f.kernels.Warm(), "snapshot_bytes": f.kernels.SnapshotBytes(),
	})
}

func (f *face) listNodes(w http.ResponseWriter, _ *web.Request) error {
	var models []nodeModel
	for _, m := range f.router.Cluster.Members() {
		models = append(models, nodeModel{m.Name, m.Host, m.Address, m.Version, m.Load, m.IsDraining})
	}
	return web.WriteJSON(w, http.StatusOK, map[string]any{"nodes": models})
}

func (f *face) drain(w http.ResponseWriter, r *web.Request) error {
	return web.NoContent(w, f.router.Cluster.Drain(r.Context()))
}
