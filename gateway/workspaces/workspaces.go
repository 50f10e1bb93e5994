// Package workspaces is the face for making, listing and deleting named
// workspaces. It is the server's own package.
package workspaces

import (
	"errors"
	"io/fs"
	"net/http"

	"github.com/cellblock/cellblock/gateway/openapi"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/tenants"
	"github.com/cellblock/cellblock/internal/workspace"
	"github.com/cellblock/cellblock/kernels"
)

type face struct {
	kernels *kernels.Manager
	store   *workspace.Store
	baseURL string
}

// Register adds the face's routes.
func Register(router *web.Router, store *workspace.Store) {
	f := &face{router.Kernels, store, router.BaseURL}
	router.Add([]web.Route{
		{
			Pattern: "GET /v1/workspaces", Scope: tenants.Read, Relay: web.Never,
			Handler: f.list,
			Doc:     openapi.Operation{ID: "listWorkspaces", Summary: "List shared workspaces", Answers: openapi.Answers{200: openapi.List("workspaces", "Workspace")}},
		},
		{
			Pattern: "POST /v1/workspaces", Scope: tenants.Manage, Relay: web.Never,
			Handler: f.create,
			Doc: openapi.Operation{
				ID: "createWorkspace", Summary: "Create a shared workspace",
				Body:    openapi.JSON("NewWorkspace"),
				Answers: openapi.Answers{201: openapi.JSON("Workspace")},
			},
		},
		{
			Pattern: "GET /v1/workspaces/{name}", Scope: tenants.Read, Relay: web.Never,
			Handler: f.get,
			Doc:     openapi.Operation{ID: "getWorkspace", Summary: "Describe a shared workspace", Answers: openapi.Answers{200: openapi.JSON("Workspace")}},
		},
		{
			Pattern: "DELETE /v1/workspaces/{name}", Scope: tenants.Manage, Relay: web.Never,
			Handler: f.delete,
			Doc:     openapi.Operation{ID: "deleteWorkspace", Summary: "Delete a shared workspace that no session uses", Answers: openapi.Answers{204: nil}},
		},
	}...)
}

// WithStatus gives an error of package workspace its HTTP status.
func WithStatus(err error) error {
	for kind, status := range map[error]int{
		workspace.ErrInvalid: http.StatusBadRequest,
		workspace.ErrQuota:   http.StatusInsufficientStorage,
		fs.ErrNotExist:       http.StatusNotFound,
		fs.ErrExist:          http.StatusConflict,
		fs.ErrPermission:     http.StatusForbidden,
	} {
		if errors.Is(err, kind) {
			return web.Errorf(status, "%v", err)
		}
	}
	return err
}

type model struct {
	workspace.Info
	Sessions []string `json:"sessions"`
}

// users lists the ids of a tenant's sessions by their workspace.
func (f *face) users(tenant string) map[string][]string {
	users := map[string][]string{}
	for _, view := range f.kernels.List(tenant) {
		users[view.Workspace] = append(users[view.Workspace], view.ID)
	}
	return users
}

func describe(w *workspace.Workspace, users map[string][]string) model {
	info := w.Info()
	return model{info, append([]string{}, users[info.Name]...)}
}

func (f *face) list(w http.ResponseWriter, r *web.Request) error {
	models, users := []model{}, f.users(r.Tenant)
	for _, found := range f.store.List(r.Tenant) {
		models = append(models, describe(found, users))
	}
	return web.WriteJSON(w, http.StatusOK, map[string]any{"workspaces": models})
}

func (f *face) create(w http.ResponseWriter, r *web.Request) error {
	var body struct {
		Name       string `json:"name"`
		QuotaBytes int64  `json:"quota_bytes"`
	}
	if err := web.ReadJSON(w, r, &body); err != nil {
		return err
	}
	made, err := f.store.Create(r.Tenant, body.Name, body.QuotaBytes)
	if err != nil {
		return WithStatus(err)
	}
	w.Header().Set("Location", f.baseURL+"/v1/workspaces/"+body.Name)
	return web.WriteJSON(w, http.StatusCreated, describe(made, nil))
}

func (f *face) get(w http.ResponseWriter, r *web.Request) error {
	found, err := f.store.Get(r.Tenant, r.PathValue("name"))
	if err != nil {
		return WithStatus(err)
	}
	return web.WriteJSON(w, http.StatusOK, describe(found, f.users(r.Tenant)))
}

func (f *face) delete(w http.ResponseWriter, r *web.Request) error {
	name := r.PathValue("name")
	if ids := f.users(r.Tenant)[name]; len(ids) > 0 {
		return web.Errorf(http.StatusConflict, "the workspace %q is in use by %d of the sessions, such as %s; delete them first", name, len(ids), ids[0])
	}
	return web.NoContent(w, WithStatus(f.store.Delete(r.Tenant, name)))
}
