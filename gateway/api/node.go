package api

import (
	"net/http"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/version"
)

func (f *face) node(w http.ResponseWriter, _ *web.Request) error {
	return web.WriteJSON(w, http.StatusOK, map[string]any{
		"version": version.Number, "warm_kernels": f.kernels.Warm(), "snapshot_bytes": f.kernels.SnapshotBytes(),
	})
}

func (f *face) listNodes(w http.ResponseWriter, _ *web.Request) error {
	var models []client.Node
	for _, m := range f.router.Cluster.Members() {
		models = append(models, client.Node{
			Name: m.Name, Host: m.Host, Address: m.Address, Version: m.Version, Draining: m.IsDraining,
			Sessions: m.Sessions, MemoryBytes: m.MemoryBytes, CapacityBytes: m.CapacityBytes, Full: m.IsFull,
		})
	}
	return web.WriteJSON(w, http.StatusOK, map[string]any{"nodes": models})
}

func (f *face) drain(w http.ResponseWriter, r *web.Request) error {
	return web.NoContent(w, f.router.Cluster.Drain(r.Context()))
}
