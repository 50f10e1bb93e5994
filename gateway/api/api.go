// Package api is the face under /v1: Cellblock's own HTTP API. It is the server's
// own package; programs use the package client.
package api

import (
	"net/http"
	"slices"

	"github.com/cellblock/cellblock/gateway/agent"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/kernels"
)

type face struct {
	router  *web.Router
	kernels *kernels.Manager
	agents  *agent.Service
	baseURL string
}

// Register adds the face's routes.
func Register(router *web.Router, agents *agent.Service) {
	f := &face{router: router, kernels: router.Kernels, agents: agents, baseURL: router.BaseURL}
	router.Add(withUsers(slices.Concat(f.routes(), f.watchRoutes(), f.steeringRoutes(), f.environmentRoutes(), f.contextRoutes()))...)
}

func (f *face) describeAPI(w http.ResponseWriter, _ *web.Request) error {
	document, err := f.router.Document()
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusOK, document)
}
