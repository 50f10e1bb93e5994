package mailbox

import (
	"time"

	"github.com/cellblock/cellblock/internal/wire"
)

// Unread has, by session_id, the parts of each message that a client has yet to read.
// It is stored while a session is between two gateways.
type Unread map[string][][][]byte

// SendAway ends every connection because the session moves. The message that is
// being written counts as read, since a connection is wound down in order.
func (s *Set) SendAway(why error) {
	for _, b := range s.boxes {
		b.mu.Lock()
		c := b.connection
		if c != nil {
			c.confirmLocked()
			b.disconnectLocked(why)
			b.expected = time.Now().Add(rejoinTime)
		}
		b.mu.Unlock()
		if c != nil && c.OnMove != nil {
			c.OnMove()
		}
	}
}

// TakeUnread empties the boxes of the clients that are not connected and may come back.
// One that is expected has an entry even if it has read everything.
func (s *Set) TakeUnread() Unread {
	unread := Unread{}
	for _, b := range s.boxes {
		b.mu.Lock()
		isExpected := b.key != "" && time.Now().Before(b.expected)
		if b.connection == nil && (isExpected || (b.canReturn() && len(b.items) > 0)) {
			b.trimLocked()
			unread[b.key] = nil
			for _, i := range b.items {
				unread[b.key] = append(unread[b.key], i.read().Parts())
			}
			b.items, b.bytes = nil, 0
		}
		b.mu.Unlock()
	}
	return unread
}

// Restore is the inverse of TakeUnread. Each client is then expected.
func (s *Set) Restore(unread Unread) {
	for key, messages := range unread {
		box := s.For(key)
		box.Expect()
		for _, parts := range messages {
			if m, err := wire.FromParts(parts); err == nil {
				box.Put(m)
			}
		}
	}
}
