package egress

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/cellblock/cellblock/sandbox/link"
)

// A connection is one stream from the guest.
type connection struct {
	proxy   *Proxy
	host    string
	port    uint16
	started time.Time
	ctx     context.Context
	cut     context.CancelCauseFunc
	// These are the link.Target's.
	likelyPort uint16
	isApart    bool

	sent, received atomic.Int64
	trouble        atomic.Pointer[Refusal] // the latest
	address        netip.Addr              // guarded by proxy.mu
}

func (c *connection) String() string {
	if c.port == 0 {
		return c.host
	}
	return net.JoinHostPort(c.host, strconv.Itoa(int(c.port)))
}

func (c *connection) refusal(verdict Verdict, format string, args ...any) *Refusal {
	return &Refusal{Host: c.host, Port: c.port, Verdict: verdict, Message: fmt.Sprintf(format, args...)}
}

// report passes a failure on to the user.
func (c *connection) report(err error) *Refusal {
	var refusal *Refusal
	if !errors.As(err, &refusal) && !errors.As(context.Cause(c.lifetime()), &refusal) {
		refusal = c.refusal(Failed, "%s could not be reached: %.300s", c, err)
	}
	_ = c.proxy.refusing.Wait(c.proxy.alive)
	if c.trouble.Swap(refusal) != refusal && !c.isApart && c.proxy.config.OnRefusal != nil {
		c.proxy.config.OnRefusal(*refusal)
	}
	return refusal
}

func (c *connection) lifetime() context.Context {
	if c.ctx == nil {
		return c.proxy.alive
	}
	return c.ctx
}

func (c *connection) refuse(stream net.Conn, err error) {
	refusal := c.report(err)
	c.finish()
	_ = link.WriteJSON(stream, link.Answer{Error: refusal.Message})
}

func (c *connection) finish() {
	p := c.proxy
	p.mu.Lock()
	delete(p.open, c)
	event := Event{
		Host: c.host, Port: c.port, Address: c.address, Verdict: Allowed,
		Sent: c.sent.Load(), Received: c.received.Load(), Duration: time.Since(c.started),
	}
	p.carried += event.Sent + event.Received
	p.mu.Unlock()
	if refusal := c.trouble.Load(); refusal != nil {
		event.Verdict, event.Reason = refusal.Verdict, refusal.Message
	} else if p.config.Replay != nil {
		event.Verdict = Replayed
	}
	if p.config.OnEvent != nil {
		p.config.OnEvent(event)
	}
}

func (c *connection) serve(stream net.Conn) {
	p := c.proxy
	c.ctx, c.cut = context.WithCancelCause(p.alive)
	defer c.cut(nil)
	if refusal := p.admit(c); refusal != nil {
		c.refuse(stream, refusal)
		return
	}
	var remote net.Conn
	if !c.getsHeaders() && p.config.Record == nil && p.config.Replay == nil {
		var err error
		if remote, err = c.dial(c.ctx); err != nil {
			c.refuse(stream, err)
			return
		}
		defer remote.Close()
	}
	defer c.finish()
	defer context.AfterFunc(c.ctx, func() { link.Abort(stream) })()
	if link.WriteJSON(stream, link.Answer{}) != nil {
		return
	}
	client := &sandboxConn{Tunnel: link.NewTunnel(stream), connection: c}
	client.reader = bufio.NewReader(client.Tunnel)
	if remote != nil {
		c.relay(client, remote)
	} else {
		c.inspect(client)
	}
	if refusal, wasCut := errors.AsType[*Refusal](context.Cause(c.ctx)); wasCut {
		_ = c.report(refusal)
	}
}

func (c *connection) relay(client *sandboxConn, remote net.Conn) {
	defer context.AfterFunc(c.ctx, func() { _ = remote.Close() })()
	_ = link.Splice(client, remoteConn{remote}, func() { c.cut(nil) })
}

// A sandboxConn is the sandbox's side of a connection. It counts, and can look ahead.
type sandboxConn struct {
	*link.Tunnel
	connection *connection
	reader     *bufio.Reader
}

func (s *sandboxConn) Read(p []byte) (int, error) {
	n, err := s.reader.Read(p)
	s.connection.sent.Add(int64(n))
	return n, err
}

func (s *sandboxConn) Write(p []byte) (int, error) {
	n, err := s.Tunnel.Write(p)
	s.connection.received.Add(int64(n))
	return n, err
}

type remoteConn struct{ net.Conn }

// Write delays its failure, so that the answer of a server that hung up early
// can be relayed before the connection is cut.
func (r remoteConn) Write(p []byte) (int, error) {
	n, err := r.Conn.Write(p)
	if err != nil && !errors.Is(err, net.ErrClosed) {
		time.Sleep(lastWordsWait)
	}
	return n, err
}

const lastWordsWait = 200 * time.Millisecond

func (r remoteConn) CloseWrite() error {
	if half, ok := r.Conn.(link.Duplex); ok {
		return half.CloseWrite()
	}
	return r.Close()
}
