package e2b

import (
	"cmp"
	"crypto/rand"
	"errors"
	"net/http"
	"strings"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

// What E2B calls a snapshot is a publication, and its id is that one's name.

type snapshotModel struct {
	ID    string   `json:"snapshotID"`
	Names []string `json:"names"`
	place string
}

func describeSnapshot(record session.Record) snapshotModel {
	return snapshotModel{record.Publication.Name, []string{record.Publication.DisplayName}, placeByAge(record.Created, record.ID)}
}

func createSnapshot(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	var body struct {
		memoryField
		Name string `json:"name"`
	}
	if err := web.ReadLenientJSON(w, r, &body); err != nil {
		return err
	}
	name := cmp.Or(body.Name, "snapshot-"+strings.ToLower(rand.Text()))
	record, err := k.Publish(r.Context(), name, kernels.PublishOptions{DropsMemory: isFalse(body.Memory), By: r.TokenName})
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusCreated, describeSnapshot(record))
}

func (f *face) listSnapshots(w http.ResponseWriter, r *web.Request) error {
	models, sandbox, name := []snapshotModel{}, r.URL.Query().Get("sandboxID"), r.URL.Query().Get("name")
	for _, record := range f.router.Kernels.Publications(r.Tenant) {
		isNamed := name == "" || name == record.Publication.Name || name == record.Publication.DisplayName
		if isNamed && (sandbox == "" || (record.Parent != nil && record.Parent.Session == sandbox)) {
			models = append(models, describeSnapshot(record))
		}
	}
	return writePage(w, r, models, func(m snapshotModel) string { return m.place }, -1)
}

// deleteSnapshot also deletes a template, since E2B has one call for both.
func (t templates) deleteSnapshot(w http.ResponseWriter, r *web.Request) error {
	err := t.router.Kernels.Unpublish(r.Tenant, r.PathValue("name"))
	if errors.Is(err, kernels.ErrNotFound) {
		err = t.builds.Delete(r.Context(), r.Caller, r.PathValue("name"))
	}
	return web.NoContent(w, err)
}
