package jupyter

import (
	"slices"
	"strings"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/workspace"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

// An entry is a notebook with its session.
type entry struct {
	session.Notebook
	kernel kernels.View
	// isDisplaced marks one whose file is missing, and whose name another file has taken.
	isDisplaced bool
}

// A clueFunc says what a request knows of the notebook that was last at a path.
type clueFunc func(lastPath string) workspace.Clue

func noClue(string) workspace.Clue { return workspace.Clue{} }

// entries lists the notebooks of the request's workspace, since a path means
// nothing in another. Each is where its file is now.
func (f *face) entries(r *web.Request, clueOf clueFunc) (entries []entry) {
	for _, view := range f.kernels.List(r.Tenant) {
		for _, notebook := range view.Notebooks {
			if notebook.Workspace == workspaceOf(r) {
				entries = append(entries, entry{Notebook: notebook, kernel: view})
			}
		}
	}
	if !slices.ContainsFunc(entries, entry.HasFile) {
		return entries
	}
	files, err := f.workspaces.Files(r.Tenant, workspaceOf(r))
	if err != nil {
		return entries
	}
	defer files.Close()
	for i, e := range entries {
		// Another node is asked only when there is news for it.
		if e.HasFile() && (f.kernels.Has(e.kernel.ID) || e.File.IsMissing || !files.Holds(e.Path, e.File)) {
			e = f.locate(r, e, clueOf(e.Path))
		}
		if e.File.IsMissing {
			_, err := files.Stat(e.Path)
			e.isDisplaced = err == nil
		}
		entries[i] = e
	}
	return entries
}

// locate leaves an entry as it is if its session can't be reached, for the next request to try.
func (f *face) locate(r *web.Request, e entry, clue workspace.Clue) entry {
	view, err := f.router.Cluster.Follow(r.Context(), r.Tenant, e.kernel.ID, e.ID, clue)
	if err != nil {
		return e
	}
	return entryIn(view, e.Notebook)
}

// entryIn is a notebook as its session has it.
func entryIn(view kernels.View, notebook session.Notebook) entry {
	if at := slices.IndexFunc(view.Notebooks, func(n session.Notebook) bool { return n.ID == notebook.ID }); at >= 0 {
		notebook = view.Notebooks[at]
	}
	return entry{Notebook: notebook, kernel: view}
}

// changing makes a change to a path, and tells the notebooks at or
// beneath it. They are found first, since one that has moved away is not meant.
func (c contentsRequest) changing(name string, change func() error, clueOf clueFunc) error {
	entries := c.face.entries(c.Request, noClue)
	if err := change(); err != nil {
		return err
	}
	for _, e := range entries {
		if strings.HasPrefix(e.Path+"/", name+"/") && e.HasFile() && !e.File.IsMissing {
			c.face.locate(c.Request, e, clueOf(e.Path))
		}
	}
	return nil
}

// saving is changing for a write, which gives a notebook a new inode.
func (c contentsRequest) saving(name string, write func() error) error {
	if !workspace.IsNotebook(name) {
		return write()
	}
	return c.changing(name, write, func(string) workspace.Clue { return workspace.Clue{IsSaved: true} })
}

// noteOpening finds a missing notebook that has come back under the request's path.
func (c contentsRequest) noteOpening() {
	if workspace.IsNotebook(c.path) {
		c.face.entries(c.Request, func(string) workspace.Clue { return workspace.Clue{Path: c.path} })
	}
}
