// Package workspaces is the face for making, listing and deleting named
// workspaces. It is the server's own package.
package workspaces

import (
	"errors"
	"io/fs"
	"net/http"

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
	router.Handle("GET /v1/workspaces", f.list)
	router.Handle("POST /v1/workspaces", f.create)
	router.Handle("GET /v1/workspaces/{name}", f.get)
	router.Handle("DELETE /v1/workspaces/{name}", f.delete)
	router.Allow(web.Access{Scope: tenants.Read}, "GET /v1/workspaces", "GET /v1/workspaces/{name}")
	router.Allow(web.Access{Scope: tenants.Manage}, "POST /v1/workspaces", "DELETE /v1/workspaces/{name}")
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
