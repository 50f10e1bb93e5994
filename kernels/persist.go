package kernels

import (
	"context"
	"encoding/json"

	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox/egress"
	"github.com/cellblock/cellblock/session"
)

const (
	maxPendingReplyBytes = 2 << 10
	maxWaitingInARecord  = 256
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
	for _, record := range own {
		switch {
		case record.Publication != nil:
			m.publications[publicationKey{record.Tenant, record.Publication.Name}] = record
		case record.Expiry != nil:
			m.expiries = append(m.expiries, record)
		case record.IsUnborn():
			m.cfg.Book.Append(session.Change{Record: record, Delete: true})
		case m.inCluster(): // another node may have taken it meanwhile
			m.parked[record.ID] = parkedSession{record: record}
		default:
			if _, err := m.adopt(ctx, record, arrival{bags: m.takeLetters(record.ID)}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *Manager) adopt(ctx context.Context, record session.Record, how arrival) (*Kernel, error) {
	image, err := m.cfg.Images.ByID(record.Image)
	if err != nil {
		m.cfg.Log.Error("a session's image is missing", "session", record.ID, "image", record.Image, "error", err)
	}
	k := newKernel(m, record, image)
	if len(record.Running) > 0 {
		var numbers []uint64
		for _, pending := range record.Running {
			numbers = append(numbers, pending.Number)
		}
		if k.journal.recorder, err = m.cfg.Book.ResumeRecorder(ctx, record, numbers, m.recorderLimits()); err != nil {
			k.cancel()
			return nil, err
		}
	}
	if err := k.openOutlet(); err != nil {
		m.cfg.Log.Error("a session goes on without its network", "session", record.ID, "error", err)
		k.record.Network, k.record.Recording = policy.Network{}, ""
		if k.outlet.Proxy, err = egress.New(egress.Config{OnEvent: k.logConnection}); err != nil {
			k.cancel()
			return nil, err
		}
	}
	var box machine.Machine
	if record.Sandbox != "" && how.loss == nil {
		if box, err = m.cfg.Machines.Adopt(record.Sandbox); err != nil {
			m.cfg.Log.Warn("a sandbox could not be adopted", "session", record.ID, "error", err)
			_ = m.cfg.Machines.Remove(record.Sandbox) // whatever is left is swept at the next start
		}
	}
	if record.Asleep != nil {
		if meta := m.cfg.Snapshots.Get(record.Asleep.Snapshot); meta.Err == nil {
			k.setKernelInfo(meta.KernelInfo)
			k.kernelSession = meta.KernelSession
		}
	}
	if k.residency.become(arriving); !m.inCluster() {
		k.residency.finishArrival()
	}
	_ = k.step(func() { // no one else has it yet, so it is open
		k.unpackAnswers(how.bags)
		k.idleness.unsaved = record.Recovery == nil || record.Recovery.Timeline.Last != record.Timeline.Last
		for _, pending := range record.Running {
			k.running = append(k.running, k.revive(pending))
			k.resumeWidgets(pending)
		}
		// Only the identity of a queued cell is kept: enough to release its sender.
		for _, pending := range record.Waiting {
			k.answerAborted(k.revive(pending))
		}
		if how.loss != nil {
			k.returnFromLoss(how.loss)
		} else {
			k.resume(box)
		}
		// An earlier release didn't record when a session came to rest.
		if m.inCluster() || (record.Sandbox == "" && record.Rest.Since.IsZero()) {
			k.commit()
		}
	})
	k.unpackRequests(how.bags)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.kernels[k.id] = k
	delete(m.parked, k.id)
	return k, nil
}

func (e *execution) pending() session.Pending {
	pending := session.Pending{
		MessageID: e.message.ID, HeaderSession: e.message.Session, Subshell: e.message.Subshell,
		By: e.by, Number: e.number, Frame: e.frame, Timeout: e.timeout, Atomic: e.isAtomic, Idle: e.idle != nil,
	}
	if e.from != nil {
		pending.Client = e.from.Key()
	}
	if e.reply != nil && e.briefReply == nil {
		e.briefReply = briefly(e.reply.Content)
	}
	pending.Reply = e.briefReply
	return pending
}

// briefly bounds a reply, which is in each commit until its idle status comes.
func briefly(reply json.RawMessage) json.RawMessage {
	if len(reply) <= maxPendingReplyBytes {
		return reply
	}
	var count *int
	_ = json.Unmarshal(wire.Field(reply, "execution_count"), &count) // it may have none
	brief := map[string]any{"execution_count": count, "traceback": []string{}}
	for _, key := range []string{"status", "ename", "evalue"} {
		brief[key] = truncate(wire.Text(reply, key), 256)
	}
	return wire.Edit(nil, brief)
}

// revive is the inverse of pending. The sender gets a mailbox to come back to.
func (k *Kernel) revive(p session.Pending) *execution {
	e := &execution{by: p.By, number: p.Number, frame: p.Frame, timeout: p.Timeout, isAtomic: p.Atomic, hasBegun: true}
	e.message = wire.Placeholder(p.MessageID, "execute_request", p.HeaderSession)
	e.message.Subshell = p.Subshell
	if p.Client != "" {
		e.from = k.clients.For(p.Client)
	}
	if p.Reply != nil {
		e.reply = k.invent(wire.Shell, "execute_reply", e.message, p.Reply)
	}
	if p.Idle {
		e.idle = k.status("idle", e.message)
	}
	return e
}
