package link

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync"

	"github.com/hashicorp/yamux"
)

const (
	maxChunkBytes = 32 << 10
	// Each write to a stream wakes a thread in the sandbox, which is dear, so a busy connection moves burstBytes at a time.
	burstBytes = 256 << 10
	quietBytes = 8 << 10
)

// A burst has room for the lengths of its chunks.
type burst [burstBytes + 2*burstBytes/maxChunkBytes]byte

var freeBursts = sync.Pool{New: func() any { return new(burst) }}

// A Tunnel carries a TCP connection on a stream, as chunks behind a uint16
// length. An empty chunk ends one direction, so a broken link never passes for
// the end of the data, and a half-closed connection can last.
type Tunnel struct {
	net.Conn

	head   []byte // what has come of the next length
	unread int    // of the current chunk
	ended  bool

	writing sync.Mutex
}

// NewTunnel takes over a stream after its Answer or Response.
func NewTunnel(stream net.Conn) *Tunnel { return &Tunnel{Conn: stream} }

func (t *Tunnel) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil && len(p) > 0 {
		if t.ended {
			return 0, io.EOF
		}
		n, err = t.Conn.Read(p)
		if n = t.unframe(p[:n]); t.ended {
			go t.stopWritesWithPeer()
			err = nil
		}
	}
	return n, tunnelError(err)
}

// unframe moves the data among some of the stream's bytes to their start, and counts it.
func (t *Tunnel) unframe(raw []byte) (n int) {
	for rest := raw; len(rest) > 0 && !t.ended; {
		if t.unread > 0 {
			moved := copy(raw[n:], rest[:min(t.unread, len(rest))])
			n, rest, t.unread = n+moved, rest[moved:], t.unread-moved
		} else if t.head, rest = append(t.head, rest[0]), rest[1:]; len(t.head) == 2 {
			t.head, t.unread = t.head[:0], int(binary.BigEndian.Uint16(t.head))
			t.ended = t.unread == 0
		}
	}
	return n
}

// stopWritesWithPeer frees a writer that waits for a peer who has left.
func (t *Tunnel) stopWritesWithPeer() {
	if _, err := t.Conn.Read(make([]byte, 1)); !errors.Is(tunnelError(err), os.ErrDeadlineExceeded) {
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

func (t *Tunnel) Write(p []byte) (n int, err error) {
	var room []byte
	if len(p) > maxChunkBytes {
		large := freeBursts.Get().(*burst)
		defer freeBursts.Put(large)
		room = large[:0]
	} else {
		room = make([]byte, 0, 2+len(p))
	}
	for part := range slices.Chunk(p, burstBytes) {
		framed := room
		for chunk := range slices.Chunk(part, maxChunkBytes) {
			framed = append(binary.BigEndian.AppendUint16(framed, uint16(len(chunk))), chunk...)
		}
		if err := t.send(framed); err != nil {
			return n, err
		}
		n += len(part)
	}
	return n, nil
}

// ReadFrom has io.Copy write in bursts.
func (t *Tunnel) ReadFrom(from io.Reader) (int64, error) { return pour(t, from) }

func (t *Tunnel) send(framed []byte) error {
	t.writing.Lock()
	defer t.writing.Unlock()
	_, err := t.Conn.Write(framed)
	return err
}

// CloseWrite tells the peer that all data has been sent.
func (t *Tunnel) CloseWrite() error { return t.send([]byte{0, 0}) }

// Close ends both directions. Unless CloseWrite came first, the peer sees a break.
func (t *Tunnel) Close() error {
	Abort(t.Conn)
	return nil
}

// pour is io.Copy that holds a large buffer only while reads are large.
func pour(to io.Writer, from io.Reader) (total int64, err error) {
	small, large := make([]byte, quietBytes), (*burst)(nil)
	for buffer := small; err == nil; {
		n, readErr := from.Read(buffer)
		if n > 0 {
			_, err = to.Write(buffer[:n])
		}
		if total += int64(n); err == nil {
			err = readErr
		}
		switch isBusy := err == nil && n >= quietBytes/2; {
		case isBusy && large == nil:
			large = freeBursts.Get().(*burst)
			buffer = large[:burstBytes]
		case !isBusy && large != nil:
			freeBursts.Put(large)
			large, buffer = nil, small
		}
		if err == io.EOF && readErr == io.EOF { //nolint:errorlint // as in io.Copy, a wrapped one is a failure
			return total, nil
		}
	}
	return total, err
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
	carry := func(to, from Duplex) {
		_, err := pour(to, from)
		if err == nil {
			_ = to.CloseWrite() // a peer that has left already needs no telling
		}
		results <- err
	}
	go carry(a, b)
	go carry(b, a)
	if err := <-results; err != nil {
		cut()
		return errors.Join(err, <-results)
	}
	return <-results
}
