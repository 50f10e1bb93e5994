package link

import (
	"context"
	"net"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/cellblock/cellblock/internal/wait"
)

const (
	firstDialPause = time.Millisecond
	lastDialPause  = 250 * time.Millisecond
)

// Dial is the guest's end of the link. Until ctx ends, it dials again as soon as its connection
// breaks. Streams go on if the same Listener answers. Otherwise they are reset, and serve is
// started with a new session.
func Dial(ctx context.Context, dial func() (net.Conn, error), serve func(*yamux.Session)) {
	c := caller{serve: serve}
	defer c.hangUp()
	for pause := firstDialPause; ctx.Err() == nil; {
		conn, err := dial()
		if err != nil {
			c.hangUp() // the listener is gone, and no other can resume its line
		} else if err = c.use(ctx, conn); err == nil {
			pause = firstDialPause
			continue
		}
		wait.Sleep(ctx, pause)
		pause = min(2*pause, lastDialPause)
	}
}

type caller struct {
	serve   func(*yamux.Session)
	line    *line // nil if there is none to resume
	session *yamux.Session
}

// use returns when conn has broken, and fails if that was before it carried the line.
func (c *caller) use(ctx context.Context, conn net.Conn) error {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	var ours hello
	if c.line != nil && !c.session.IsClosed() {
		ours = hello{c.line.token, c.line.detach()}
	}
	theirs, err := greetHost(conn, ours)
	if err != nil {
		return err
	}
	if c.line == nil || theirs.token != ours.token {
		c.hangUp()
		c.line = newLine(theirs.token)
		c.session = multiplex(c.line, yamux.Client)
		go c.serve(c.session)
	}
	if err := c.line.takeAck(theirs.received); err != nil {
		c.hangUp()
		return err
	}
	<-c.line.attach(conn)
	return nil
}

func (c *caller) hangUp() {
	if c.line != nil {
		_ = c.session.Close()
		c.line, c.session = nil, nil
	}
}
