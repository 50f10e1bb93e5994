package jupyter

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"path"
	"strconv"
	"strings"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels"
)

type kernelModel struct {
	ID             string `json:"id"`
	Name           string `json:"name"`
	LastActivity   string `json:"last_activity"`
	ExecutionState string `json:"execution_state"`
	Connections    int    `json:"connections"`
}

func modelOf(view kernels.View) kernelModel {
	state := view.State
	if state == kernels.StateHibernated {
		state = kernels.StateIdle // Jupyter has no such state, and the next cell wakes it
	}
	return kernelModel{view.ID, view.KernelName, wire.FormatTime(view.LastActivity), string(state), view.Connections}
}

func (f *face) listKernels(w http.ResponseWriter, r *web.Request) error {
	models := []kernelModel{}
	for _, view := range f.kernels.List(r.Tenant) {
		models = append(models, modelOf(view))
	}
	return web.WriteJSON(w, http.StatusOK, models)
}

func (f *face) startKernel(w http.ResponseWriter, r *web.Request) error {
	var body struct {
		Name string                     `json:"name"`
		Path string                     `json:"path"`
		Env  map[string]json.RawMessage `json:"env"`
	}
	if err := web.ReadLenientJSON(w, r, &body); err != nil {
		return err
	}
	options, err := optionsOf(r, body.Env, folderOf(body.Path))
	if err != nil {
		return err
	}
	options.Name = body.Name
	k, err := f.kernels.Create(r.Context(), options)
	if err != nil {
		return err
	}
	return f.writeKernel(w, http.StatusCreated, k)
}

// optionsOf describes a new session. Jupyter's clients can say little but
// environment variables, so some of those choose more than the environment.
func optionsOf(r *web.Request, given map[string]json.RawMessage, dir string) (kernels.Options, error) {
	env := map[string]string{}
	for name, raw := range given {
		var value string
		if raw[0] == '{' || raw[0] == '[' {
			return kernels.Options{}, web.Errorf(http.StatusBadRequest, "the environment variable %.80q must be a string", name)
		} else if json.Unmarshal(raw, &value) != nil {
			value = string(raw) // a number or a boolean
		}
		env[name] = value
	}
	sudo, err := strconv.ParseBool(cmp.Or(strings.TrimSpace(env["KERNEL_SUDO"]), "false"))
	if err != nil {
		return kernels.Options{}, web.Errorf(http.StatusBadRequest, "KERNEL_SUDO must be true or false, not %.40q", env["KERNEL_SUDO"])
	}
	return kernels.Options{
		Tenant: r.Tenant, By: r.TokenName, Env: env, Dir: cmp.Or(kernels.ChosenDir(env), dir),
		Workspace: cmp.Or(strings.TrimSpace(env["KERNEL_WORKSPACE"]), workspaceOf(r)),
		DataSets:  strings.Fields(strings.ReplaceAll(env["KERNEL_DATA_SETS"], ",", " ")),
		Profile:   strings.TrimSpace(env["KERNEL_PROFILE"]),
		Sudo:      sudo,
	}, nil
}

// folderOf is the working directory for a path of Jupyter's, which names a folder
// or a notebook beneath the workspace.
func folderOf(jupyterPath string) string {
	dir := path.Join(kernels.WorkDir, path.Clean("/"+jupyterPath))
	if strings.EqualFold(path.Ext(dir), ".ipynb") {
		return path.Dir(dir)
	}
	return dir
}

func (f *face) writeKernel(w http.ResponseWriter, status int, k *kernels.Kernel) error {
	w.Header().Set("Location", f.baseURL+"/api/kernels/"+k.ID())
	return web.WriteJSON(w, status, modelOf(k.View()))
}

func getKernel(w http.ResponseWriter, _ *web.Request, k *kernels.Kernel) error {
	return web.WriteJSON(w, http.StatusOK, modelOf(k.View()))
}

// sparesOthers says that a request may delete only a kernel that was started for a notebook of its workspace.
func sparesOthers(r *web.Request) bool { return r.URL.Query().Get("spare") == "others" }

func deleteKernel(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) (err error) {
	notebooks := k.View().Notebooks
	if !sparesOthers(r) || kernels.IsOwnedIn(notebooks, workspaceOf(r)) {
		return web.NoContent(w, k.Delete())
	}
	for _, notebook := range notebooks {
		if notebook.Workspace == workspaceOf(r) {
			err = cmp.Or(err, k.RemoveNotebook(notebook.ID, true))
		}
	}
	return web.NoContent(w, err)
}

func interruptKernel(w http.ResponseWriter, _ *web.Request, k *kernels.Kernel) error {
	return web.NoContent(w, k.Interrupt())
}

func (f *face) restartKernel(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	if err := k.Restart(context.WithoutCancel(r.Context())); err != nil {
		return err
	}
	return f.writeKernel(w, http.StatusOK, k)
}
