package kernels

import (
	"encoding/json"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/session"
)

const (
	maxPendingReplyBytes = 2 << 10
	maxWaitingInARecord  = 256
)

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
