package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

// A node refills a Redis that has gone back, but a lost node can't. So the bucket
// has, beside a session's snapshots, the record that last named them.

const (
	recordName = "record"
	// An heir reads this copy first, and so one that knows no pages (1), layers (2) or rules for traffic (3) refuses the session.
	sharedRecordVersion = 4
)

type sharedRecord struct {
	Version int            `json:"version"`
	Record  session.Record `json:"record"`
}

// ShareRecord implements kernels.Cluster.
func (m *Mover) ShareRecord(ctx context.Context, record session.Record) {
	data, err := json.Marshal(sharedRecord{Version: sharedRecordVersion, Record: record})
	if err == nil {
		err = m.cfg.Blobs.Put(ctx, sharedKey(record.ID, recordName), bytes.NewReader(data))
	}
	if err != nil && ctx.Err() == nil {
		m.cfg.Log.Warn("the bucket's copy of a record is behind Redis until the next snapshot", "session", record.ID, "error", err)
	}
}

// sharedRecord reads the bucket's record of a session or publication. Without one, its ID is empty.
func (m *Mover) sharedRecord(ctx context.Context, id string) (session.Record, error) {
	content, err := m.cfg.Blobs.Open(ctx, sharedKey(id, recordName))
	if errors.Is(err, blob.ErrNotFound) {
		return session.Record{}, nil
	} else if err != nil {
		return session.Record{}, err
	}
	defer content.Close()
	var shared sharedRecord
	if err = json.NewDecoder(content).Decode(&shared); shared.Version > sharedRecordVersion {
		err = fmt.Errorf("the session belongs to a newer Cellblock (version %d of its record in the bucket)", shared.Version)
	}
	return shared.Record, err
}

// recall gives the store the bucket's record of a lost node's session, if the stored one
// is older or empty, and returns the later of the two.
func (m *Mover) recall(ctx context.Context, stored, shared session.Record) (session.Record, error) {
	if shared.Shares <= stored.Shares || shared.Epoch < stored.Epoch {
		return stored, nil
	}
	var variables []session.Variable
	if point := shared.Asleep; point != nil { // any other gets its table as it returns to a checkpoint
		defer m.kernels.HoldSnapshot(point.Snapshot)()
		if err := m.Fetch(ctx, shared.ID, point.Snapshot); errors.Is(err, kernels.ErrBusy) {
			return stored, err
		}
		variables, _ = m.kernels.VariablesAt(shared, point.Snapshot) // else waking says what is wrong
		shared.Notice = strings.TrimSpace(fmt.Sprintf("%s\nThe session's node was lost, and the store had gone back. The session is as it fell asleep at %s; if it woke after that, what it did is undone.",
			shared.Notice, point.Created.Format("2006-01-02 15:04:05 UTC")))
	}
	m.cfg.Log.Warn("Redis had forgotten a lost node's session, which is put back from the bucket", "session", shared.ID)
	if err := m.cfg.Book.Supersede(ctx, stored, shared, variables); err != nil {
		return stored, err
	}
	defer m.cfg.Book.Forget(shared.ID) // it is not this node's yet
	return shared, m.Confirm(ctx)
}
