package link

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"testing"
)

// A choppyConn is a stream that gives back what was written, in pieces of any size.
type choppyConn struct {
	net.Conn
	bytes.Buffer
	random *rand.Rand
}

func (c *choppyConn) Write(p []byte) (int, error) { return c.Buffer.Write(p) }

func (c *choppyConn) Read(p []byte) (int, error) {
	if c.Len() == 0 {
		return c.Conn.Read(p)
	}
	return c.Buffer.Read(p[:min(len(p), 1+c.random.IntN(1<<c.random.IntN(20)))])
}

func TestATunnelKeepsItsBytesWhereverItsStreamIsCut(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	random := rand.New(source)
	for round := range 100 {
		near, far := net.Pipe()
		_ = far.Close()
		stream, isClean := &choppyConn{Conn: near, random: random}, round%2 == 0
		var sent, got bytes.Buffer
		for range random.IntN(20) {
			part := make([]byte, random.IntN(1<<random.IntN(20)))
			_, _ = source.Read(part)
			_, _ = io.MultiWriter(&sent, NewTunnel(stream)).Write(part)
		}
		if isClean {
			_ = NewTunnel(stream).CloseWrite()
		}
		count, err := pour(&got, NewTunnel(stream))
		if !bytes.Equal(got.Bytes(), sent.Bytes()) || count != int64(sent.Len()) || isClean != (err == nil) || (!isClean && !errors.Is(err, io.ErrUnexpectedEOF)) {
			t.Fatalf("round %d: got %d of %d bytes, and %v", round, got.Len(), sent.Len(), err)
		}
	}
}
