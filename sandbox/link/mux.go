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
	muxVersion    = 0
	muxTypeData   = 0
	muxTypeWindow = 1
	muxTypePing   = 2
	muxFlagOpen   = 1
	muxFlagEnd    = 4

	readBufferBytes = 32 << 10
)

// A transport carries a multiplexer's bytes. Its reads are buffered.
type transport interface {
	io.ReadCloser
	// write sends the parts in one system call.
	write(parts ...[]byte) error
}

// A bareSocket is the transport of a guest from before lines, whose streams end with it.
type bareSocket struct {
	*bufio.Reader
	conn net.Conn
}

func newBareSocket(conn net.Conn, incoming io.Reader) bareSocket {
	return bareSocket{bufio.NewReaderSize(incoming, readBufferBytes), conn}
}

func (b bareSocket) Close() error { return b.conn.Close() }

func (b bareSocket) write(parts ...[]byte) error {
	_, err := (*net.Buffers)(&parts).WriteTo(b.conn)
	return err
}

// multiplex puts streams on a transport. The host's side is yamux.Server, and the guest's yamux.Client.
func multiplex(t transport, side func(io.ReadWriteCloser, *yamux.Config) (*yamux.Session, error)) *yamux.Session {
	config := yamux.DefaultConfig()
	config.AcceptBacklog = 64
	config.EnableKeepAlive = false // pings would wake every idle sandbox
	config.MaxStreamWindowSize = 1 << 20
	config.ConnectionWriteTimeout = time.Minute
	config.StreamCloseTimeout = time.Minute
	config.StreamOpenTimeout = resumePatience // it ends every stream, and a checkpoint may come between
	config.LogOutput = io.Discard
	session, _ := side(newMuxConn(t), config) // only a bad configuration fails
	return session
}

// muxConn mends two habits of yamux. It writes a header and its body apart,
// which doubles the system calls, and it starts a goroutine for each ping, which
// a hostile peer could use to exhaust memory.
type muxConn struct {
	transport

	reader *bufio.Reader
	unread int64 // bytes left of the frame being read

	header []byte // written, and waiting for its body
}

func newMuxConn(t transport) *muxConn {
	return &muxConn{transport: t, reader: bufio.NewReaderSize(t, muxHeaderSize)}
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
		err := c.write(c.header, p)
		c.header = c.header[:0]
		return len(p), err
	}
	if len(p) == muxHeaderSize && p[1] == muxTypeData && binary.BigEndian.Uint32(p[8:]) > 0 {
		c.header = append(c.header, p...)
		return len(p), nil
	}
	return len(p), c.write(p)
}
