package api

import (
	"net/http"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/apibody"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

func (f *face) describeCheckpoint(record session.Record, point session.Checkpoint) client.Checkpoint {
	return client.Checkpoint{
		ID: point.ID, Name: point.Name, FormerName: point.FormerName, Created: point.Created,
		Execution: point.Timeline.Last, Bytes: f.kernels.BytesOf(record, point.Snapshot),
	}
}

func (f *face) describePublication(record session.Record) client.Publication {
	return client.Publication{
		Name: record.Publication.Name, DisplayName: record.Publication.DisplayName, Created: record.Created,
		Parent: (*client.Origin)(record.Parent), Bytes: f.kernels.BytesOf(record, record.Recovery.Snapshot),
	}
}

func hibernate(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	// Only once the body is read does the server notice that a waiting caller has left.
	if err := web.ReadLenientJSON(w, r, &struct{}{}); err != nil {
		return err
	}
	return writeSession(w, k, k.Hibernate(r.Context()))
}

func (f *face) createCheckpoint(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	var body apibody.NewCheckpoint
	if err := web.ReadJSON(w, r, &body); err != nil {
		return err
	}
	point, err := k.Checkpoint(r.Context(), body.Name)
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusCreated, f.describeCheckpoint(k.View().Record, point))
}

func (f *face) listCheckpoints(w http.ResponseWriter, _ *web.Request, k *kernels.Kernel) error {
	models, record := []client.Checkpoint{}, k.View().Record
	for _, point := range record.Checkpoints {
		models = append(models, f.describeCheckpoint(record, point))
	}
	return web.WriteJSON(w, http.StatusOK, map[string]any{"checkpoints": models})
}

func deleteCheckpoint(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	return web.NoContent(w, k.DeleteCheckpoint(r.Context(), r.PathValue("checkpoint")))
}

func rollback(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	var body apibody.Rollback
	if err := web.ReadJSON(w, r, &body); err != nil {
		return err
	}
	before, err := checkBefore(body.Before, body.Checkpoint)
	switch {
	case err != nil:
		return err
	case before != 0:
		return writeSession(w, k, k.RollbackBefore(r.Context(), before))
	}
	return writeSession(w, k, k.Rollback(r.Context(), body.Checkpoint))
}

// checkBefore gives 0 for a request that has no "before".
func checkBefore(before *uint64, checkpoint string) (uint64, error) {
	switch {
	case before == nil:
		return 0, nil
	case checkpoint != "":
		return 0, web.Errorf(http.StatusBadRequest, "give checkpoint or before, not both")
	case *before == 0:
		return 0, web.Errorf(http.StatusBadRequest, "before must be an execution's number, and those start at 1")
	}
	return *before, nil
}

func (f *face) publish(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	var body apibody.NewPublication
	if err := web.ReadJSON(w, r, &body); err != nil {
		return err
	}
	record, err := k.Publish(r.Context(), body.Name, kernels.PublishOptions{Checkpoint: body.Checkpoint, DropsMemory: body.DropMemory, By: r.TokenName})
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusCreated, f.describePublication(record))
}

func (f *face) listPublications(w http.ResponseWriter, r *web.Request) error {
	models := []client.Publication{}
	for _, record := range f.kernels.Publications(r.Tenant) {
		models = append(models, f.describePublication(record))
	}
	return web.WriteJSON(w, http.StatusOK, map[string]any{"publications": models})
}

func (f *face) unpublish(w http.ResponseWriter, r *web.Request) error {
	return web.NoContent(w, f.kernels.Unpublish(r.Tenant, r.PathValue("name")))
}
