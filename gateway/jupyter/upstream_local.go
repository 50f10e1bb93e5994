package jupyter

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels"
)

// A localUpstream leads to a session on this node.
type localUpstream struct{ client *kernels.Client }

func (l localUpstream) close() { l.client.Detach() }

func (l localUpstream) serve(ctx context.Context, c *channel) error {
	var why error
	written := make(chan struct{})
	go func() {
		defer close(written)
		why = l.write(ctx, c)
	}()
	for f, ok := c.next(l.client.Done()); ok; f, ok = c.next(l.client.Done()) {
		if l.send(c.peer, f) != nil {
			c.unsent = slices.Insert(c.unsent, 0, f)
			break
		}
		f.Release()
	}
	// A client that never reads must not hold the writer for ever.
	grace := closeGrace
	if l.client.HasMoved() {
		grace = web.PauseWait
	}
	select {
	case <-written:
		return why
	case <-time.After(grace):
	case <-ctx.Done():
	}
	_ = c.socket.Close()
	<-written
	return nil
}

func (l localUpstream) send(from *peer, f web.Message) error {
	if r, isRefused := readRefused(f.Data); isRefused {
		return l.client.Reject(wire.Identify(r.start), r.name, r.text)
	}
	m, err := from.decode(f.Data)
	if err != nil {
		return l.client.Reject(m, "InvalidMessage", err.Error())
	}
	return l.client.Send(m)
}

func (l localUpstream) write(ctx context.Context, c *channel) error {
	write := func(kind int, pieces [][]byte) error { return c.write(ctx, kind, pieces) }
	for {
		m, more, err := l.client.Next(ctx)
		if errors.Is(err, context.Canceled) {
			return nil
		} else if err != nil {
			_ = c.batch.release() // a failure shows at the next write
			return err
		}
		c.batch.hold()
		if err = c.peer.encode(m, write); err == nil && !more {
			err = c.batch.release()
		}
		if err != nil {
			_ = c.socket.Close()
			return nil
		}
	}
}
