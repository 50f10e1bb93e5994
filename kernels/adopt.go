package kernels

import (
	"context"
	"fmt"

	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox/egress"
	"github.com/cellblock/cellblock/session"
)

// adoptAll rebuilds this node's sessions from the store.
func (m *Manager) adoptAll(ctx context.Context) error {
	records, err := m.cfg.Book.Recover(ctx)
	if err != nil {
		return err
	}
	var own, others []session.Record
	for _, record := range records {
		if record.Node == m.cfg.Node {
			own = append(own, record)
		} else {
			others = append(others, record)
		}
	}
	if err := m.sweep(ctx, own, others); err != nil {
		return err
	}
	var sessions, publications []session.Record
	for _, record := range own {
		switch {
		case record.Publication != nil:
			publications = append(publications, record)
		case record.Expiry != nil:
			m.expiries = append(m.expiries, record)
		case record.IsUnborn():
			m.Discard(record)
		default:
			sessions = append(sessions, record)
		}
	}
	m.addPublicationsLocked(publications...) // no one else has the manager yet
	return m.cfg.Cluster.Start(ctx, m, sessions)
}

// IsAbandoned says that no caller can know of a stored session, or come back for it, so that it
// is discarded and not adopted. first is the record that its Batch names, or zero if that is gone.
func IsAbandoned(record, first session.Record) bool {
	return record.IsUnborn() || record.IsTemporary || (record.Batch != "" && (first.ID == "" || first.Batch != ""))
}

// Adopt goes on with a session that was detached, or whose gateway died. It takes requests
// at once, and runs them after FinishArrival.
func (m *Manager) Adopt(ctx context.Context, h Handoff) (*Kernel, error) {
	record := h.Record
	record.Batch = "" // it is committed, or this would be abandoned
	for _, id := range record.AllSnapshots() {
		defer m.collector.hold(id)()
	}
	var lost *loss
	if record.Sandbox == LostSandbox {
		lost = m.reckonLoss(ctx, h)
	}
	image, err := m.cfg.Images.ByID(record.Image)
	if err != nil {
		m.cfg.Log.Error("a session's image is missing", "session", record.ID, "image", record.Image, "error", err)
	}
	k := newKernel(m, record, image)
	if err := k.loadCells(ctx, h.Cells); err != nil {
		k.tasks.cancel(err)
		return nil, err
	}
	if err := k.openNetwork(); err != nil {
		m.cfg.Log.Error("a session goes on without its network", "session", record.ID, "error", err)
		k.record.Network, k.record.Recording = policy.Network{}, ""
		if k.network.Proxy, err = egress.New(egress.Config{OnEvent: k.logConnection}); err != nil {
			k.tasks.cancel(err)
			return nil, err
		}
	}
	var box machine.Machine
	if record.Sandbox != "" && lost == nil {
		if box, err = m.cfg.Machines.Adopt(record.Sandbox); err != nil {
			m.cfg.Log.Warn("a sandbox could not be adopted", "session", record.ID, "error", err)
		}
	}
	if record.Waking != "" {
		box = k.adoptWaking()
	}
	if record.Asleep != nil {
		if meta := m.cfg.Snapshots.Get(record.Asleep.Snapshot); meta.Err == nil {
			k.setKernelInfo(meta.KernelInfo)
			k.sandbox.kernelSession = meta.KernelSession
		}
	}
	k.residency.become(arriving)
	_ = k.step(func() { // no one else has it yet, so it is open
		k.meter.IsUnsaved = record.Recovery == nil || record.Recovery.Timeline.Last != record.Timeline.Last
		k.takeOver(h)
		k.adoptTrail()
		k.resumeCells(lost != nil)
		if lost != nil {
			k.returnFromLoss(lost)
		} else {
			k.resume(box)
		}
		// An earlier release didn't record when a session came to rest.
		if lost != nil || h.Record.Batch != "" || record.Waking != "" || (record.Sandbox == "" && record.Rest.Since.IsZero()) {
			k.commit()
		}
	})
	m.mu.Lock()
	defer m.mu.Unlock()
	m.kernels[k.id] = k
	delete(m.parked, k.id)
	return k, nil
}

// FinishArrival lets an adopted session's cells start. It doesn't wait for the session to wake.
func (k *Kernel) FinishArrival(wake bool) error {
	return k.step(func() {
		if k.residency.finishArrival(); wake {
			k.cells.CutIn(&cells.Job{NeedsKernel: true, Start: func() {}, Refuse: func(error) {}})
		}
	})
}

// A loss is the account of a session whose node went with its memory.
type loss struct {
	text      string
	variables []session.Variable // those of the checkpoint that it returns to
	crash     crash
}

func (m *Manager) reckonLoss(ctx context.Context, h Handoff) *loss {
	const cause = "The node that ran this session was lost."
	l, record := &loss{}, h.Record
	outcome := describeLoss(record)
	if point := record.Recovery; point == nil {
		outcome.text = "The session had no checkpoint to return to. " + outcome.text
	} else {
		outcome = m.describeReturn(ctx, record, *point)
		if m.fetch(ctx, record.ID, point.Snapshot) == nil { // else waking tries again, and fills the table
			l.variables, _ = m.snapshotVariables(point.Snapshot)
		}
	}
	l.text, l.crash = cause+" "+outcome.text, crash{cause, outcome.lost}
	for _, point := range h.LostCheckpoints {
		l.text += fmt.Sprintf("\nThe checkpoint %s had not left that node, and is gone.", label(point))
	}
	return l
}
