package kernels

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/mailbox"
	"github.com/cellblock/cellblock/session"
)

const luggageVersion = 1

// luggage is what a session has only in memory, and takes along when it moves.
type luggage struct {
	Version  int  `json:"version"`
	WasAwake bool `json:"was_awake,omitempty"`
	// Letters has, by session_id, the messages that clients have yet to read.
	Letters  mailbox.Unread  `json:"letters,omitempty"`
	Requests []packedRequest `json:"requests,omitempty"`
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

// pack empties the queue and the mailboxes, and sends the clients after the session.
func (k *Kernel) pack() *luggage {
	bags := &luggage{Version: luggageVersion}
	for _, r := range k.asked {
		bags.Requests = append(bags.Requests, packedRequest{Client: r.from.Key(), Message: r.message.Parts(), IsAsked: true})
	}
	for _, r := range k.held {
		bags.add(r.request, r.cell)
	}
	if k.preparing != nil {
		bags.add(k.preparing.request, k.preparing)
	}
	for _, j := range k.takeJobs(func(j *job) bool { return j.cell != nil && !j.cell.isDoomed }) {
		bags.add(j.cell.request, j.cell)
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
	bags.Letters = k.clients.TakeUnread()
	return bags
}

func (bags *luggage) add(r request, cell *execution) {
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
	bags.Requests = append(bags.Requests, packed)
}

// asSent undoes the one repair of parseExecution that would lose something.
func (e *execution) asSent() *wire.Message {
	m := *e.message
	m.Content = wire.Edit(m.Content, map[string]any{"stop_on_error": e.stopOnError})
	return &m
}

func (bags *luggage) isEmpty() bool {
	return !bags.WasAwake && len(bags.Letters)+len(bags.Requests) == 0
}

// unpackAnswers comes before the kernel is heard again.
func (k *Kernel) unpackAnswers(bags *luggage) {
	k.clients.Restore(bags.Letters)
	for _, r := range bags.Requests {
		if m, err := wire.FromParts(r.Message); err == nil && r.IsAsked {
			k.asked = append(k.asked, request{m, k.clients.For(r.Client)})
		}
	}
}

// unpackRequests queues them again, in order. It is called without the lock.
func (k *Kernel) unpackRequests(bags *luggage) {
	for _, packed := range slices.DeleteFunc(slices.Clone(bags.Requests), func(r packedRequest) bool { return r.IsAsked }) {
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

// rouse wakes the session without waiting for it. It is called without the lock.
func (k *Kernel) rouse() {
	_ = k.step(func() { k.enqueue(&job{needsKernel: true, start: func() {}, refuse: func(error) {}}) })
}

// storeLuggage puts luggage in the bucket, and returns the record that names it.
func (m *Manager) storeLuggage(ctx context.Context, record session.Record, bags *luggage) (session.Record, error) {
	if bags.isEmpty() {
		return record, nil
	}
	data, err := json.Marshal(bags)
	if err != nil {
		return record, err
	}
	record.Luggage = "luggage-" + newID()
	err = m.cfg.Cluster.Bucket().Put(ctx, sharedKey(record.ID, record.Luggage), bytes.NewReader(data))
	return withShared(record, record.Luggage, int64(len(data))), err
}

func (m *Manager) loadLuggage(ctx context.Context, record session.Record) (*luggage, error) {
	if record.Luggage == "" {
		return &luggage{}, nil
	}
	content, err := m.cfg.Cluster.Bucket().Open(ctx, sharedKey(record.ID, record.Luggage))
	if errors.Is(err, blob.ErrNotFound) {
		return &luggage{}, nil // it was unpacked, and Redis has forgotten that
	} else if err != nil {
		return nil, err
	}
	defer content.Close()
	return readLuggage(content)
}

func readLuggage(content io.Reader) (*luggage, error) {
	bags := &luggage{}
	if err := json.NewDecoder(content).Decode(bags); err != nil {
		return nil, fmt.Errorf("read the session's waiting requests: %w", err)
	}
	if bags.Version > luggageVersion {
		return nil, fmt.Errorf("the session comes from a newer Cellblock (version %d of its luggage)", bags.Version)
	}
	return bags, nil
}
