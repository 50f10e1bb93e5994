package cluster

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

const (
	// maxSleepTries allows for a cell that ends, and is rolled back, as the session falls asleep.
	maxSleepTries = 3
	// keepTimeout lets a node stop while S3 is down.
	keepTimeout = 10 * time.Second
)

var errKeepsWaking = kernels.Refuse(kernels.ErrBusy, "the session keeps waking")

// Depart parks a session with all of it in the bucket, and returns the record from
// which another node can go on. Requests and cells under way have until grace
// to end; a cell that runs longer moves as it is. After an error the session may
// be parked too.
func (m *Mover) Depart(term context.Context, id string, grace time.Duration) (session.Record, error) {
	k := m.kernels.Find(id)
	if k == nil {
		return session.Record{}, kernels.ErrPinned
	}
	wasAwake, err := k.Seal(term, grace)
	if err != nil {
		return session.Record{}, err
	}
	if err := suspend(term, k); err != nil {
		k.Reopen()
		return session.Record{}, err
	}
	h, err := k.Detach()
	if err != nil { // it was deleted, or the lease ended
		return session.Record{}, err
	}
	h.WasAwake = wasAwake
	m.kernels.Park(h)
	if !isAllShared(h.Record) { // a request has outlasted its grace
		return session.Record{}, errKeepsWaking
	}
	if err = m.storeHandoff(term, &h); err == nil {
		err = m.ShareRecording(term, h.Record)
	}
	if err != nil {
		return session.Record{}, fmt.Errorf("store the session's waiting requests: %w", err)
	}
	h.Record.Epoch++ // so that it can be told from the records before it
	m.kernels.Park(h)
	m.cfg.Book.Append(session.Change{Record: h.Record})
	return h.Record, m.Confirm(term)
}

// Keep implements kernels.Cluster. Whichever node goes on with the session finds the handoff.
func (m *Mover) Keep(ctx context.Context, h kernels.Handoff) error {
	m.hasLeftovers.CompareAndSwap(false, !isAllShared(h.Record))
	if !needsStoring(h) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, keepTimeout)
	defer cancel()
	if err := m.storeHandoff(ctx, &h); err != nil {
		return err
	}
	m.cfg.Book.Append(session.Change{Record: h.Record})
	return m.Confirm(ctx)
}

// suspend returns once a sealed session is at rest, with its snapshots in the bucket.
func suspend(ctx context.Context, k *kernels.Kernel) error {
	for range maxSleepTries {
		if err := k.Suspend(ctx); err != nil {
			return err
		}
		if view := k.View(); (view.State == kernels.StateHibernated || view.State == kernels.StateDead) && isAllShared(view.Record) {
			return nil
		}
	}
	return errKeepsWaking
}

// needsStoring holds for an empty handoff too, if its version must keep the first release from losing part of the session.
func needsStoring(h kernels.Handoff) bool {
	return !h.IsEmpty() || h.Record.HasQueue || len(h.Record.Running) > 0 || h.Record.NeedsPages()
}

// storeHandoff puts a handoff in the bucket, and names it in its record.
func (m *Mover) storeHandoff(ctx context.Context, h *kernels.Handoff) error {
	if !needsStoring(*h) {
		return nil
	}
	data, err := h.Encode()
	if err != nil {
		return err
	}
	h.Record.Handoff = "handoff-" + rand.Text()
	addShared(&h.Record, map[string]int64{h.Record.Handoff: int64(len(data))})
	return m.cfg.Blobs.Put(ctx, sharedKey(h.Record.ID, h.Record.Handoff), bytes.NewReader(data))
}
