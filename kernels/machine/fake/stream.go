package fake

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"time"

	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/sandbox/link"
)

// A stream is one end of a stream of the link. Writing never waits. Everything on the link
// comes behind its length, and each such message passes the gate on its way to the reader.
type stream struct {
	net.Conn // for the methods that the link doesn't call

	process *Process
	machine string
	isGuest bool
	peer    *stream
	open    context.Context
	close   context.CancelFunc
	// cut ends both ends at once, and what is on its way is lost.
	cut context.CancelFunc

	arrived chan struct{}
	mu      sync.Mutex
	waiting []byte

	// The rest is the reader's own.
	passed   []byte
	messages int
	isLast   bool // the stream breaks after passed
}

func newStreams(ctx context.Context, p *Process, machine string) (host, guest *stream) {
	whole, cut := context.WithCancel(ctx)
	end := func(isGuest bool) *stream {
		s := &stream{process: p, machine: machine, isGuest: isGuest, cut: cut, arrived: make(chan struct{}, 1)}
		s.open, s.close = context.WithCancel(whole)
		return s
	}
	host, guest = end(false), end(true)
	host.peer, guest.peer = guest, host
	return host, guest
}

func (s *stream) SetDeadline(time.Time) error { return nil }

// Close lets the peer read what was written.
func (s *stream) Close() error {
	s.close()
	return nil
}

func (s *stream) Write(data []byte) (int, error) {
	if s.open.Err() != nil {
		return 0, io.ErrClosedPipe
	}
	s.peer.mu.Lock()
	defer s.peer.mu.Unlock()
	s.peer.waiting = append(s.peer.waiting, data...)
	wait.Wake(s.peer.arrived)
	return len(data), nil
}

func (s *stream) Read(into []byte) (int, error) {
	for len(s.passed) == 0 {
		if s.isLast {
			s.cut()
		}
		message, err := s.next()
		if err != nil {
			return 0, err
		}
		outcome := s.process.pass(s.open, s.describe(message))
		if s.isLast = outcome != Proceed; outcome != Fail {
			s.passed = message
		}
		if s.isLast && s.isGuest {
			s.peer.close() // so that no response gets through
		}
	}
	n := copy(into, s.passed)
	s.passed = s.passed[n:]
	return n, nil
}

func (s *stream) next() ([]byte, error) {
	for s.open.Err() == nil {
		isEnded := s.peer.open.Err() != nil
		if message := s.take(); message != nil {
			return message, nil
		} else if isEnded {
			return nil, io.EOF
		}
		select {
		case <-s.arrived:
		case <-s.peer.open.Done():
		case <-s.open.Done():
		}
	}
	return nil, io.ErrClosedPipe
}

// take relies on the link, which writes only whole messages.
func (s *stream) take() (message []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.waiting) > 0 {
		size := 4 + binary.BigEndian.Uint32(s.waiting)
		message, s.waiting = s.waiting[:size], s.waiting[size:]
	}
	return message
}

func (s *stream) describe(message []byte) Call {
	call := Call{Op: FromGuest, Subject: s.machine}
	if s.isGuest {
		call.Op = ToGuest
	}
	if s.messages++; s.messages == 1 {
		if s.isGuest {
			call.Op = Op("link " + wire.Text(message[4:], "op"))
		}
		return call
	}
	switch frame, _ := link.ReadFrame(bytes.NewReader(message)); { // the reader meets any error
	case frame.Kind == link.KindExit:
		call.Detail = "exit"
	case len(frame.Parts) >= 5:
		if call.Detail = wire.Text(frame.Parts[1], "msg_type"); call.Detail == "cellblock_request" {
			call.Detail = wire.Text(frame.Parts[4], "op")
		}
	}
	return call
}
