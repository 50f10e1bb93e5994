package jupyter

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"

	"github.com/google/uuid"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/workspace"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

// What Jupyter calls a session ties a document to a kernel. Here it is a
// notebook, since a Cellblock session is the kernel itself.

const maxNotebookBytes = 2048

type notebookModel struct {
	session.Notebook
	Kernel kernelModel `json:"kernel"`
	// Legacy repeats the path and name where old clients look for them.
	Legacy map[string]string `json:"notebook,omitempty"`
}

type notebookRequest struct {
	Path   *string `json:"path"`
	Name   *string `json:"name"`
	Type   *string `json:"type"`
	Legacy struct {
		Path *string `json:"path"`
	} `json:"notebook"`
	Kernel struct {
		ID   string  `json:"id"`
		Name *string `json:"name"`
		// Env is as in POST /api/kernels, and is Cellblock's addition.
		Env map[string]json.RawMessage `json:"env"`
	} `json:"kernel"`
}

// applyTo changes the fields that the request gives.
func (body notebookRequest) applyTo(notebook *session.Notebook) error {
	if given := cmp.Or(body.Path, body.Legacy.Path); given != nil && *given != notebook.Path {
		notebook.File = workspace.Identity{} // as after Save As
	}
	for field, given := range map[*string]*string{&notebook.Path: cmp.Or(body.Path, body.Legacy.Path), &notebook.Name: body.Name, &notebook.Type: body.Type} {
		if given != nil {
			*field = *given
		}
	}
	if len(notebook.Path)+len(notebook.Name)+len(notebook.Type)+len(notebook.Workspace) > maxNotebookBytes {
		return web.Errorf(http.StatusBadRequest, "a session's path, name and type are over %d bytes together", maxNotebookBytes)
	}
	return nil
}

func (e entry) model() notebookModel {
	model := notebookModel{Notebook: e.Notebook, Kernel: modelOf(e.kernel)}
	model.File = workspace.Identity{} // the gateway's own
	if e.Type == "notebook" {
		model.Legacy = map[string]string{"path": e.Path, "name": e.Name}
	}
	return model
}

func (f *face) notebooks(r *web.Request) []notebookModel {
	models := []notebookModel{}
	for _, e := range f.entries(r, noClue) {
		if !e.isDisplaced {
			models = append(models, e.model())
		}
	}
	return models
}

func (f *face) findNotebook(r *web.Request) (entry, error) {
	for _, e := range f.entries(r, noClue) {
		if e.ID == r.PathValue("notebook") {
			return e, nil
		}
	}
	return entry{}, web.Errorf(http.StatusNotFound, "there is no session with the id %.80q", r.PathValue("notebook"))
}

func (f *face) listNotebooks(w http.ResponseWriter, r *web.Request) error {
	return web.WriteJSON(w, http.StatusOK, f.notebooks(r))
}

func (f *face) getNotebook(w http.ResponseWriter, r *web.Request) error {
	e, err := f.findNotebook(r)
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusOK, e.model())
}

func (f *face) openNotebook(w http.ResponseWriter, r *web.Request) error {
	var body notebookRequest
	notebook := session.Notebook{ID: uuid.NewString(), Type: "notebook", Workspace: workspaceOf(r)}
	if err := cmp.Or(web.ReadLenientJSON(w, r, &body), body.applyTo(&notebook)); err != nil {
		return err
	}
	if body.Path == nil && body.Legacy.Path == nil {
		return web.Errorf(http.StatusBadRequest, "a session needs a path")
	}
	opened, err, _ := f.opening.Do(fmt.Sprintf("%q %q %q", r.Tenant, notebook.Workspace, notebook.Path), func() (any, error) {
		for _, e := range f.entries(r, func(string) workspace.Clue { return workspace.Clue{Path: notebook.Path} }) {
			if e.Path == notebook.Path && !e.isDisplaced {
				return e.model(), nil
			}
		}
		return f.assignKernel(r, notebook, body)
	})
	if err != nil {
		return err
	}
	w.Header().Set("Location", f.baseURL+"/api/sessions/"+opened.(notebookModel).ID)
	return web.WriteJSON(w, http.StatusCreated, opened)
}

// assignKernel gives a notebook the kernel that the request names, or a new one.
func (f *face) assignKernel(r *web.Request, notebook session.Notebook, body notebookRequest) (notebookModel, error) {
	if body.Kernel.ID == "" {
		options, err := optionsOf(r, body.Kernel.Env, folderOf(path.Dir(notebook.Path)))
		if err != nil {
			return notebookModel{}, err
		}
		notebook.Borrowed = false
		options.Notebooks = []session.Notebook{notebook}
		if body.Kernel.Name != nil {
			options.Name = *body.Kernel.Name
		}
		k, err := f.kernels.Create(context.WithoutCancel(r.Context()), options) // others may be waiting on it too
		if errors.Is(err, kernels.ErrNotFound) {
			err = web.Errorf(http.StatusNotImplemented, "%v", err)
		}
		if err != nil {
			return notebookModel{}, err
		}
		return f.locate(r, entryIn(k.View(), notebook), workspace.Clue{}).model(), nil
	}
	view, err := f.router.Cluster.SetNotebook(r.Context(), r.Tenant, body.Kernel.ID, notebook)
	if err != nil {
		return notebookModel{}, err
	}
	return f.locate(r, entryIn(view, notebook), workspace.Clue{}).model(), nil
}

func (f *face) changeNotebook(w http.ResponseWriter, r *web.Request) error {
	var body notebookRequest
	before, err := f.findNotebook(r)
	if err := cmp.Or(err, web.ReadLenientJSON(w, r, &body), body.applyTo(&before.Notebook)); err != nil {
		return err
	}
	if body.Kernel.ID == "" && body.Kernel.Name == nil {
		body.Kernel.ID = before.kernel.ID
	}
	after, err := f.assignKernel(r, before.Notebook, body)
	if err == nil && after.Kernel.ID != before.kernel.ID {
		// An agent's session outlives a look into it.
		err = f.router.Cluster.RemoveNotebook(r.Context(), r.Tenant, before.kernel.ID, before.ID, before.Borrowed)
	}
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusOK, after)
}

func (f *face) closeNotebook(w http.ResponseWriter, r *web.Request) error {
	e, err := f.findNotebook(r)
	if err != nil {
		return err
	}
	return web.NoContent(w, f.router.Cluster.RemoveNotebook(r.Context(), r.Tenant, e.kernel.ID, e.ID, e.Borrowed && sparesOthers(r)))
}
