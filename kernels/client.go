package kernels

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/kernels/mailbox"
	"github.com/cellblock/cellblock/sandbox/link"
)

// A Client is one connection of a Jupyter client to a session.
type Client struct {
	k          *Kernel
	by         string
	connection *mailbox.Connection
	box        *mailbox.Box
	attached   atomic.Pointer[attachment]
}

// Attach connects a client without waking the session. A client that gives the
// key of an earlier one takes its place, and gets what that one missed. by names
// its token, for the audit log.
func (k *Kernel) Attach(key, by string) (*Client, error) {
	if len(key) > 256 {
		return nil, Refuse(ErrInvalid, "the session_id is over 256 bytes long")
	}
	if key == "" {
		key = PassingKey()
	}
	c := &Client{k: k, by: by}
	if err := k.step(func() {
		if c.connection = k.clients.Connect(key); c.connection == nil {
			return
		}
		c.box = c.connection.Box
		c.connection.OnMove = func() { c.letGoLocked("The session has moved. Run " + attachMagic + " again.") }
		k.noteClients()
		if k.phase == dead {
			c.box.Put(k.status("dead", nil))
		}
	}); err != nil {
		return nil, err
	}
	if c.box == nil {
		return nil, Refuse(ErrBusy, "the session is at its limit of %d connections", mailbox.MaxClients)
	}
	return c, nil
}

// PassingKey is a key for a client that gave none. It lasts for one connection,
// which may follow the session to another node.
func PassingKey() string { return mailbox.PassingPrefix + newID() }

// Send passes on a message from the client. Any refusal comes back through Next.
// An error means that the session has closed, and has not seen the message.
func (c *Client) Send(m *wire.Message) error {
	r, err := request{m, c.box}, checkRequest(m)
	var cell *cells.Cell
	if err == nil && m.Type == "execute_request" {
		if cell, err = parseCell(m); err == nil {
			cell.By, cell.Client = c.by, c.box.Key()
		}
	}
	if err != nil {
		return c.Reject(m, "InvalidMessage", err.Error())
	}
	if cell != nil && strings.TrimSpace(cell.Code) == attachMagic {
		c.attach(m)
		return c.k.Err()
	}
	if cell != nil {
		c.k.followNotebook()
	}
	err = c.k.step(func() { c.k.fromClient(r, cell) })
	if cell != nil {
		c.k.m.flush() // so that a queued one outlives the gateway
	}
	return err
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

// Next is mailbox.Connection.Next.
func (c *Client) Next(ctx context.Context) (m *wire.Message, more bool, err error) {
	if m, more, err = c.connection.Next(ctx); err == nil {
		c.echo(m)
	}
	return m, more, err
}

// Done is closed once no more messages will be added.
func (c *Client) Done() <-chan struct{} { return c.connection.Done() }

// HasMoved reports whether that is because the session is no longer here.
func (c *Client) HasMoved() bool { return errors.Is(c.k.Err(), ErrMoved) }

// Detach ends the connection. Cells that the client has queued still run.
func (c *Client) Detach() {
	c.letGo("The connection was lost. Run " + attachMagic + " again.")
	c.connection.Close()
	_ = c.k.step(func() {
		c.k.clients.Prune()
		c.k.noteClients()
	})
}
