// Package jupyter is the face that speaks Jupyter Server's REST and WebSocket
// protocols for kernels and files. It is the server's own package.
package jupyter

import (
	"context"
	"net/http"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/tenants"
	"github.com/cellblock/cellblock/internal/version"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/internal/workspace"
	"github.com/cellblock/cellblock/kernels"
)

type face struct {
	open    context.Context
	router  *web.Router
	kernels *kernels.Manager
	baseURL string
	started time.Time
	opening singleflight.Group // so that one notebook never gets two kernels

	workspaces *workspace.Store
}

// Register adds the face's routes. WebSockets to other nodes end with open.
func Register(open context.Context, router *web.Router, workspaces *workspace.Store) {
	f := &face{open: open, router: router, kernels: router.Kernels, baseURL: router.BaseURL, started: time.Now(), workspaces: workspaces}
	router.Handle("GET /api", f.version)
	router.Handle("GET /api/status", f.status)

	router.Handle("GET /api/kernelspecs", f.listSpecs)
	router.Handle("GET /api/kernelspecs/{name}", f.getSpec)
	router.Handle("GET /kernelspecs/{name}/{file}", f.getResource)

	router.Handle("GET /api/kernels", f.listKernels)
	router.Handle("POST /api/kernels", f.startKernel)
	router.HandleSession("GET /api/kernels/{id}", getKernel)
	router.HandleSession("DELETE /api/kernels/{id}", deleteKernel)
	router.HandleSession("POST /api/kernels/{id}/interrupt", interruptKernel)
	router.HandleSession("POST /api/kernels/{id}/restart", f.restartKernel)
	router.Handle("GET /api/kernels/{id}/channels", f.serveChannels)

	router.Handle("GET /api/sessions", f.listNotebooks)
	router.Handle("POST /api/sessions", f.openNotebook)
	router.Handle("GET /api/sessions/{notebook}", f.getNotebook)
	router.Handle("PATCH /api/sessions/{notebook}", f.changeNotebook)
	router.Handle("DELETE /api/sessions/{notebook}", f.closeNotebook)

	router.Handle("GET /api/contents", f.inWorkspace(contentsRequest.get))
	router.Handle("POST /api/contents", f.inWorkspace(contentsRequest.post))
	router.Handle("GET /api/contents/{path...}", f.inWorkspace(contentsRequest.get))
	router.Handle("POST /api/contents/{path...}", f.inWorkspace(contentsRequest.post))
	router.Handle("PUT /api/contents/{path...}", f.inWorkspace(contentsRequest.put))
	router.Handle("PATCH /api/contents/{path...}", f.inWorkspace(contentsRequest.rename))
	router.Handle("DELETE /api/contents/{path...}", f.inWorkspace(contentsRequest.delete))
	router.Handle("GET /files/{path...}", f.inWorkspace(contentsRequest.download))
	router.Allow(web.Access{Scope: tenants.Read}, "GET /api/contents", "GET /api/contents/{path...}", "GET /files/{path...}")
	router.Allow(web.Access{Scope: tenants.Execute},
		"POST /api/contents", "POST /api/contents/{path...}", "PUT /api/contents/{path...}", "PATCH /api/contents/{path...}", "DELETE /api/contents/{path...}")
}

func (f *face) version(w http.ResponseWriter, _ *web.Request) error {
	return web.WriteJSON(w, http.StatusOK, map[string]string{"version": version.Number})
}

func (f *face) status(w http.ResponseWriter, r *web.Request) error {
	views, lastActivity, connections := f.kernels.List(r.Tenant), f.started, 0
	for _, view := range views {
		connections += view.Connections
		if view.LastActivity.After(lastActivity) {
			lastActivity = view.LastActivity
		}
	}
	return web.WriteJSON(w, http.StatusOK, map[string]any{
		"started": wire.FormatTime(f.started), "last_activity": wire.FormatTime(lastActivity),
		"kernels": len(views), "connections": connections,
	})
}
