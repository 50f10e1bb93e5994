package jupyter

import (
	"bufio"
	"net"
	"net/http"
	"sync"
)

const batchBytes = 64 << 10

// A batchingConn gathers a burst of small frames into one write.
type batchingConn struct {
	net.Conn

	mu      sync.Mutex // held during a write
	isHeld  bool
	waiting []byte
}

func (c *batchingConn) hold() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isHeld = true
}

func (c *batchingConn) release() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isHeld = false
	return c.flushLocked()
}

func (c *batchingConn) isIdle() bool {
	isFree := c.mu.TryLock()
	if isFree {
		c.mu.Unlock()
	}
	return isFree
}

func (c *batchingConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isHeld && len(c.waiting)+len(p) <= batchBytes {
		c.waiting = append(c.waiting, p...)
		return len(p), nil
	}
	if err := c.flushLocked(); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

func (c *batchingConn) flushLocked() error {
	if len(c.waiting) == 0 {
		return nil
	}
	_, err := c.Conn.Write(c.waiting)
	c.waiting = c.waiting[:0]
	return err
}

// A batchingWriter hands the upgrader a batchingConn.
type batchingWriter struct {
	http.ResponseWriter
	conn *batchingConn
}

func (w *batchingWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	w.conn = &batchingConn{Conn: conn}
	return w.conn, buffered, err
}
