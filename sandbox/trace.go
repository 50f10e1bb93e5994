package sandbox

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"
	points "gvisor.dev/gvisor/pkg/sentry/seccheck/points/points_go_proto"

	"github.com/cellblock/cellblock/sandbox/control"
	"github.com/cellblock/cellblock/sandbox/link"
)

const (
	traceSocket  = "trace.sock"
	traceAtStart = "trace-init.json"

	// The wire format of gVisor's remote sink. A header holds its own size, the
	// message's type, and the number of messages that the sink has dropped.
	traceVersion     = 1
	traceHeaderBytes = 8

	traceMessageBytes    = 256 << 10 // more than a socket's default buffer passes
	traceBytesPerSecond  = 8 << 20   // read from one sandbox
	traceMessageCost     = 400       // bytes that each message counts for, at least
	traceEventsPerSecond = 50
	traceBurst           = 500
)

// TraceEvent is something that code in a sandbox did. Its text is untrusted,
// short and free of control characters but newline and tab.
type TraceEvent struct {
	Denied bool
	// Action is "exec", the name of a denied call, or "dropped" for events that came too fast.
	Action, Path, Detail string
}

// tracer receives a sandbox's trace points.
type tracer struct {
	listener *net.UnixListener
	events   chan TraceEvent
	ctx      context.Context
	cancel   context.CancelFunc

	deliver sync.Once
	mu      sync.Mutex
	handle  func(TraceEvent)
}

// OnTrace has handle called for each event, from one goroutine, until Release.
// The first few hundred wait for it. Without Options.Trace there are none.
func (s *Sandbox) OnTrace(handle func(TraceEvent)) {
	t := s.tracer
	if t == nil {
		return
	}
	t.mu.Lock()
	t.handle = handle
	t.mu.Unlock()
	t.deliver.Do(func() {
		go func() {
			for event := range t.events {
				t.mu.Lock()
				handle := t.handle
				t.mu.Unlock()
				handle(event)
			}
		}()
	})
}

func (s *Sandbox) listenForTraces() error {
	err := errors.Join(
		writeJSON(s.path(traceAtStart), map[string]any{"trace_session": traceSession()}),
		os.RemoveAll(s.path(traceSocket)))
	if err != nil {
		return err
	}
	folder, err := os.Open(s.dir)
	if err != nil {
		return err
	}
	defer func() { _ = folder.Close() }()
	listener, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: link.SocketPath(folder, traceSocket)})
	if err != nil {
		return err
	}
	listener.SetUnlinkOnClose(false)
	t := &tracer{listener: listener, events: make(chan TraceEvent, traceBurst)}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	s.tracer = t
	go func() {
		defer close(t.events)
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			t.receive(conn)
		}
	}()
	return nil
}

// resumeTraces gives an adopted sandbox a new connection, since a sink never dials again.
func (s *Sandbox) resumeTraces() {
	ctx, cancel := context.WithTimeout(context.Background(), helperTimeout)
	defer cancel()
	sink, err := s.dialTracer(ctx)
	if err == nil {
		defer sink.Close()
		err = s.callSentry(ctx, func(sentry *control.Conn) error { return sentry.Trace(ctx, traceSession(), sink) })
	}
	if err != nil {
		s.host.log.Warn("an adopted sandbox is no longer traced", "sandbox", s.id, "error", err)
	}
}

// dialTracer makes the Sentry's end of a connection, and greets as runsc does at a start.
func (s *Sandbox) dialTracer(ctx context.Context) (*net.UnixConn, error) {
	folder, err := os.Open(s.dir)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	conn, err := new(net.Dialer).DialContext(ctx, "unixpacket", link.SocketPath(folder, traceSocket))
	if err != nil {
		return nil, err
	}
	deadline, _ := ctx.Deadline()
	_ = conn.SetDeadline(deadline) // it fails only as the write will
	greeting := traceGreeting()
	if _, err = conn.Write(greeting); err == nil {
		_, err = conn.Read(greeting)
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn.(*net.UnixConn), nil
}

func traceGreeting() []byte {
	greeting, _ := proto.Marshal(&points.Handshake{Version: traceVersion}) // a number always encodes
	return greeting
}

func (t *tracer) receive(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(t.ctx, func() { _ = conn.Close() })()
	buffer := make([]byte, traceMessageBytes)
	if _, err := conn.Read(buffer); err != nil {
		return
	}
	if _, err := conn.Write(traceGreeting()); err != nil {
		return
	}
	reads := rate.NewLimiter(traceBytesPerSecond, traceBytesPerSecond)
	allowed := rate.NewLimiter(traceEventsPerSecond, traceBurst)
	var lost, droppedBySink uint32
	reporting := false
	for {
		n, err := conn.Read(buffer)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			if t.offer(TraceEvent{Action: "dropped", Detail: fmt.Sprintf("up to %d events", lost)}) {
				lost = 0
			}
			reporting = false
			_ = conn.SetReadDeadline(time.Time{})
		case err != nil || reads.WaitN(t.ctx, max(n, traceMessageCost)) != nil:
			return
		case n >= traceHeaderBytes:
			dropped := binary.LittleEndian.Uint32(buffer[4:])
			lost, droppedBySink = lost+dropped-droppedBySink, dropped
			if event, ok := decodeTrace(buffer[:n]); ok && (!allowed.Allow() || !t.offer(event)) {
				lost++
			}
		}
		if lost > 0 && !reporting {
			reporting = true
			_ = conn.SetReadDeadline(time.Now().Add(time.Second))
		}
	}
}

func (t *tracer) offer(event TraceEvent) bool {
	select {
	case t.events <- event:
		return true
	default:
		return false
	}
}

func (t *tracer) close() {
	if t != nil {
		t.cancel()
		_ = t.listener.Close()
	}
}
