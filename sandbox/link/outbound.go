package link

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
)

// OpTrust sets the certificate authority that the sandbox trusts besides its
// image's. After the Response the host sends the PEM as a JSON string, and the
// guest answers with a second Response.
const OpTrust Op = "trust"

// Where the guest writes what Trust gives it.
const (
	// AuthorityPath holds the authority alone.
	AuthorityPath = "/etc/cellblock/ca.pem"
	// BundlePath holds the image's authorities too.
	BundlePath = "/etc/cellblock/ca-bundle.pem"
)

// MaxTunnels is the most connections that one sandbox can have open.
const MaxTunnels = 256

const (
	maxOutboundStreams = MaxTunnels + 64 // the rest are look-ups
	maxLiveStreams     = 2 * MaxTunnels
	maxTargetBytes     = 2 << 10
	targetPatience     = 30 * time.Second
	maxChunkBytes      = 32 << 10
)

// A Target opens every stream that the guest starts. Without a port it asks
// whether the name is allowed; with one it asks for a connection.
type Target struct {
	Host string `json:"host"`
	Port uint16 `json:"port,omitempty"`
	// LikelyPort is what the asker's command line names with the host of a look-up.
	LikelyPort uint16 `json:"likely_port,omitempty"`
	// IsApart says that the asker is no cell, and that the guest passes a refusal on to it.
	IsApart  bool     `json:"apart,omitempty"`
	Question Question `json:"question,omitempty"`
}

// An Answer is the host's reply to a Target. A Tunnel follows one that grants a connection.
type Answer struct {
	Error string `json:"error,omitempty"`
	// Ports are those on which the guest should listen for a name.
	Ports []uint16 `json:"ports,omitempty"`
	// IsEarly marks the Error of a Question that is worth asking again.
	IsEarly bool `json:"early,omitempty"`
	Apt     *Apt `json:"apt,omitempty"`
}

// An OutboundHandler answers a Target with WriteJSON. The stream ends when it returns.
type OutboundHandler func(stream net.Conn, target Target)

// HandleOutbound says who serves the guest's streams from now on. Until it is
// called, and with nil, all are refused.
func (l *Listener) HandleOutbound(handler OutboundHandler) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outbound = handler
}

func (l *Listener) acceptOutbound(session *yamux.Session) {
	for {
		// A stream keeps its buffer until the guest closes it too, or a minute passes.
		for session.NumStreams() >= maxLiveStreams && !session.IsClosed() {
			time.Sleep(10 * retryPause)
		}
		select {
		case l.outboundSlots <- struct{}{}:
		case <-session.CloseChan():
			return
		}
		stream, err := session.Accept()
		if err != nil {
			<-l.outboundSlots
			return
		}
		go func() {
			defer func() { <-l.outboundSlots }()
			defer Abort(stream)
			l.serveOutbound(stream)
		}()
	}
}

func (l *Listener) serveOutbound(stream net.Conn) {
	_ = stream.SetReadDeadline(time.Now().Add(targetPatience))
	var target Target
	if body, err := readSized(stream, maxTargetBytes); err != nil || json.Unmarshal(body, &target) != nil {
		return
	}
	_ = stream.SetReadDeadline(time.Time{})
	if target.Question != "" {
		l.answer(stream, target.Question)
		return
	}
	l.mu.Lock()
	handler := l.outbound
	l.mu.Unlock()
	if handler == nil {
		_ = WriteJSON(stream, Answer{Error: "this session has no network"})
		return
	}
	handler(stream, target)
}

// Trust makes the sandbox trust a certificate authority, in place of any given
// before. An empty one withdraws the trust.
func (l *Listener) Trust(ctx context.Context, authorityPEM []byte) error {
	for {
		stream, response, err := l.Open(ctx, Request{Op: OpTrust})
		if err != nil {
			return err
		}
		stop := context.AfterFunc(ctx, func() { Abort(stream) })
		if err = WriteJSON(stream, string(authorityPEM)); err == nil {
			err = ReadJSON(stream, &response)
		}
		stop()
		Abort(stream)
		switch {
		case err == nil && response.Error != "":
			return fmt.Errorf("install the certificate authority: %s", response.Error)
		case err == nil || errors.Is(err, ErrProtocol):
			return err
		case ctx.Err() != nil:
			return context.Cause(ctx)
		}
		time.Sleep(retryPause)
	}
}

// A Tunnel carries a TCP connection on a stream, as chunks behind a uint16
// length. An empty chunk ends one direction, so a broken link never passes for
// the end of the data, and a half-closed connection can last.
type Tunnel struct {
	net.Conn

	reader *bufio.Reader
	unread int // of the current chunk
	ended  bool

	writing sync.Mutex
}

// NewTunnel takes over a stream after its Answer.
func NewTunnel(stream net.Conn) *Tunnel {
	return &Tunnel{Conn: stream, reader: bufio.NewReader(stream)}
}

func (t *Tunnel) Read(p []byte) (int, error) {
	if t.unread == 0 && !t.ended {
		head, err := t.reader.Peek(2)
		if err != nil {
			return 0, tunnelError(err)
		}
		t.unread = int(binary.BigEndian.Uint16(head))
		_, _ = t.reader.Discard(2)
		if t.ended = t.unread == 0; t.ended {
			go t.stopWritesWithPeer()
		}
	}
	if t.ended {
		return 0, io.EOF
	}
	n, err := t.reader.Read(p[:min(len(p), t.unread)])
	t.unread -= n
	return n, tunnelError(err)
}

// stopWritesWithPeer frees a writer that waits for a peer who has left.
func (t *Tunnel) stopWritesWithPeer() {
	if _, err := t.reader.ReadByte(); !errors.Is(tunnelError(err), os.ErrDeadlineExceeded) {
		Abort(t.Conn)
	}
}

func tunnelError(err error) error {
	switch {
	case errors.Is(err, io.EOF):
		return io.ErrUnexpectedEOF
	case errors.Is(err, yamux.ErrTimeout):
		return os.ErrDeadlineExceeded // TLS gives up for good on yamux's own
	}
	return err
}

func (t *Tunnel) Write(p []byte) (int, error) {
	for written := 0; written < len(p); written += maxChunkBytes {
		if err := t.writeChunk(p[written:min(len(p), written+maxChunkBytes)]); err != nil {
			return written, err
		}
	}
	return len(p), nil
}

func (t *Tunnel) writeChunk(p []byte) error {
	t.writing.Lock()
	defer t.writing.Unlock()
	_, err := t.Conn.Write(append(binary.BigEndian.AppendUint16(make([]byte, 0, 2+len(p)), uint16(len(p))), p...))
	return err
}

// CloseWrite tells the peer that all data has been sent.
func (t *Tunnel) CloseWrite() error { return t.writeChunk(nil) }

// Close ends both directions. Unless CloseWrite came first, the peer sees a break.
func (t *Tunnel) Close() error {
	Abort(t.Conn)
	return nil
}

// A Duplex is a connection whose directions end apart.
type Duplex interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// Splice copies both ways until both have ended. If either fails, it calls cut,
// which must make the other stop, and returns the failure.
func Splice(a, b Duplex, cut func()) error {
	results := make(chan error, 2)
	pour := func(to, from Duplex) {
		_, err := io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from})
		if err == nil {
			_ = to.CloseWrite() // a peer that has left already needs no telling
		}
		results <- err
	}
	go pour(a, b)
	go pour(b, a)
	if err := <-results; err != nil {
		cut()
		return errors.Join(err, <-results)
	}
	return <-results
}
