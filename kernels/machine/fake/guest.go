package fake

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox/link"
)

const kernelPID = 2

var errNoKernel = errors.New("no kernel is running")

// A Sandbox is a machine as its host has it, whichever gateway runs. Its guest numbers,
// holds and drops frames as the real one does. Unexported methods expect the lock,
// unless they take a stream.
type Sandbox struct {
	id    string
	world *World
	alive context.Context
	end   context.CancelCauseFunc
	// serving has a token while a stream carries the pipe.
	serving chan struct{}

	mu sync.Mutex
	contents
	pipe     *link.Pipe
	carrier  *stream
	streams  []*stream
	asks     map[string]*stream // by the id of the request
	resumed  chan struct{}      // nil unless it is paused
	isFrozen bool
	slices   int         // that Prepare has yet to move
	alarm    *time.Timer // ends a sleep
	alarmAt  time.Time
	// It had used so much CPU at a time, and has kept so many cores busy since.
	cpu   time.Duration
	cpuAt time.Time
	cores int
}

// contents are what a snapshot holds.
type contents struct {
	setup  machine.Setup
	files  map[string]string
	kernel *kernel // nil until one is started

	epoch    string
	received uint64
	sent     []link.Frame // all of the epoch
	dropped  int          // how many of those were acknowledged, as of the snapshot
}

func (c contents) clone() contents {
	c.files, c.sent, c.kernel = maps.Clone(c.files), slices.Clip(c.sent), c.kernel.clone()
	return c
}

// ID is the machine's.
func (s *Sandbox) ID() string { return s.id }

// IsRunning is false once the machine has died.
func (s *Sandbox) IsRunning() bool { return s.alive.Err() == nil }

// IsPaused says that nothing in the machine runs.
func (s *Sandbox) IsPaused() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.resumed != nil
}

// Crash ends the kernel's process. The guest and the files stay.
func (s *Sandbox) Crash() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.exit(link.Exit{Signal: "SIGSEGV"})
}

// Burn has the machine keep so many cores busy from now on.
func (s *Sandbox) Burn(cores int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cpu, s.cpuAt, s.cores = s.cpuUsed(), time.Now(), cores
}

func (s *Sandbox) cpuUsed() time.Duration { return s.cpu + time.Duration(s.cores)*time.Since(s.cpuAt) }

// Kill ends the whole machine, as its host might. cause becomes its Err.
func (s *Sandbox) Kill(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end(cause)
	s.reschedule()
	for _, open := range s.streams {
		open.close()
	}
}

func (s *Sandbox) hasKernel() bool { return s.IsRunning() && s.kernel != nil && s.kernel.exit == nil }

// capture cuts the link, as a checkpoint does an old guest's.
func (s *Sandbox) capture() contents {
	s.cutLink()
	s.slices = 0
	saved := s.clone()
	if s.alarm != nil {
		saved.kernel.cell.sleep = time.Until(s.alarmAt)
	}
	saved.dropped = len(s.sent)
	for unacknowledged := link.NewPipe(0, 0); unacknowledged.Held() < s.pipe.Held(); {
		saved.dropped--
		unacknowledged.Send(s.sent[saved.dropped])
	}
	return saved
}

func (s *Sandbox) cutLink() {
	for _, open := range s.streams {
		open.cut()
	}
	s.streams = nil
}

func (s *Sandbox) setPaused(isPaused bool) {
	if isPaused && s.resumed == nil {
		s.resumed = make(chan struct{})
	} else if !isPaused && s.resumed != nil {
		close(s.resumed)
		s.resumed = nil
	}
	s.proceed()
}

func (s *Sandbox) setFrozen(isFrozen bool) {
	s.isFrozen = isFrozen
	s.proceed()
}

func (s *Sandbox) send(f link.Frame) {
	s.sent = append(s.sent, f)
	s.pipe.Send(f)
}

// whenAwake makes a change for a stream, once the machine is not paused.
func (s *Sandbox) whenAwake(from *stream, change func()) error {
	for {
		s.mu.Lock()
		resumed, err := s.resumed, from.open.Err()
		if resumed == nil && err == nil {
			change()
		}
		s.mu.Unlock()
		if resumed == nil || err != nil {
			return err
		}
		select {
		case <-resumed:
		case <-from.open.Done():
		}
	}
}

func (s *Sandbox) serve(from *stream) {
	defer link.Abort(from)
	var request link.Request
	if link.ReadJSON(from, &request) != nil || s.isOvertaken(from) {
		return
	}
	if request.Op == link.OpMessages {
		s.serveMessages(from, request.Cursor)
		return
	}
	var refusal error
	if s.whenAwake(from, func() {
		switch {
		case request.Op == link.OpStart:
			s.startKernel()
		case request.Op != link.OpInterrupt && request.Op != link.OpAsk:
			refusal = link.ErrUnknownOp
		case s.kernel == nil:
			refusal = errNoKernel
		case request.Op == link.OpInterrupt:
			s.interrupt()
		}
	}) == nil && respond(from, link.Greeting{}, refusal) && request.Op == link.OpAsk {
		s.serveAsk(from)
	}
}

// isOvertaken says that the host has given up on a request, and made a later one. All
// share one connection, so such a request comes first, or never.
func (s *Sandbox) isOvertaken(from *stream) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return from.peer.open.Err() != nil && slices.Index(s.streams, from) < len(s.streams)-1
}

func respond(to *stream, greeting link.Greeting, refusal error) bool {
	response := link.Response{Version: link.Version, Greeting: greeting}
	if refusal != nil {
		response.Error = refusal.Error()
	}
	return link.WriteJSON(to, response) == nil && refusal == nil
}

func (s *Sandbox) serveAsk(from *stream) {
	frame, err := link.ReadFrame(from)
	if err != nil {
		return
	}
	request, err := wire.FromParts(frame.Parts)
	if err == nil && s.whenAwake(from, func() {
		if s.asks[request.ID] = from; !s.hasKernel() {
			from.close()
		}
		s.take(request)
	}) == nil {
		_, _ = from.next() // it ends with the reply, the kernel, or the host's patience
	}
}

func (s *Sandbox) serveMessages(from *stream, at link.Cursor) {
	if s.whenAwake(from, func() {
		if s.carrier != nil {
			s.carrier.cut()
		}
		s.carrier = from
	}) != nil {
		return
	}
	s.serving <- struct{}{}
	defer func() { <-s.serving }()
	var pipe *link.Pipe
	var greeting link.Greeting
	if s.whenAwake(from, func() {
		if at.Epoch != s.epoch {
			s.pipe, s.epoch, s.received, s.sent = link.NewPipe(0, 0), at.Epoch, 0, nil
		}
		s.setFrozen(false)
		if pipe, greeting.Received = s.pipe, s.received; s.kernel != nil {
			greeting.KernelInfo, greeting.KernelSession, greeting.Secrets = []byte(kernelInfo), s.kernel.session, s.kernel.secrets
			if greeting.KernelPID = kernelPID; s.kernel.exit != nil {
				s.send(link.JSONFrame(link.KindExit, *s.kernel.exit))
			}
		}
	}) != nil || !respond(from, greeting, nil) {
		return
	}
	_ = pipe.Run(from, at.Received, link.Handlers{Deliver: func(f link.Frame) error { // the host attaches again
		return s.whenAwake(from, func() {
			s.received = f.Seq
			pipe.Acknowledge(f.Seq, false)
			if m, err := wire.FromParts(f.Parts); err == nil {
				if f.Kind == link.KindSecret && s.kernel != nil {
					s.kernel.secrets = append(slices.Clip(s.kernel.secrets), wire.Text(m.Content, "value"))
				}
				s.take(m)
			}
		})
	}})
}
