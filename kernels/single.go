package kernels

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/cellblock/cellblock/session"
)

// SingleNode is the Cluster of a gateway on its own, whose data folder has everything.
type SingleNode struct {
	// Dir holds handoffs between a stop and the next start. Without them, a cell that
	// ended while its notebook was away would never be answered.
	Dir string
}

func (s SingleNode) path(id string) string { return filepath.Join(s.Dir, id+".json") }

// Start implements Cluster. It adopts the sessions at once.
func (s SingleNode) Start(ctx context.Context, m *Manager, records []session.Record) error {
	for _, record := range records {
		var first session.Record
		if record.Batch != "" {
			if at := slices.IndexFunc(records, func(r session.Record) bool { return r.ID == record.Batch }); at >= 0 {
				first = records[at]
			}
		}
		h, err := s.take(record)
		if err != nil {
			m.cfg.Log.Warn("an absent client's messages are only in the history", "session", record.ID, "error", err)
		}
		if IsAbandoned(record, first) {
			m.Discard(record)
			continue
		}
		k, err := m.Adopt(ctx, h)
		if err != nil {
			return errors.Join(err, s.Keep(ctx, h)) // for the next start
		}
		_ = k.FinishArrival(false) // nothing can have closed it yet
	}
	return nil
}

// take gives what Keep left, once. After an error the handoff is the record alone.
func (s SingleNode) take(record session.Record) (Handoff, error) {
	file, err := os.Open(s.path(record.ID))
	if err != nil {
		return Handoff{Record: record}, nil // most sessions have none
	}
	defer os.Remove(file.Name())
	defer file.Close()
	return ReadHandoff(record, file)
}

// Keep implements Cluster.
func (s SingleNode) Keep(_ context.Context, h Handoff) error {
	if h.IsEmpty() {
		return nil
	}
	data, err := h.Encode()
	return errors.Join(err, os.MkdirAll(s.Dir, 0o700), os.WriteFile(s.path(h.Record.ID), data, 0o600))
}

// FirstEpoch implements Cluster. No session changes hands, so none has a fencing number.
func (SingleNode) FirstEpoch() uint64 { return 0 }

// HoldsLease implements Cluster.
func (SingleNode) HoldsLease() bool { return true }

// Confirm implements Cluster. The journal is all that the next gateway needs.
func (SingleNode) Confirm(context.Context) error { return nil }

// Elsewhere implements Cluster.
func (SingleNode) Elsewhere(string) []View { return nil }

// Publications implements Cluster.
func (SingleNode) Publications(string) ([]session.Record, bool) { return nil, false }

// Expiries implements Cluster.
func (SingleNode) Expiries(_ string, _ session.Notebook, own []session.Record) []session.Record {
	return own
}

// Changed implements Cluster.
func (SingleNode) Changed(*Kernel, *session.Record) func(context.Context) { return nil }

// Share implements Cluster.
func (SingleNode) Share(context.Context, *Kernel) error { return nil }

// ShareRecord implements Cluster.
func (SingleNode) ShareRecord(context.Context, session.Record) {}

// SharePublication implements Cluster.
func (SingleNode) SharePublication(context.Context, *session.Record) error { return nil }

// Fetch implements Cluster.
func (SingleNode) Fetch(context.Context, string, string) error { return nil }

// FetchRecording implements Cluster.
func (SingleNode) FetchRecording(context.Context, string, string, string) (session.Record, error) {
	return session.Record{}, ErrNotFound
}

// SafePoint implements Cluster.
func (SingleNode) SafePoint(record session.Record) *session.Checkpoint { return record.Recovery }

// Unshared implements Cluster.
func (SingleNode) Unshared(records []session.Record) []session.Record { return records }
