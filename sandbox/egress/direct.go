package egress

import (
	"context"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/cellblock/cellblock/internal/policy"
)

// DialContext makes a connection for the gateway itself, under the same rules, limits and events as a
// sandbox's. It adds no credential.
func (p *Proxy) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return nil, err
	}
	c := &connection{proxy: p, port: uint16(port), started: time.Now()}
	if c.host, err = policy.CanonicalHost(host); err != nil {
		return nil, err
	}
	c.ctx, c.cut = context.WithCancelCause(p.alive)
	var remote net.Conn
	if refusal := p.admit(c); refusal != nil {
		err = refusal
	} else {
		remote, err = c.dial(ctx)
	}
	if err != nil {
		refusal := c.report(err)
		c.cut(nil)
		c.finish()
		return nil, refusal
	}
	conn := &directConn{Conn: remote, connection: c}
	context.AfterFunc(c.ctx, func() { _ = conn.Close() })
	return conn, nil
}

type directConn struct {
	net.Conn
	connection *connection
	closed     sync.Once
}

func (d *directConn) Read(p []byte) (int, error) {
	n, err := d.Conn.Read(p)
	d.connection.received.Add(int64(n))
	return n, err
}

func (d *directConn) Write(p []byte) (int, error) {
	n, err := d.Conn.Write(p)
	d.connection.sent.Add(int64(n))
	return n, err
}

func (d *directConn) Close() (err error) {
	d.closed.Do(func() {
		err = d.Conn.Close()
		d.connection.cut(nil)
		d.connection.finish()
	})
	return err
}
