package link

import (
	"bufio"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/cellblock/cellblock/internal/wait"
)

const (
	writeBatchBytes = 256 << 10
	// frameOverhead makes a flood of tiny frames count for the memory it takes.
	frameOverhead = 256
	ackRetry      = 250 * time.Millisecond
)

// A Pipe is one end of a numbered, two-way sequence of frames that outlives the
// streams it runs on. Each frame is kept until the peer acknowledges it, and is
// delivered once and in order. Its methods are safe for concurrent use.
type Pipe struct {
	wake    chan struct{} // the writer has something to do
	drained chan struct{} // frames were acknowledged

	mu        sync.Mutex
	held      []Frame // sent and not acknowledged
	heldBytes int
	sent      uint64 // number of the newest frame given to Send
	received  uint64 // number of the newest frame delivered
	nextAck   uint64 // what the next write acknowledges
	ackNow    bool
}

// NewPipe makes a pipe that goes on after the given frame numbers.
func NewPipe(sent, received uint64) *Pipe {
	return &Pipe{
		wake: make(chan struct{}, 1), drained: make(chan struct{}, 1),
		sent: sent, received: received, nextAck: received,
	}
}

// Send queues a frame and returns its number. It never blocks, so the caller
// bounds the backlog with Held.
func (p *Pipe) Send(f Frame) uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sent++
	f.Seq = p.sent
	p.held = append(p.held, f)
	p.heldBytes += f.Size() + frameOverhead
	wait.Wake(p.wake)
	return f.Seq
}

// Sent is the number of the newest frame given to Send.
func (p *Pipe) Sent() uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.sent
}

// Received is the number of the newest frame delivered.
func (p *Pipe) Received() uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.received
}

// Held is the memory taken by frames that the peer has not acknowledged.
func (p *Pipe) Held() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.heldBytes
}

// Drained gets a value after Held has fallen. It serves one waiter.
func (p *Pipe) Drained() <-chan struct{} { return p.drained }

// Acknowledge lets the peer forget frames up to seq. Unless now is set, the news
// rides on the next frame, which saves waking the peer.
func (p *Pipe) Acknowledge(seq uint64, now bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.nextAck = max(p.nextAck, seq)
	if now {
		p.ackNow = true
		wait.Wake(p.wake)
	}
}

// Handlers are a pipe's callbacks.
type Handlers struct {
	// Deliver takes each frame. If it fails, the frame counts as not received.
	Deliver func(Frame) error
	// BeforeWrite, if set, runs before frames or acknowledgements leave, so what
	// they imply can be made durable first. While it fails, frames still leave,
	// but nothing more is acknowledged.
	BeforeWrite func() error
}

// Run carries the pipe over stream until that fails, then closes it. peerHas is
// the last frame that the peer has received. Only one Run may be under way.
func (p *Pipe) Run(stream net.Conn, peerHas uint64, h Handlers) error {
	stop, written := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(written)
		p.write(stream, peerHas, h.BeforeWrite, stop)
		Abort(stream)
	}()
	err := p.read(stream, h.Deliver)
	close(stop)
	Abort(stream)
	<-written
	return err
}

// Abort ends a stream in both directions. Close alone leaves reads waiting.
func Abort(stream net.Conn) {
	_ = stream.SetDeadline(time.Unix(1, 0))
	_ = stream.Close()
}

func (p *Pipe) read(stream net.Conn, deliver func(Frame) error) error {
	reader := bufio.NewReaderSize(stream, 16<<10)
	for {
		f, err := ReadFrame(reader)
		if err != nil {
			return err
		}
		expected := p.takeAck(f.ack) + 1
		if f.Kind == kindAck {
			continue
		}
		if f.Seq != expected {
			return fmt.Errorf("%w: frame %d came in place of %d", ErrProtocol, f.Seq, expected)
		}
		if err := deliver(f); err != nil {
			return err
		}
		p.mu.Lock()
		p.received = f.Seq
		p.mu.Unlock()
	}
}

// takeAck forgets frames up to seq, and returns the last one received.
func (p *Pipe) takeAck(seq uint64) uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.held) > 0 && p.held[0].Seq <= seq {
		p.heldBytes -= p.held[0].Size() + frameOverhead
		p.held[0] = Frame{}
		p.held = p.held[1:]
		wait.Wake(p.drained)
	}
	return p.received
}

func (p *Pipe) write(stream net.Conn, written uint64, beforeWrite func() error, stop <-chan struct{}) {
	var batch []Frame
	var out []byte
	var retry <-chan time.Time
	for {
		if batch = p.nextBatch(batch[:0], written); len(batch) == 0 {
			select {
			case <-p.wake:
			case <-retry:
				p.Acknowledge(0, true)
			case <-stop:
				return
			}
			continue
		}
		if retry = nil; beforeWrite != nil && beforeWrite() != nil {
			retry = time.After(ackRetry)
		}
		for _, f := range batch {
			if retry != nil {
				f.ack = 0
			}
			out = f.appendTo(out)
			written = max(written, f.Seq)
		}
		clear(batch)
		if _, err := stream.Write(out); err != nil {
			return
		}
		if out = out[:0]; cap(out) > 4*writeBatchBytes {
			out = nil
		}
	}
}

func (p *Pipe) nextBatch(batch []Frame, written uint64) []Frame {
	p.mu.Lock()
	defer p.mu.Unlock()
	unwritten := min(p.sent-min(written, p.sent), uint64(len(p.held)))
	size := 0
	for _, f := range p.held[len(p.held)-int(unwritten):] {
		f.ack = p.nextAck
		batch = append(batch, f)
		if size += f.Size(); size >= writeBatchBytes {
			break
		}
	}
	if len(batch) == 0 && p.ackNow {
		batch = append(batch, Frame{Kind: kindAck, ack: p.nextAck})
	}
	p.ackNow = false
	return batch
}
