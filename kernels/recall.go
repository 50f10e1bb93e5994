package kernels

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/session"
)

// A node refills a Redis that has gone back, but a lost node can't. So the bucket
// has, beside a session's snapshots, the record that last named them.

const (
	recordName          = "record"
	sharedRecordVersion = 1
)

type sharedRecord struct {
	Version int            `json:"version"`
	Record  session.Record `json:"record"`
}

func (m *Manager) uploadRecord(ctx context.Context, record session.Record) {
	data, err := json.Marshal(sharedRecord{sharedRecordVersion, record})
	if err == nil {
		err = m.cfg.Cluster.Bucket().Put(ctx, sharedKey(record.ID, recordName), bytes.NewReader(data))
	}
	if err != nil && ctx.Err() == nil {
		m.cfg.Log.Warn("the bucket's copy of a record is behind Redis until the next snapshot", "session", record.ID, "error", err)
	}
}

// SharedRecord reads the bucket's record of a session or publication. Without one, its ID is empty.
func (m *Manager) SharedRecord(ctx context.Context, id string) (session.Record, error) {
	var shared sharedRecord
	data, _, err := m.cfg.Cluster.Bucket().Read(ctx, sharedKey(id, recordName))
	if err == nil && len(data) > 0 {
		err = json.Unmarshal(data, &shared)
	}
	if err == nil && shared.Version > sharedRecordVersion {
		err = fmt.Errorf("the session belongs to a newer Cellblock (version %d of its record in the bucket)", shared.Version)
	}
	return shared.Record, err
}

// Recall gives the store the bucket's record of a lost node's session, if the stored one
// is older or empty, and returns the later of the two.
func (m *Manager) Recall(ctx context.Context, stored, shared session.Record) (session.Record, error) {
	if shared.Shares <= stored.Shares || shared.Epoch < stored.Epoch {
		return stored, nil
	}
	var variables []session.Variable
	if point := shared.Asleep; point != nil { // any other gets its table as it returns to a checkpoint
		defer m.collector.hold(point.Snapshot)()
		err := m.fetch(ctx, shared.ID, point.Snapshot)
		if err != nil && !errors.Is(err, blob.ErrNotFound) && !errors.Is(err, machine.ErrDamaged) {
			return stored, err
		}
		variables, _ = m.snapshotVariables(point.Snapshot) // else waking says what is wrong
		for i := range variables {
			variables[i] = unlessErased(shared.Erased, variables[i])
		}
		shared.Notice = strings.TrimSpace(fmt.Sprintf("%s\nThe session's node was lost, and the store had gone back. The session is as it fell asleep at %s; if it woke after that, what it did is undone.",
			shared.Notice, point.Created.Format("2006-01-02 15:04:05 UTC")))
	}
	m.cfg.Log.Warn("Redis had forgotten a lost node's session, which is put back from the bucket", "session", shared.ID)
	if err := m.cfg.Book.Supersede(ctx, stored, shared, variables); err != nil {
		return stored, err
	}
	defer m.cfg.Book.Forget(shared.ID) // it is not this node's yet
	return shared, m.confirm(ctx)
}
