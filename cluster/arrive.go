package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

var (
	errGone           = kernels.Refuse(kernels.ErrNotFound, "the session is deleted")
	errBatchUndecided = kernels.Refuse(kernels.ErrBusy, "the session is a fork, and the first of its batch has no owner yet")
)

// Resume goes on with a parked session that is still this node's. If term ends
// meanwhile, it is parked again.
func (m *Mover) Resume(term context.Context, id string) error {
	h, found := m.kernels.Parked(id)
	if !found {
		return errGone
	}
	if err := m.discardIfAbandoned(term, h.Record); err != nil {
		return err
	}
	err := m.assert(term, h.Record) // Redis may have lost it
	if err == nil && h.IsEmpty() {
		h, err = m.loadHandoff(term, h.Record)
	}
	if err != nil {
		return err
	}
	return m.arrive(term, h)
}

// Receive makes another node's session this one's, under a new fencing number. One
// that is not wholly in the bucket goes back to the last checkpoint that is.
func (m *Mover) Receive(term context.Context, record session.Record, fence uint64) error {
	record.Node, record.Epoch = m.cfg.Node, max(record.Epoch+1, session.EpochOf(fence))
	record, lostCheckpoints := withoutUnshared(record)
	if err := m.discardIfAbandoned(term, record); err != nil {
		return err
	}
	h, err := m.loadHandoff(term, record)
	if err = errors.Join(err, m.downloadRecording(term, record, record.ID)); err != nil {
		return err
	}
	if err := m.cfg.Book.Adopt(term, record); err != nil {
		return err
	}
	if err := m.assert(term, record); err != nil {
		return err
	}
	action := "arrive"
	if h.LostCheckpoints = lostCheckpoints; record.Sandbox == kernels.LostSandbox {
		action = "recover"
	}
	m.kernels.Audit().Record(audit.Event{Type: audit.Session, Action: action, Tenant: record.Tenant, Session: record.ID, Detail: fmt.Sprintf("fence %d", fence)})
	return m.arrive(term, h)
}

// withoutUnshared takes out of a record what had not left its last node.
func withoutUnshared(record session.Record) (_ session.Record, lost []session.Checkpoint) {
	var kept []session.Checkpoint
	for _, point := range record.Checkpoints {
		if isShared(record, &point) {
			kept = append(kept, point)
		} else {
			lost = append(lost, point)
		}
	}
	record.Checkpoints = kept
	if !isShared(record, record.Recovery) {
		record.Recovery = record.Fallback
	}
	if !record.IsUnborn() && record.Dead == "" && !isShared(record, record.Asleep) {
		record.Sandbox, record.Asleep = kernels.LostSandbox, nil
	}
	return record, lost
}

// firstOfBatch gives the record that decides whether a fork is kept, which is zero if it is gone.
// While that is uncommitted, its node may yet come back with the commit in its journal. So
// the other forks wait until some node has claimed it, and either deleted or adopted it.
func (m *Mover) firstOfBatch(ctx context.Context, record session.Record) (session.Record, error) {
	if record.Batch == "" || record.Batch == record.ID {
		return record, nil
	}
	first, err := m.cfg.Book.Record(ctx, record.Batch)
	switch {
	case errors.Is(err, session.ErrNotFound):
		return session.Record{}, nil
	case err == nil && first.Batch != "":
		return first, errBatchUndecided
	}
	return first, err
}

// discardIfAbandoned fails with ErrNotFound if it has deleted the session.
func (m *Mover) discardIfAbandoned(term context.Context, record session.Record) error {
	first, err := m.firstOfBatch(term, record)
	if err != nil || !kernels.IsAbandoned(record, first) {
		return err
	}
	m.kernels.Discard(record)
	return errors.Join(errGone, m.Confirm(term))
}

// assert stores a record, and with it a fence against earlier owners. It fails with
// ErrNotFound if one of them has deleted the session.
func (m *Mover) assert(term context.Context, record session.Record) error {
	m.cfg.Book.Append(session.Change{Record: record})
	err := m.Confirm(term)
	if err != nil {
		return err
	}
	began := time.Now()
	if _, err = m.cfg.Book.Record(term, record.ID); !errors.Is(err, session.ErrNotFound) {
		return err
	}
	if !m.cfg.Book.IsSteady(term, time.Since(began)) {
		return kernels.Refuse(kernels.ErrBusy, "Redis has gone back, and is being refilled")
	}
	return errGone
}

func (m *Mover) loadHandoff(ctx context.Context, record session.Record) (kernels.Handoff, error) {
	bare := kernels.Handoff{Record: record}
	if record.Handoff == "" {
		return bare, nil
	}
	content, err := m.cfg.Blobs.Open(ctx, sharedKey(record.ID, record.Handoff))
	if errors.Is(err, blob.ErrNotFound) {
		return bare, nil // it was adopted, and Redis has forgotten that
	} else if err != nil {
		return bare, err
	}
	defer content.Close()
	return kernels.ReadHandoff(record, content)
}

func (m *Mover) arrive(term context.Context, h kernels.Handoff) error {
	record := h.Record
	if err := m.cfg.Snapshots.PullImage(term, record.Image); err != nil && !errors.Is(err, blob.ErrNotFound) {
		return err
	}
	h.Record.Handoff = ""
	k, err := m.kernels.Adopt(term, h)
	if err != nil {
		return err
	}
	// No cell that came along starts before the store knows that it is here.
	if err = k.EditRecord(func(*session.Record) bool { return true }); err == nil {
		err = m.Confirm(term)
	}
	if err != nil {
		_, _ = k.Detach() // it fails if it is parked or deleted already
		return err
	}
	// Widgets in an open notebook show what was lost, until the kernel wakes and corrects them.
	hasWidgetsInView := len(record.OpenComms) > 0 && len(record.Clients) > 0
	return k.FinishArrival(h.WasAwake || (record.Sandbox == kernels.LostSandbox && (record.KeepAwake || hasWidgetsInView)))
}
