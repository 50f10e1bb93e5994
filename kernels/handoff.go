package kernels

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/mailbox"
	"github.com/cellblock/cellblock/session"
)

// handoffVersion rises when an older gateway would lose something by reading a handoff.
const handoffVersion = 1

// A Handoff is a session between two stays: its record, and what it had only in memory.
// After a crash there is the record alone. The JSON names are those of version 1.
type Handoff struct {
	Record session.Record `json:"-"`
	// LostCheckpoints were in the record, and went with the session's node.
	LostCheckpoints []session.Checkpoint `json:"-"`

	// WasAwake says that the session sleeps only in order to move.
	WasAwake bool            `json:"was_awake,omitempty"`
	Unread   mailbox.Unread  `json:"letters,omitempty"`
	Requests []packedRequest `json:"requests,omitempty"`
}

type storedHandoff struct {
	Version int `json:"version"`
	Handoff
}

// IsEmpty says that there is nothing to store beside the record.
func (h Handoff) IsEmpty() bool { return !h.WasAwake && len(h.Unread)+len(h.Requests) == 0 }

// Encode gives what is stored beside the record.
func (h Handoff) Encode() ([]byte, error) { return json.Marshal(storedHandoff{handoffVersion, h}) }

// ReadHandoff is the inverse of Encode. After an error the handoff is the record alone.
func ReadHandoff(record session.Record, content io.Reader) (Handoff, error) {
	var stored storedHandoff
	err := json.NewDecoder(content).Decode(&stored)
	if stored.Version > handoffVersion { // whether or not its fields fit ours
		return Handoff{Record: record}, fmt.Errorf("the session comes from a newer Cellblock (version %d of its handoff)", stored.Version)
	} else if err != nil {
		return Handoff{Record: record}, fmt.Errorf("read the session's waiting requests: %w", err)
	}
	stored.Record = record
	return stored.Handoff, nil
}

// A packedRequest is a client's Message, or a Submission's ID and Ticket.
type packedRequest struct {
	Client  string   `json:"client,omitempty"`
	By      string   `json:"by,omitempty"`
	Message [][]byte `json:"message,omitempty"`
	// IsAsked marks a request that the kernel has, and has not answered.
	IsAsked bool `json:"asked,omitempty"`

	ID     string          `json:"id,omitempty"`
	Ticket json.RawMessage `json:"ticket,omitempty"`
}

// OnTicket says who submits again what was queued when a session moved. It is
// set before any session arrives.
func (m *Manager) OnTicket(resubmit func(k *Kernel, id string, ticket json.RawMessage)) {
	m.resubmit = resubmit
}

// takeRequests empties the queue, and sends the clients after the session.
func (k *Kernel) takeRequests() []packedRequest {
	var h Handoff
	for _, r := range k.asked {
		h.Requests = append(h.Requests, packedRequest{Client: r.from.Key(), Message: r.message.Parts(), IsAsked: true})
	}
	for _, r := range k.held {
		h.add(r.request, r.cell)
	}
	if k.preparing != nil {
		h.add(k.preparing.request, k.preparing)
	}
	for _, j := range k.takeJobs(func(j *job) bool { return j.cell != nil && !j.cell.isDoomed }) {
		h.add(j.cell.request, j.cell)
	}
	k.clients.SendAway(ErrMoved)
	for len(k.queue) > 0 {
		j := k.queue[0]
		k.queue = k.queue[1:]
		j.refuse(ErrMoved)
	}
	for _, e := range k.unconfirmed {
		e.from.Put(e.reply)
		k.clients.Broadcast(e.idle)
	}
	return h.Requests
}

func (h *Handoff) add(r request, cell *execution) {
	packed := packedRequest{Client: r.from.Key(), Message: r.message.Parts()}
	switch {
	case cell != nil && cell.run != nil:
		ticket, err := json.Marshal(cell.run.submission.Ticket)
		if err != nil || cell.stoppedAs != "" {
			return
		}
		packed = packedRequest{ID: cell.id, Ticket: ticket}
	case cell != nil:
		packed.By, packed.Message = cell.by, cell.asSent().Parts()
	}
	h.Requests = append(h.Requests, packed)
}

// asSent undoes the one repair of parseExecution that would lose something.
func (e *execution) asSent() *wire.Message {
	m := *e.message
	m.Content = wire.Edit(m.Content, map[string]any{"stop_on_error": e.stopOnError})
	return &m
}

// unpackAnswers comes before the kernel is heard again.
func (k *Kernel) unpackAnswers(h Handoff) {
	k.clients.Restore(h.Unread)
	for _, r := range h.Requests {
		if m, err := wire.FromParts(r.Message); err == nil && r.IsAsked {
			k.asked = append(k.asked, request{m, k.clients.For(r.Client)})
		}
	}
}

// unpackRequests queues them again, in order. It is called without the lock.
func (k *Kernel) unpackRequests(h Handoff) {
	for _, packed := range slices.DeleteFunc(slices.Clone(h.Requests), func(r packedRequest) bool { return r.IsAsked }) {
		if packed.ID != "" {
			k.m.resubmit(k, packed.ID, packed.Ticket)
		} else if m, err := wire.FromParts(packed.Message); err == nil {
			sender := &Client{k: k, by: packed.By}
			if k.step(func() { sender.box = k.clients.For(packed.Client) }) == nil {
				_ = sender.Send(m) // it fails only once the session has closed
			}
		}
	}
}
