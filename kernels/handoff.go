package kernels

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/mailbox"
	"github.com/cellblock/cellblock/session"
)

// HandoffVersion rises when an older gateway would lose something by adopting a session.
// Version 1 had queued cells among its Messages, and knew no table but the variables.
// Version 2 knew no layers, and version 3 no pauses, ports, sudo or rules for traffic.
const HandoffVersion = 4

// A Handoff is a session between two stays: its record, and what it had only in memory.
// After a crash there is the record alone.
type Handoff struct {
	Record session.Record `json:"-"`
	// LostCheckpoints were in the record, and went with the session's node.
	LostCheckpoints []session.Checkpoint `json:"-"`

	// WasAwake says that the session sleeps only in order to move.
	WasAwake bool             `json:"was_awake,omitempty"`
	Unread   mailbox.Unread   `json:"letters,omitempty"`
	Messages []waitingMessage `json:"requests,omitempty"`
	// Cells is the session's table of requests, sealed, in case the store has gone back.
	Cells map[string]session.Request `json:"cells,omitempty"`
}

type storedHandoff struct {
	Version int `json:"version"`
	Handoff
}

// IsEmpty says that there is nothing to store beside the record.
func (h Handoff) IsEmpty() bool {
	return !h.WasAwake && len(h.Unread)+len(h.Messages)+len(h.Cells) == 0
}

// Encode gives what is stored beside the record.
func (h Handoff) Encode() ([]byte, error) { return json.Marshal(storedHandoff{HandoffVersion, h}) }

// ReadHandoff is the inverse of Encode. After an error the handoff is the record alone.
func ReadHandoff(record session.Record, content io.Reader) (Handoff, error) {
	var stored storedHandoff
	err := json.NewDecoder(content).Decode(&stored)
	if stored.Version > HandoffVersion { // whether or not its fields fit ours
		return Handoff{Record: record}, fmt.Errorf("the session comes from a newer Cellblock (version %d of its handoff)", stored.Version)
	} else if err != nil {
		return Handoff{Record: record}, fmt.Errorf("read the session's waiting requests: %w", err)
	}
	stored.Record = record
	return stored.Handoff, nil
}

// A waitingMessage is a client's message that is no cell, and that the kernel has not answered.
type waitingMessage struct {
	Client  string   `json:"client,omitempty"`
	Message [][]byte `json:"message,omitempty"`
	// IsAsked marks one that the kernel has.
	IsAsked bool `json:"asked,omitempty"`

	// Version 1 also had cells here: a notebook's as a Message with By, and a submission as the rest.
	By         string `json:"by,omitempty"`
	ID         string `json:"id,omitempty"`
	Submission *struct {
		Code, By    string
		Timeout     time.Duration
		Atomic      bool
		Env         map[string]string
		Inputs      []string
		OutputBytes int `json:"output_bytes"`
	} `json:"ticket,omitempty"`
}

// handOver puts in a handoff what waits in the session, and sends the clients after it.
func (k *Kernel) handOver(h *Handoff) {
	for _, r := range k.direct.asked {
		h.Messages = append(h.Messages, waitingMessage{Client: r.from.Key(), Message: r.message.Parts(), IsAsked: true})
	}
	for _, r := range k.direct.held {
		h.Messages = append(h.Messages, waitingMessage{Client: r.from.Key(), Message: r.message.Parts()})
	}
	h.Cells = k.cells.Requests()
	for name, request := range h.Cells {
		h.Cells[name] = k.m.cfg.Book.Seal(k.id, name, request)
	}
	k.refuseJobs(anyJob, ErrMoved)
	k.forwardAnswers(ErrMoved)
}

// forwardAnswers ends the clients' connections, and leaves the answers that wait for the store among
// their unread messages. So they get those only from a gateway whose store has them. Other callers ask again.
func (k *Kernel) forwardAnswers(why error) {
	k.clients.SendAway(why)
	for _, c := range k.cells.TakeStoring() {
		k.answerClients(c)
	}
	k.releaseAnnouncements()
}

// takeOver is the inverse of handOver, but for the cells. It comes before the kernel is heard again.
func (k *Kernel) takeOver(h Handoff) {
	k.clients.Restore(h.Unread)
	for _, waiting := range h.Messages {
		m, err := wire.FromParts(waiting.Message)
		switch {
		case waiting.Submission != nil:
			k.resubmit(waiting)
		case err != nil:
		case waiting.IsAsked:
			k.direct.asked = append(k.direct.asked, request{m, k.clients.For(waiting.Client)})
		case m.Type != "execute_request":
			k.hold(request{m, k.clients.For(waiting.Client)})
		default:
			if c, err := parseCell(m); err == nil { // it was parsed before
				c.By, c.Client = waiting.By, cmp.Or(waiting.Client, PassingKey())
				k.fromClient(request{m, k.clients.For(c.Client)}, c)
			}
		}
	}
}

func (k *Kernel) resubmit(waiting waitingMessage) {
	s := waiting.Submission
	c, err := k.cellOf(Submission{
		ID: waiting.ID, Code: s.Code, By: s.By, Timeout: s.Timeout, Atomic: s.Atomic, Env: s.Env, Inputs: s.Inputs, OutputBytes: s.OutputBytes, Describe: true,
	})
	if err == nil {
		err = k.accept(c)
	}
	if err != nil {
		k.m.cfg.Log.Warn("an execution that moved with its session was not queued again", "session", k.id, "execution", waiting.ID, "error", err)
		return
	}
	k.awaitObserver(c)
}
