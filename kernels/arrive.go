package kernels

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/session"
)

// An arrival is what a session brings to a gateway, besides its record.
type arrival struct {
	bags *luggage
	loss *loss
}

// A loss is the account of a session whose node went with its memory.
type loss struct {
	text       string
	variables  []session.Variable // those of the checkpoint that it returns to
	casualties casualties
}

// Resume goes on with a parked session. If lease ends meanwhile, it is parked again.
func (m *Manager) Resume(lease context.Context, id string) (err error) {
	m.mu.Lock()
	p, found := m.parked[id]
	m.mu.Unlock()
	if !found {
		return errDeleted
	}
	if p.bags == nil {
		if p.bags, err = m.loadLuggage(lease, p.record); err != nil {
			return err
		}
	}
	return m.arrive(lease, p.record, arrival{bags: p.bags})
}

// Receive makes another node's session this one's, under a new fencing number. One
// that is not wholly in the bucket goes back to the last checkpoint that is.
func (m *Manager) Receive(lease context.Context, record session.Record, fence uint64) error {
	record.Node, record.Epoch = m.cfg.Node, max(record.Epoch+1, session.EpochOf(fence))
	if record.IsUnborn() {
		m.cfg.Book.Append(session.Change{Record: record, Delete: true})
		return errors.Join(errDeleted, m.confirm(lease))
	}
	bags, err := m.loadLuggage(lease, record)
	if err = errors.Join(err, m.downloadRecording(lease, record, record.ID)); err != nil {
		return err
	}
	var lostNames []string
	record.Checkpoints = slices.DeleteFunc(slices.Clone(record.Checkpoints), func(point session.Checkpoint) bool {
		if !isShared(record, &point) {
			lostNames = append(lostNames, label(point))
		}
		return !isShared(record, &point)
	})
	if !isShared(record, record.Recovery) {
		record.Recovery = record.Fallback
	}
	isLost := record.Dead == "" && !isShared(record, record.Asleep)
	if isLost {
		record.Sandbox, record.Asleep = lostSandbox, nil
	}
	if err := m.cfg.Book.Adopt(lease, record); err != nil {
		return err
	}
	if err := m.Assert(lease, record); err != nil {
		return err
	}
	how, action := arrival{bags: bags}, "arrive"
	if isLost {
		if record.Recovery != nil {
			defer m.collector.hold(record.Recovery.Snapshot)()
		}
		how.loss, action = m.reckonLoss(lease, record, lostNames), "recover"
	}
	m.cfg.Audit.Record(audit.Event{Type: audit.Session, Action: action, Tenant: record.Tenant, Session: record.ID, Detail: fmt.Sprintf("fence %d", fence)})
	return m.arrive(lease, record, how)
}

// Assert stores a record, and with it a fence against earlier owners. It fails with
// ErrNotFound if one of them has deleted the session.
func (m *Manager) Assert(lease context.Context, record session.Record) error {
	m.cfg.Book.Append(session.Change{Record: record})
	err := m.confirm(lease)
	if err != nil {
		return err
	}
	began := time.Now()
	if _, err = m.cfg.Book.Record(lease, record.ID); !errors.Is(err, session.ErrNotFound) {
		return err
	}
	if !m.cfg.Book.IsSteady(lease, time.Since(began)) {
		return Refuse(ErrBusy, "Redis has gone back, and is being refilled")
	}
	return errDeleted
}

func (m *Manager) reckonLoss(ctx context.Context, record session.Record, lostNames []string) *loss {
	const cause = "The node that ran this session was lost."
	l := &loss{}
	outcome := describeLoss(record)
	if point := record.Recovery; point == nil {
		outcome.text = "The session had no checkpoint to return to. " + outcome.text
	} else {
		outcome = m.describeReturn(ctx, record, *point)
		if m.fetch(ctx, record.ID, point.Snapshot) == nil { // else waking tries again, and fills the table
			l.variables, _ = m.snapshotVariables(point.Snapshot)
		}
	}
	l.text, l.casualties = cause+" "+outcome.text, casualties{cause, outcome.lost}
	for _, name := range lostNames {
		l.text += fmt.Sprintf("\nThe checkpoint %s had not left that node, and is gone.", name)
	}
	return l
}

func (m *Manager) arrive(lease context.Context, record session.Record, how arrival) error {
	if _, err := m.cfg.Images.Pull(lease, m.cfg.Cluster.Bucket(), record.Image); err != nil && !errors.Is(err, blob.ErrNotFound) {
		return err
	}
	for _, id := range snapshotsOf(record) {
		defer m.collector.hold(id)()
	}
	record.Luggage = ""
	k, err := m.adopt(lease, record, how)
	if err != nil {
		return err
	}
	// No cell that came along starts before the store knows that it is here.
	if err := k.confirm(lease); err != nil {
		m.park(func(*Kernel) bool { return true }, k)
		return err
	}
	if err := k.step(k.residency.finishArrival); err != nil {
		return err
	}
	// Widgets in an open notebook show what was lost, until the kernel wakes and corrects them.
	hasWidgetsInView := len(record.OpenComms) > 0 && len(record.Clients) > 0
	if how.bags.WasAwake || (how.loss != nil && (record.KeepAwake || hasWidgetsInView)) {
		k.rouse()
	}
	return nil
}
