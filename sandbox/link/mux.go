package link

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/hashicorp/yamux"
)

const (
	muxHeaderSize = 12
	muxTypeData   = 0
	muxTypePing   = 2
)

// Multiplex puts streams on a connection, as the host or as the guest.
func Multiplex(conn net.Conn, isHost bool) (*yamux.Session, error) {
	config := yamux.DefaultConfig()
	config.AcceptBacklog = 64
	config.EnableKeepAlive = false // pings would wake every idle sandbox
	config.MaxStreamWindowSize = 1 << 20
	config.ConnectionWriteTimeout = time.Minute
	config.StreamCloseTimeout = time.Minute
	config.LogOutput = io.Discard
	wrapped := newMuxConn(conn)
	if isHost {
		return yamux.Server(wrapped, config)
	}
	return yamux.Client(wrapped, config)
}

// muxConn mends two habits of yamux. It writes a header and its body apart,
// which doubles the system calls, and it starts a goroutine for each ping, which
// a hostile peer could use to exhaust memory.
type muxConn struct {
	net.Conn

	reader *bufio.Reader
	unread int64 // bytes left of the frame being read

	header []byte // written, and waiting for its body
}

func newMuxConn(conn net.Conn) *muxConn {
	return &muxConn{Conn: conn, reader: bufio.NewReaderSize(conn, 32<<10)}
}

func (c *muxConn) Read(p []byte) (int, error) {
	if c.unread == 0 {
		header, err := c.reader.Peek(muxHeaderSize)
		if err != nil {
			return 0, err
		}
		c.unread = muxHeaderSize
		switch header[1] {
		case muxTypePing:
			return 0, fmt.Errorf("%w: a ping", ErrProtocol)
		case muxTypeData:
			c.unread += int64(binary.BigEndian.Uint32(header[8:]))
		}
	}
	n, err := c.reader.Read(p[:min(int64(len(p)), c.unread)])
	c.unread -= int64(n)
	return n, err
}

func (c *muxConn) Write(p []byte) (int, error) {
	if len(c.header) > 0 {
		both := net.Buffers{c.header, p}
		_, err := both.WriteTo(c.Conn)
		c.header = c.header[:0]
		return len(p), err
	}
	if len(p) == muxHeaderSize && p[1] == muxTypeData && binary.BigEndian.Uint32(p[8:]) > 0 {
		c.header = append(c.header, p...)
		return len(p), nil
	}
	return c.Conn.Write(p)
}
