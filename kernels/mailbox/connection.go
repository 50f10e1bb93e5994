package mailbox

import (
	"context"
	"sync"
	"time"

	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/internal/wire"
)

// A Connection reads a Box. It is for one reader.
type Connection struct {
	Box *Box
	// OnMove, if set, is called by Set.SendAway, and may leave last messages in the box.
	OnMove func()

	wake chan struct{}
	done chan struct{}
	end  func() // closes done

	// Guarded by the box's lock.
	ended    error
	inFlight item
}

// connect takes the place of any earlier connection.
func (b *Box) connect() *Connection {
	c := &Connection{Box: b, wake: make(chan struct{}, 1), done: make(chan struct{})}
	c.end = sync.OnceFunc(func() { close(c.done) })
	b.mu.Lock()
	defer b.mu.Unlock()
	b.disconnectLocked(ErrReplaced)
	b.connection, b.expected = c, time.Time{}
	return c
}

// Next waits for the next message, or says why there will be none. The call
// confirms that the previous message was sent: until then that stays in the
// box for the next connection. more says that another is ready at once.
func (c *Connection) Next(ctx context.Context) (m *wire.Message, more bool, err error) {
	for {
		if m, more, err = c.poll(); m != nil || err != nil {
			return m, more, err
		}
		select {
		case <-c.wake:
		case <-ctx.Done():
			return nil, false, ctx.Err()
		}
	}
}

func (c *Connection) poll() (m *wire.Message, more bool, err error) {
	b := c.Box
	b.mu.Lock()
	defer b.mu.Unlock()
	if c.ended != nil {
		return nil, false, c.ended
	}
	if c.confirmLocked(); len(b.items) == 0 {
		return nil, false, b.closed
	}
	c.inFlight = b.items[0]
	return c.inFlight.read(), len(b.items) > 1, nil
}

// confirmLocked takes the message that Next gave last out of the box.
func (c *Connection) confirmLocked() {
	if b := c.Box; len(b.items) > 0 && b.items[0].message == c.inFlight.message {
		// A notice may have come to stand for more messages since it was read.
		if b.items[0].dropped -= c.inFlight.dropped; b.items[0].dropped == 0 {
			b.bytes -= b.items[0].size()
			b.items[0] = item{}
			b.items = b.items[1:]
		}
	}
	c.inFlight = item{}
}

// Done is closed once no more messages will be added, so that a writer stuck on
// a client that never reads can be ended.
func (c *Connection) Done() <-chan struct{} { return c.done }

// Close leaves the box to the client's next connection.
func (c *Connection) Close() {
	b := c.Box
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.connection == c {
		b.disconnectLocked(errLeft)
		b.trimLocked()
	}
}

func (c *Connection) notify() {
	if c != nil {
		wait.Wake(c.wake)
	}
}
