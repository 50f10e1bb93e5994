package guest

import (
	"bytes"
	"context"
	"encoding/json"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/sandbox/link"
)

const (
	// orphanWait is how long a run goes on without a stream. A host that woke the session is back
	// sooner. In a fork, or after the gateway's restart, none comes.
	orphanWait = 5 * time.Second
	// beginWait bounds the wait for code to begin before it is signalled, which a kernel would ignore.
	beginWait = 500 * time.Millisecond
	// halfEndWait is how long a kernel may be silent between its reply and its idle status. An
	// interrupt can cost it either.
	halfEndWait = time.Second
)

// A run is one request to a context's kernel, with a pipe of its own to the host.
type run struct {
	session  link.KernelSpec
	outbox   *outbox
	fromHost chan [][]byte
	stopped  context.Context
	stop     context.CancelFunc
	forget   func()
	news     chan struct{} // progress has changed
	hasEnded atomic.Bool

	mu       sync.Mutex
	streams  int // that have carried it
	progress progress
	refusals toldRefusals
}

// progress is what the kernel has said of a run's request.
type progress struct {
	requestID                          string
	hasBegun, hasReply, isIdle, isExit bool
	messages                           int
}

func newRun(session link.KernelSpec, forget func()) *run {
	r := &run{session: session, outbox: newOutbox(), fromHost: make(chan [][]byte, 1), news: make(chan struct{}, 1), forget: forget}
	r.stopped, r.stop = context.WithCancel(context.Background())
	return r
}

// serve carries the run's pipe over stream until that breaks or is replaced.
func (r *run) serve(stream net.Conn, at link.Cursor, response link.Response) {
	r.mu.Lock()
	r.streams++
	mine := r.streams
	r.mu.Unlock()
	pipe, detach := r.outbox.attach(stream, "")
	defer detach()
	if response.Received = pipe.Received(); respond(stream, response, nil) {
		_ = pipe.Run(stream, at.Received, link.Handlers{Deliver: func(f link.Frame) error {
			r.deliver(f)
			pipe.Acknowledge(f.Seq, false)
			return nil
		}})
	}
	time.AfterFunc(orphanWait, func() {
		r.mu.Lock()
		isOrphan := r.streams == mine
		r.mu.Unlock()
		if isOrphan {
			r.stop()
			r.forget()
		}
	})
}

func (r *run) deliver(f link.Frame) {
	if f.Kind == link.KindStop {
		r.stop()
	} else if f.Kind == link.KindMessage && len(f.Parts) >= 5 {
		select {
		case r.fromHost <- f.Parts:
		default: // the host sends each only when it is asked for
		}
	}
}

func (r *run) end(how link.RunEnd) {
	if how.IsStopped = r.stopped.Err() != nil; !r.hasEnded.Swap(true) {
		r.outbox.report(link.JSONFrame(link.KindEnd, how))
	}
}

// take has the run's turn. It returns when the kernel has answered or died, or with a reason to end it.
func (r *run) take(k *contextKernel, turn link.Turn) link.EndReason {
	k.renewIfOwed()
	r.outbox.report(link.JSONFrame(link.KindTurn, turn))
	var signal, kill, silence <-chan time.Time
	var seen progress
	stopped, isSent := r.stopped.Done(), false
	for {
		select {
		case parts := <-r.fromHost:
			if !isSent {
				r.mu.Lock()
				r.progress.requestID, isSent = wire.Text(parts[1], "msg_id"), true
				r.mu.Unlock()
			}
			k.send(parts)
		case <-stopped:
			if !isSent {
				return ""
			}
			stopped, signal, kill = nil, time.After(beginWait), time.After(link.StopGrace)
		case <-signal:
			signal = nil
			k.interruptAsItLikes()
		case <-kill:
			if !r.look().hasReply {
				return link.EndIgnored
			}
			return ""
		case <-silence:
			now := r.look()
			if now.messages == seen.messages {
				return now.reason()
			}
			seen, silence = now, time.After(halfEndWait)
		case <-r.news:
		case <-k.alive.Done():
			<-k.finished // and so its last messages have been heard
			return r.look().reason()
		}
		switch now := r.look(); {
		case now.hasReply && now.isIdle:
			return now.reason()
		case (now.hasReply || now.isIdle) && silence == nil:
			seen, silence = now, time.After(halfEndWait)
		case now.hasBegun && signal != nil:
			signal = nil
			k.interruptAsItLikes()
		}
	}
}

func (p progress) reason() link.EndReason {
	if p.isExit {
		return link.EndAsked
	}
	return ""
}

func (r *run) look() progress {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.progress
}

// hear passes on one of the kernel's messages.
func (r *run) hear(parts [][]byte) {
	r.outbox.put(parts)
	r.mu.Lock()
	defer r.mu.Unlock()
	p := &r.progress
	if p.requestID == "" || !bytes.Contains(parts[2], []byte(p.requestID)) {
		return
	}
	switch p.messages++; {
	case wire.Channel(parts[0]) == wire.Shell:
		p.hasReply, p.isExit = true, asksToExit(parts[4])
	case bytes.Contains(parts[1], []byte(`"execute_input"`)):
		p.hasBegun = true
	case bytes.Contains(parts[1], []byte(`"status"`)) && wire.Text(parts[4], "execution_state") == "idle":
		p.isIdle = true
	default:
		return
	}
	wait.Wake(r.news)
}

func asksToExit(reply []byte) bool {
	var payloads []struct {
		Source     string
		KeepKernel bool
	}
	_ = json.Unmarshal(wire.Field(reply, "payload"), &payloads) // most replies have none
	for _, payload := range payloads {
		if payload.Source == "ask_exit" && !payload.KeepKernel {
			return true
		}
	}
	return false
}
