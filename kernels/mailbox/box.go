// Package mailbox keeps what a session's Jupyter clients have yet to read: in order,
// within bounds, and across their connections. It is the server's own package, with
// no promise of stability.
package mailbox

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
)

const (
	// connectedBytes bounds what waits for a slow client, and awayBytes what is
	// kept for one that has dropped. Clients share the messages themselves.
	connectedBytes = 2 * wire.MaxMessageBytes
	awayBytes      = 16 << 20
	// MessageOverhead is what a message counts for beside its size.
	MessageOverhead = 512
	// rejoinTime is how long a session that has moved expects its clients.
	rejoinTime = time.Minute
)

// Why a connection has ended, besides the session's own end.
var (
	ErrReplaced = errors.New("a newer connection has the same session_id")
	ErrTooSlow  = errors.New("the client fell too far behind the kernel")
	errLeft     = errors.New("the client has left")
)

// A Box holds one client's messages. It has a lock of its own, so a client's writer
// never holds up the kernel. A nil Box stands for a sender that is no Jupyter client.
type Box struct {
	key string // the client's session_id

	mu         sync.Mutex
	items      []item
	bytes      int
	connection *Connection // nil while away
	left       time.Time
	closed     error
	// expected is until when a client counts as present, while it follows a moving session.
	expected time.Time
}

// An item is a message, or a notice that stands for dropped ones.
type item struct {
	message *wire.Message
	dropped int
}

func (i item) size() int { return i.message.Size() + MessageOverhead }

// isOutput tells what can be dropped without leaving a client waiting for ever.
func (i item) isOutput() bool {
	return i.dropped == 0 && i.message.Channel == wire.IOPub && i.message.Type != "status" && i.message.Type != "error"
}

func (i item) read() *wire.Message {
	if i.dropped == 0 {
		return i.message
	}
	return wire.Notice(i.message.Session, i.message.Parent, fmt.Sprintf(
		"%d messages were left out here, because this client was away or reading too slowly. The output is in the session's history.", i.dropped))
}

// Key is the client's session_id.
func (b *Box) Key() string {
	if b == nil {
		return ""
	}
	return b.key
}

// Put adds a message, and never blocks.
func (b *Box) Put(m *wire.Message) {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed != nil {
		return
	}
	b.items = append(b.items, item{message: m})
	b.bytes += item{message: m}.size()
	b.trimLocked()
	b.connection.notify()
}

// IsPresent says that the client is connected, or is on its way after a move.
func (b *Box) IsPresent() bool {
	isPresent, _ := b.presence()
	return isPresent
}

func (b *Box) presence() (isPresent bool, left time.Time) {
	if b == nil {
		return false, time.Time{}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.connection != nil || time.Now().Before(b.expected), b.left
}

// Expect has the client count as present for as long as it may need to find a moved session.
func (b *Box) Expect() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.expected = time.Now().Add(rejoinTime)
}

// trimLocked drops the oldest output once the box is over its bound, and
// leaves a notice in each cell that lost some.
func (b *Box) trimLocked() {
	limit := awayBytes
	if b.connection != nil {
		limit = connectedBytes
	}
	if b.bytes <= limit {
		return
	}
	target := limit * 3 / 4 // with room to spare, so that trimming is rare
	notices := map[string]int{}
	kept := make([]item, 0, len(b.items))
	for _, i := range b.items {
		if b.bytes <= target || !i.isOutput() {
			if i.dropped > 0 {
				notices[i.message.ParentID] = len(kept)
			}
			kept = append(kept, i)
			continue
		}
		b.bytes -= i.size()
		at, isNoted := notices[i.message.ParentID]
		if !isNoted {
			at = len(kept)
			notices[i.message.ParentID] = at
			kept = append(kept, item{message: &wire.Message{Session: i.message.Session, ParentID: i.message.ParentID, Parent: i.message.Parent}})
			b.bytes += kept[at].size()
		}
		kept[at].dropped++
	}
	b.items = kept
	if b.bytes > limit*7/8 {
		b.dropOldestLocked(awayBytes * 3 / 4)
	}
}

// dropOldestLocked is the last resort, when replies and statuses alone are too
// many. A connected client is cut off, since it might wait for one of them.
func (b *Box) dropOldestLocked(target int) {
	notice := item{message: &wire.Message{Session: b.items[0].message.Session, Parent: []byte("{}")}}
	for b.bytes > target {
		b.bytes -= b.items[0].size()
		notice.dropped += max(1, b.items[0].dropped)
		b.items = b.items[1:]
	}
	b.items = append([]item{notice}, b.items...)
	b.bytes += notice.size()
	b.disconnectLocked(ErrTooSlow)
}

func (b *Box) disconnectLocked(why error) {
	if c := b.connection; c != nil {
		c.ended = why
		c.notify()
		c.end()
		b.connection, b.left = nil, time.Now()
	}
}

// close takes no more messages. A connected client still gets those that are here.
func (b *Box) close(why error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = why
	if b.connection == nil {
		b.items, b.bytes = nil, 0
		return
	}
	b.connection.notify()
	b.connection.end()
}
