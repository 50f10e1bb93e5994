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
	router.Add([]web.Route{
		{Pattern: "GET /api", Scope: tenants.Read, SessionTokens: true, Relay: web.Never, Handler: f.version},
		{Pattern: "GET /api/status", Scope: tenants.Read, Relay: web.Never, Handler: f.status},

		// Not for session tokens, since they show the tenant's publications.
		{Pattern: "GET /api/kernelspecs", Scope: tenants.Read, Relay: web.Never, Handler: f.listSpecs},
		{Pattern: "GET /api/kernelspecs/{name}", Scope: tenants.Read, Relay: web.Never, Handler: f.getSpec},
		{Pattern: "GET /kernelspecs/{name}/{file}", Scope: tenants.Read, Relay: web.Never, Handler: f.getResource},

		{Pattern: "GET /api/kernels", Scope: tenants.Read, Relay: web.Never, Handler: f.listKernels},
		{Pattern: "POST /api/kernels", Scope: tenants.Manage, Relay: web.ToNodeWithRoom, Handler: f.startKernel},
		{Pattern: "GET /api/kernels/{id}", Scope: tenants.Read, SessionTokens: true, Relay: web.ToOwner, Handler: router.InSession(getKernel)},
		{Pattern: "DELETE /api/kernels/{id}", Scope: tenants.Manage, Relay: web.ToOwner, Handler: router.InSession(deleteKernel)},
		{Pattern: "POST /api/kernels/{id}/interrupt", Scope: tenants.Execute, SessionTokens: true, Relay: web.ToOwner, Handler: router.InSession(interruptKernel)},
		{Pattern: "POST /api/kernels/{id}/restart", Scope: tenants.Execute, SessionTokens: true, Relay: web.ToOwner, Handler: router.InSession(f.restartKernel)},
		// It follows its session from node to node by itself, for as long as it is open.
		{Pattern: "GET /api/kernels/{id}/channels", Scope: tenants.Execute, SessionTokens: true, Relay: web.Never, Handler: f.serveChannels},

		{Pattern: "GET /api/sessions", Scope: tenants.Read, Relay: web.Never, Handler: f.listNotebooks},
		{Pattern: "POST /api/sessions", Scope: tenants.Manage, Relay: web.ToNodeWithRoom, Handler: f.openNotebook},
		{Pattern: "GET /api/sessions/{notebook}", Scope: tenants.Read, Relay: web.Never, Handler: f.getNotebook},
		{Pattern: "PATCH /api/sessions/{notebook}", Scope: tenants.Manage, Relay: web.Never, Handler: f.changeNotebook},
		{Pattern: "DELETE /api/sessions/{notebook}", Scope: tenants.Manage, Relay: web.Never, Handler: f.closeNotebook},

		{Pattern: "GET /api/contents", Scope: tenants.Read, Relay: web.Never, Handler: f.inWorkspace(contentsRequest.get)},
		{Pattern: "POST /api/contents", Scope: tenants.Execute, Relay: web.Never, Handler: f.inWorkspace(contentsRequest.post)},
		{Pattern: "GET /api/contents/{path...}", Scope: tenants.Read, Relay: web.Never, Handler: f.inWorkspace(contentsRequest.get)},
		{Pattern: "POST /api/contents/{path...}", Scope: tenants.Execute, Relay: web.Never, Handler: f.inWorkspace(contentsRequest.post)},
		{Pattern: "PUT /api/contents/{path...}", Scope: tenants.Execute, Relay: web.Never, Handler: f.inWorkspace(contentsRequest.put)},
		{Pattern: "PATCH /api/contents/{path...}", Scope: tenants.Execute, Relay: web.Never, Handler: f.inWorkspace(contentsRequest.rename)},
		{Pattern: "DELETE /api/contents/{path...}", Scope: tenants.Execute, Relay: web.Never, Handler: f.inWorkspace(contentsRequest.delete)},
		{Pattern: "GET /files/{path...}", Scope: tenants.Read, Relay: web.Never, Handler: f.inWorkspace(contentsRequest.download)},
	}...)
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
