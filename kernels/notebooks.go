package kernels

import (
	"path"
	"slices"

	"github.com/cellblock/cellblock/internal/workspace"
	"github.com/cellblock/cellblock/session"
)

const maxNotebooks = 64

func withID(id string) func(session.Notebook) bool {
	return func(n session.Notebook) bool { return n.ID == id }
}

// IsOwnedIn reports whether a session was started for a notebook of a workspace.
func IsOwnedIn(notebooks []session.Notebook, workspace string) bool {
	return slices.ContainsFunc(notebooks, func(n session.Notebook) bool { return n.Workspace == workspace && !n.Borrowed })
}

// SetNotebook makes the session a notebook's kernel, in place of that notebook's earlier entry.
func (k *Kernel) SetNotebook(notebook session.Notebook) error {
	defer k.printExpiry(notebook)
	return k.update(func(record session.Record) (session.Record, error) {
		notebook.Borrowed = !IsOwnedIn(record.Notebooks, notebook.Workspace)
		record.Notebooks = slices.Clone(record.Notebooks)
		if at := slices.IndexFunc(record.Notebooks, withID(notebook.ID)); at >= 0 {
			record.Notebooks[at] = notebook
		} else if record.Notebooks = append(record.Notebooks, notebook); len(record.Notebooks) > maxNotebooks {
			return record, Refuse(ErrConflict, "the kernel is at its limit of %d sessions", maxNotebooks)
		}
		return record, nil
	})
}

// RemoveNotebook takes a notebook off the session, which ends with its last notebook unless it is spared.
func (k *Kernel) RemoveNotebook(notebookID string, isSpared bool) error {
	err := k.update(func(record session.Record) (session.Record, error) {
		record.Notebooks = slices.DeleteFunc(slices.Clone(record.Notebooks), withID(notebookID))
		return record, nil
	})
	if err == nil && !isSpared && len(k.View().Notebooks) == 0 {
		return k.Delete()
	}
	return err
}

// followNotebook looks for the notebook whose folder the session works in. It takes the lock itself.
func (k *Kernel) followNotebook() {
	k.mu.Lock()
	notebooks := k.record.Notebooks
	k.mu.Unlock()
	if len(notebooks) > 0 && notebooks[0].HasFile() {
		_ = k.Follow(notebooks[0].ID, workspace.Clue{}) // the caller meets a closed session by itself
	}
}

// Follow looks for a notebook's file, and has its entry and the working directory follow it.
func (k *Kernel) Follow(notebookID string, clue workspace.Clue) error {
	k.following.Lock()
	defer k.following.Unlock()
	view := k.View()
	at := slices.IndexFunc(view.Notebooks, withID(notebookID))
	if at < 0 || !view.Notebooks[at].HasFile() || k.m.cfg.Workspaces == nil {
		return nil
	}
	before := view.Notebooks[at]
	files, err := k.m.cfg.Workspaces.Files(k.tenant, before.Workspace)
	if err != nil {
		return nil // a folder that is away has moved no notebook
	}
	defer files.Close()
	after := before
	after.Path, after.File = files.Follow(workspace.Trail{
		Clue: clue, LastPath: before.Path, Last: before.File, IsOpen: view.Connections > 0,
		HadFile: view.Asked == nil, // the first release, which lacks it, kept no identities
		Others:  func() []workspace.Identity { return k.m.otherNotebooks(k.tenant, before) },
	})
	if before.Name == path.Base(before.Path) {
		after.Name = path.Base(after.Path)
	}
	folder, hasChanged := files.NearestFolder(path.Dir(after.Path)), false
	if err := k.step(func() { hasChanged = k.replaceNotebook(before, after, folder) }); err != nil || !hasChanged {
		return err
	}
	return k.confirm(k.tasks.ctx)
}

// replaceNotebook does nothing if a client has changed the entry meanwhile.
func (k *Kernel) replaceNotebook(before, after session.Notebook, folder string) (hasChanged bool) {
	at, dir := slices.Index(k.record.Notebooks, before), k.record.Dir
	if at < 0 {
		return false
	}
	k.record.Notebooks = slices.Clone(k.record.Notebooks)
	k.record.Notebooks[at] = after
	if after.File.IsKnown() {
		k.record = inFolder(k.record, after, folder)
	}
	before.File.Seen = after.File.Seen // that alone is not worth a write
	if hasChanged = before != after || dir != k.record.Dir; hasChanged {
		k.commit()
	}
	return hasChanged
}

func (m *Manager) otherNotebooks(tenant string, than session.Notebook) (files []workspace.Identity) {
	for _, view := range m.List(tenant) {
		for _, other := range view.Notebooks {
			if other.Workspace == than.Workspace && other.ID != than.ID && other.File.IsKnown() {
				files = append(files, other.File)
			}
		}
	}
	return files
}
