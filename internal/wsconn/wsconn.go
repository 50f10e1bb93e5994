// Package wsconn carries a TCP connection on a WebSocket. Binary messages are its bytes, and
// the text "end" ends one direction, so a broken socket never passes for the end of the data.
// The client imports it, so it imports nothing of ours.
package wsconn

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/gorilla/websocket"
)

// A Conn serves one reader and one writer at a time.
type Conn struct {
	socket   *websocket.Conn
	message  io.Reader // what is left of the one being read
	hasEnded bool

	closeWrite sync.Once
	written    chan struct{} // closed by CloseWrite
}

// New takes over a socket.
func New(socket *websocket.Conn) *Conn { return &Conn{socket: socket, written: make(chan struct{})} }

func (c *Conn) Read(p []byte) (int, error) {
	for !c.hasEnded {
		if c.message == nil {
			kind, message, err := c.socket.NextReader()
			if err != nil {
				return 0, fmt.Errorf("the connection broke: %w", err)
			}
			if c.message, c.hasEnded = message, kind == websocket.TextMessage; c.hasEnded {
				go c.closeWithPeer()
			}
			continue
		}
		n, err := c.message.Read(p)
		if errors.Is(err, io.EOF) {
			c.message, err = nil, nil
		}
		if n > 0 || err != nil || len(p) == 0 {
			return n, err
		}
	}
	return 0, io.EOF
}

// closeWithPeer frees a writer that waits for a peer who has left.
func (c *Conn) closeWithPeer() {
	_, _, _ = c.socket.NextReader() // nothing may follow the end
	_ = c.socket.Close()
}

func (c *Conn) Write(p []byte) (int, error) {
	if err := c.socket.WriteMessage(websocket.BinaryMessage, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// CloseWrite tells the peer that all data has been sent.
func (c *Conn) CloseWrite() error {
	c.closeWrite.Do(func() { close(c.written) })
	return c.socket.WriteMessage(websocket.TextMessage, []byte("end"))
}

// Close ends both directions. Unless CloseWrite came first, the peer sees a break.
func (c *Conn) Close() error { return c.socket.Close() }

// KeepAlive keeps proxies from closing a quiet socket, until stop or CloseWrite. It sends pongs, which
// get no answer: anything that reaches an end which has closed would reset the data still on its way.
func (c *Conn) KeepAlive(every time.Duration, stop <-chan struct{}) {
	for ticks := time.Tick(every); ; {
		select {
		case <-ticks:
			_ = c.socket.WriteControl(websocket.PongMessage, nil, time.Time{}) // the reader meets any failure
		case <-c.written:
			return
		case <-stop:
			return
		}
	}
}
