package kernels

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
)

const (
	// attachedBytes bounds what waits for a slow client, and awayBytes what is
	// kept for one that has dropped. Clients share the messages themselves.
	attachedBytes   = 2 * wire.MaxMessageBytes
	awayBytes       = 16 << 20
	messageOverhead = 512
)

// Why a client's connection has ended, besides the session's own end.
var (
	ErrReplaced = errors.New("a newer connection has the same session_id")
	ErrTooSlow  = errors.New("the client fell too far behind the kernel")
)

// A mailbox holds one client's messages in order, across its connections. It has
// a lock of its own, so a client's writer never holds up the kernel.
type mailbox struct {
	key string // the client's session_id; without one it can't come back

	mu      sync.Mutex
	letters []letter
	bytes   int
	client  *Client // nil while away
	left    time.Time
	closed  error
	// expected is until when a client counts as here, while it follows a moving session.
	expected time.Time
}

func (b *mailbox) name() string {
	if b == nil {
		return ""
	}
	return b.key
}

// A letter is a message, or a notice that stands for dropped ones.
type letter struct {
	message *wire.Message
	dropped int
}

func (l letter) size() int { return l.message.Size() + messageOverhead }

// isOutput tells what can be dropped without leaving a client waiting for ever.
func (l letter) isOutput() bool {
	return l.dropped == 0 && l.message.Channel == wire.IOPub && l.message.Type != "status" && l.message.Type != "error"
}

// put never blocks. A nil mailbox stands for a sender that is gone.
func (b *mailbox) put(m *wire.Message) {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed != nil {
		return
	}
	b.letters = append(b.letters, letter{message: m})
	b.bytes += letter{message: m}.size()
	b.trimLocked()
	b.client.notify()
}

// trimLocked drops the oldest output once the mailbox is over its bound, and
// leaves a notice in each cell that lost some.
func (b *mailbox) trimLocked() {
	limit := awayBytes
	if b.client != nil {
		limit = attachedBytes
	}
	if b.bytes <= limit {
		return
	}
	target := limit * 3 / 4 // with room to spare, so that trimming is rare
	notices := map[string]int{}
	kept := make([]letter, 0, len(b.letters))
	for _, l := range b.letters {
		if b.bytes <= target || !l.isOutput() {
			if l.dropped > 0 {
				notices[l.message.ParentID] = len(kept)
			}
			kept = append(kept, l)
			continue
		}
		b.bytes -= l.size()
		at, isNoted := notices[l.message.ParentID]
		if !isNoted {
			at = len(kept)
			notices[l.message.ParentID] = at
			kept = append(kept, letter{message: &wire.Message{Session: l.message.Session, ParentID: l.message.ParentID, Parent: l.message.Parent}})
			b.bytes += kept[at].size()
		}
		kept[at].dropped++
	}
	b.letters = kept
	if b.bytes > limit*7/8 {
		b.dropOldestLocked(awayBytes * 3 / 4)
	}
}

// dropOldestLocked is the last resort, when replies and statuses alone are too
// many. A connected client is cut off, since it might wait for one of them.
func (b *mailbox) dropOldestLocked(target int) {
	notice := letter{message: &wire.Message{Session: b.letters[0].message.Session, Parent: []byte("{}")}}
	for b.bytes > target {
		b.bytes -= b.letters[0].size()
		notice.dropped += max(1, b.letters[0].dropped)
		b.letters = b.letters[1:]
	}
	b.letters = append([]letter{notice}, b.letters...)
	b.bytes += notice.size()
	b.releaseLocked(ErrTooSlow)
}

// releaseLocked ends the present connection.
func (b *mailbox) releaseLocked(why error) {
	if b.client != nil {
		b.client.ended = why
		b.client.notify()
		b.client.end()
		b.client, b.left = nil, time.Now()
	}
}

// shut takes no more messages. A connected client still gets those that are here.
func (b *mailbox) shut(why error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = why
	if b.client == nil {
		b.letters, b.bytes = nil, 0
		return
	}
	b.client.notify()
	b.client.end()
}

// sendAway ends the connection because the session moves. The message that is
// being written counts as read, since the connection is wound down in order.
func (b *mailbox) sendAway() *Client {
	b.mu.Lock()
	defer b.mu.Unlock()
	c := b.client
	if c != nil {
		c.confirmLocked()
		b.releaseLocked(ErrMoved)
		b.expected = time.Now().Add(rejoinTime)
	}
	return c
}

func (b *mailbox) expect() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.expected = time.Now().Add(rejoinTime)
}

// takeAll empties the mailbox, and gives each message's parts.
func (b *mailbox) takeAll() (letters [][][]byte, isExpected bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.trimLocked()
	for _, l := range b.letters {
		letters = append(letters, l.open().Parts())
	}
	b.letters, b.bytes = nil, 0
	return letters, time.Now().Before(b.expected)
}

// isConnected, unlike isAttached, is false for a client that is only expected.
func (b *mailbox) isConnected() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.client != nil
}

func (b *mailbox) isAttached() bool {
	attached, _ := b.presence()
	return attached
}

func (b *mailbox) presence() (attached bool, left time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.client != nil || time.Now().Before(b.expected), b.left
}

func (l letter) open() *wire.Message {
	if l.dropped == 0 {
		return l.message
	}
	return wire.Notice(l.message.Session, l.message.Parent, fmt.Sprintf(
		"%d messages were left out here, because this client was away or reading too slowly. The output is in the session's history.", l.dropped))
}
