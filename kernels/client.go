package kernels

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/sandbox/link"
)

const (
	maxClients     = 256
	maxAwayClients = 8
	awayTime       = 24 * time.Hour
)

var errDetached = errors.New("the client has left")

// A Client is one connection of a Jupyter client to a session.
type Client struct {
	k    *Kernel
	by   string
	box  *mailbox
	wake chan struct{}
	done chan struct{}
	end  func() // closes done

	attached atomic.Pointer[attachment]

	// Guarded by the mailbox's lock.
	ended    error
	inFlight letter
}

// Attach connects a client without waking the session. A client that gives the
// key of an earlier one takes its place, and gets what that one missed. by names
// its token, for the audit log.
func (k *Kernel) Attach(key, by string) (*Client, error) {
	if len(key) > 256 {
		return nil, Refuse(ErrInvalid, "the session_id is over 256 bytes long")
	}
	c := &Client{k: k, by: by, wake: make(chan struct{}, 1), done: make(chan struct{})}
	c.end = sync.OnceFunc(func() { close(c.done) })
	if err := k.step(func() {
		if k.forgetAwayClients(); len(k.mailboxes) >= maxClients {
			return
		}
		c.box = k.mailboxFor(key)
		c.box.mu.Lock()
		c.box.releaseLocked(ErrReplaced)
		c.box.client, c.box.expected = c, time.Time{}
		c.box.mu.Unlock()
		k.noteClients()
		if k.phase == dead {
			c.box.put(k.status("dead", nil))
		}
	}); err != nil {
		return nil, err
	}
	if c.box == nil {
		return nil, Refuse(ErrBusy, "the session is at its limit of %d connections", maxClients)
	}
	return c, nil
}

// PassingKey is a key for a client that gave none. It lasts for one connection,
// which may follow the session to another node.
func PassingKey() string { return ownPrefix + newID() }

func (k *Kernel) mailboxFor(key string) *mailbox {
	for _, box := range k.mailboxes {
		if key != "" && box.key == key {
			return box
		}
	}
	box := &mailbox{key: key, left: time.Now()}
	k.mailboxes = append(k.mailboxes, box)
	return box
}

// forgetAwayClients keeps the mailboxes of only the clients that left last.
func (k *Kernel) forgetAwayClients() {
	var departures []time.Time
	for _, box := range k.mailboxes {
		if attached, left := box.presence(); !attached && box.canReturn() {
			departures = append(departures, left)
		}
	}
	cutoff := time.Now().Add(-awayTime)
	if len(departures) > maxAwayClients {
		slices.SortFunc(departures, time.Time.Compare)
		cutoff = departures[len(departures)-maxAwayClients]
	}
	k.mailboxes = slices.DeleteFunc(k.mailboxes, func(box *mailbox) bool {
		attached, left := box.presence()
		if attached || (box.canReturn() && !left.Before(cutoff)) {
			return false
		}
		box.shut(errDetached)
		return true
	})
}

func (b *mailbox) canReturn() bool { return b.key != "" && !strings.HasPrefix(b.key, ownPrefix) }

// Send passes on a message from the client. Any refusal comes back through Next.
// An error means that the session has closed, and has not seen the message.
func (c *Client) Send(m *wire.Message) error {
	r, err := request{m, c.box}, checkRequest(m)
	var cell *execution
	if err == nil && m.Type == "execute_request" {
		if cell, err = parseExecution(r); err == nil {
			cell.by = c.by
		}
	}
	if err != nil {
		return c.Reject(m, "InvalidMessage", err.Error())
	}
	if cell != nil && strings.TrimSpace(cell.code) == attachMagic {
		c.attach(m)
		return c.k.Err()
	}
	if cell != nil {
		c.k.followNotebook()
	}
	return c.k.step(func() { c.k.fromClient(r, cell) })
}

// checkRequest refuses what would never be answered, or would bloat the record.
func checkRequest(m *wire.Message) error {
	switch {
	case m.Type == "cellblock_request" || strings.HasPrefix(m.ID, ownPrefix) || m.Session == link.AskSession:
		return errors.New("this message's type, id or session is the gateway's own")
	case m.Type == "execute_request" && m.Channel != wire.Shell:
		return errors.New("an execute_request goes on the shell channel")
	case max(len(m.ID), len(m.Session), len(m.Subshell)) > 256:
		return errors.New("a header's msg_id, session and subshell_id have at most 256 bytes each")
	}
	return nil
}

// Reject answers a faulty message with an error. m is nil if not even its header
// could be read. It fails as Send does.
func (c *Client) Reject(m *wire.Message, name, text string) error {
	return c.k.step(func() { c.k.reject(request{m, c.box}, name, text) })
}

// Next waits for the client's next message, or says why there will be none. The
// call confirms that the previous message was sent: until then it stays in the
// mailbox for the next connection. more says that another is ready at once.
func (c *Client) Next(ctx context.Context) (m *wire.Message, more bool, err error) {
	for {
		if m, more, err = c.poll(); err != nil {
			return nil, false, err
		} else if m != nil {
			c.echo(m)
			return m, more, nil
		}
		select {
		case <-c.wake:
		case <-ctx.Done():
			return nil, false, ctx.Err()
		}
	}
}

func (c *Client) poll() (m *wire.Message, more bool, err error) {
	b := c.box
	b.mu.Lock()
	defer b.mu.Unlock()
	if c.ended != nil {
		return nil, false, c.ended
	}
	if c.confirmLocked(); len(b.letters) == 0 {
		return nil, false, b.closed
	}
	c.inFlight = b.letters[0]
	return c.inFlight.open(), len(b.letters) > 1, nil
}

// confirmLocked takes the message that Next gave last out of the mailbox.
func (c *Client) confirmLocked() {
	if b := c.box; len(b.letters) > 0 && b.letters[0].message == c.inFlight.message {
		// A notice may have come to stand for more messages since it was read.
		if b.letters[0].dropped -= c.inFlight.dropped; b.letters[0].dropped == 0 {
			b.bytes -= b.letters[0].size()
			b.letters[0] = letter{}
			b.letters = b.letters[1:]
		}
	}
	c.inFlight = letter{}
}

// Done is closed once no more messages will be added, so that a writer stuck on
// a client that never reads can be ended.
func (c *Client) Done() <-chan struct{} { return c.done }

// HasMoved reports whether that is because the session is no longer here.
func (c *Client) HasMoved() bool { return errors.Is(c.k.Err(), ErrMoved) }

// Detach ends the connection. Cells that the client has queued still run.
func (c *Client) Detach() {
	c.letGo("The connection was lost. Run " + attachMagic + " again.")
	c.box.mu.Lock()
	if c.box.client == c {
		c.box.releaseLocked(errDetached)
		c.box.trimLocked()
	}
	c.box.mu.Unlock()
	_ = c.k.step(func() {
		c.k.forgetAwayClients()
		c.k.noteClients()
	})
}

func (c *Client) notify() {
	if c != nil {
		wait.Wake(c.wake)
	}
}
