package guest

import (
	"net"
	"sync"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/sandbox/link"
)

const (
	// outboxBytes is how much output waits for a gateway that is away.
	outboxBytes = 64 << 20
	// paceBytes is how far the kernel may run ahead of a gateway that is there.
	paceBytes    = 3 << 20
	paceInterval = 5 * time.Second
	// reserveBytes is room beyond outboxBytes for replies and statuses, without
	// which a client would wait for ever.
	reserveBytes = 16 << 20
)

// An outbox keeps the kernel's messages until the host acknowledges them.
type outbox struct {
	serving sync.Mutex // held while a stream carries the pipe

	mu      sync.Mutex
	pipe    *link.Pipe
	epoch   string
	stream  net.Conn // nil while the host is away
	stalled bool     // the host is attached, yet acknowledges nothing
	gap     link.Gap // dropped and not yet reported
}

func newOutbox() *outbox { return &outbox{pipe: link.NewPipe(0, 0)} }

// attach makes stream the pipe's carrier, ending any earlier one. A new epoch
// gets a new pipe.
func (o *outbox) attach(stream net.Conn, epoch string) (pipe *link.Pipe, detach func()) {
	o.mu.Lock()
	previous := o.stream
	o.stream = stream
	o.mu.Unlock()
	if previous != nil {
		link.Abort(previous)
	}
	o.serving.Lock()
	o.mu.Lock()
	defer o.mu.Unlock()
	if epoch != o.epoch {
		o.pipe, o.epoch, o.gap = link.NewPipe(0, 0), epoch, link.Gap{}
	}
	return o.pipe, func() {
		o.mu.Lock()
		if o.stream == stream {
			o.stream = nil
		}
		o.mu.Unlock()
		o.serving.Unlock()
	}
}

// pace slows the kernel's output to the host's speed. It gives up on a host that
// is away or stuck, because an undrained kernel drops messages without a trace.
func (o *outbox) pace() {
	for {
		o.mu.Lock()
		pipe := o.pipe
		behind := pipe.Held() > paceBytes
		o.stalled = o.stalled && behind
		wait := behind && o.stream != nil && !o.stalled
		o.mu.Unlock()
		if !wait {
			return
		}
		select {
		case <-pipe.Drained():
		case <-time.After(paceInterval):
			o.mu.Lock()
			o.stalled = true
			o.mu.Unlock()
		}
	}
}

// put queues a kernel's message, or counts it as lost if there is no room.
func (o *outbox) put(parts [][]byte) {
	f := link.Frame{Kind: link.KindMessage, Parts: parts}
	o.mu.Lock()
	defer o.mu.Unlock()
	if held := o.pipe.Held(); held > outboxBytes {
		m, _ := wire.FromParts([][]byte{parts[0], parts[1], parts[2], nil, nil})
		if m == nil {
			return
		}
		if !isVital(m) || held > outboxBytes+wire.MaxMessageBytes+reserveBytes {
			o.gap.ParentID = m.ParentID
			o.gap.Messages++
			o.gap.Bytes += int64(len(parts[4]))
			return
		}
	}
	o.sendLocked(f)
}

func isVital(m *wire.Message) bool {
	return m.Channel != wire.IOPub || m.Type == "status" || m.Type == "error"
}

// report queues news of the guest's own.
func (o *outbox) report(f link.Frame) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.sendLocked(f)
}

func (o *outbox) sendLocked(f link.Frame) {
	if o.gap.Messages > 0 {
		o.pipe.Send(link.JSONFrame(link.KindGap, o.gap))
		o.gap = link.Gap{}
	}
	o.pipe.Send(f)
}
