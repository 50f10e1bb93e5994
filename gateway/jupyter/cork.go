package jupyter

import (
	"bufio"
	"net"
	"net/http"
	"sync"
)

const corkBytes = 64 << 10

// A corkedConn gathers a burst of small frames into one write.
type corkedConn struct {
	net.Conn

	mu      sync.Mutex // held during a write
	isHeld  bool
	waiting []byte
}

func (c *corkedConn) hold() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isHeld = true
}

func (c *corkedConn) release() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isHeld = false
	return c.flushLocked()
}

func (c *corkedConn) isIdle() bool {
	isFree := c.mu.TryLock()
	if isFree {
		c.mu.Unlock()
	}
	return isFree
}

func (c *corkedConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isHeld && len(c.waiting)+len(p) <= corkBytes {
		c.waiting = append(c.waiting, p...)
		return len(p), nil
	}
	if err := c.flushLocked(); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

func (c *corkedConn) flushLocked() error {
	if len(c.waiting) == 0 {
		return nil
	}
	_, err := c.Conn.Write(c.waiting)
	c.waiting = c.waiting[:0]
	return err
}

// A corkingWriter hands the upgrader a corkedConn.
type corkingWriter struct {
	http.ResponseWriter
	conn *corkedConn
}

func (w *corkingWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	w.conn = &corkedConn{Conn: conn}
	return w.conn, buffered, err
}
