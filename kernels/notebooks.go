package kernels

import (
	"slices"

	"github.com/cellblock/cellblock/session"
)

const maxNotebooks = 64

// Tie makes the session a notebook's kernel, in place of that notebook's earlier entry.
func (k *Kernel) Tie(notebook session.Notebook) error {
	defer k.tellOfExpiry(notebook)
	return k.editNotebooks(notebook.ID, func(before, others []session.Notebook) ([]session.Notebook, error) {
		if len(others) >= maxNotebooks {
			return nil, Refuse(ErrConflict, "the kernel is at its limit of %d sessions", maxNotebooks)
		}
		notebook.Borrowed = len(before) == 0 || before[0].Borrowed
		return append(others, notebook), nil
	})
}

// Untie takes a notebook off the session, which ends with its last notebook unless it is spared.
func (k *Kernel) Untie(notebookID string, isSpared bool) error {
	err := k.editNotebooks(notebookID, func(_, others []session.Notebook) ([]session.Notebook, error) { return others, nil })
	if err == nil && !isSpared && len(k.View().Notebooks) == 0 {
		return k.Delete()
	}
	return err
}

// editNotebooks takes the lock itself.
func (k *Kernel) editNotebooks(id string, edit func(before, others []session.Notebook) ([]session.Notebook, error)) error {
	return k.update(func(record session.Record) (_ session.Record, err error) {
		others := slices.DeleteFunc(slices.Clone(record.Notebooks), func(n session.Notebook) bool { return n.ID == id })
		record.Notebooks, err = edit(record.Notebooks, others)
		return record, err
	})
}
