package kernels

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/session"
)

// maxPortConnections is the most that one session's ports take at once.
const maxPortConnections = 256

// ErrPortClosed ends the visits to a port that is closed, or opened in another way.
var ErrPortClosed = Refuse(ErrNotFound, "the port has been closed or changed")

// visits are the traffic to a session's ports.
type visits struct {
	underWay    map[*Visit]bool
	connections atomic.Int32
	isStirred   atomic.Bool // since the last sample
	// life ends the connections to the present sandbox. It is nil until there is one.
	life context.Context
	cut  context.CancelFunc
}

// cutPortConnections is for a sandbox that will hear no more, so that no request is sent to it and lost.
func (k *Kernel) cutPortConnections() {
	if k.visits.life != nil {
		k.visits.cut()
		k.visits.life = nil
	}
}

func (k *Kernel) samplePorts() {
	if k.visits.isStirred.Swap(false) {
		k.noteTraffic()
	}
}

// noteTraffic counts traffic as use. A server on the kernel's own event loop has neither a thread nor
// a task while it waits, so an undo point may have passed for still that no longer is the present state.
func (k *Kernel) noteTraffic() {
	k.meter.Stir()
	k.touch()
	if point, found := k.record.Undo.Present(k.record.Timeline); (found && point.IsStill) || k.undoing.isChanged {
		k.noteChange()
	}
}

// A Visit is one request to a port, or one forwarded connection.
type Visit struct {
	k      *Kernel
	open   *session.OpenPort
	cancel context.CancelCauseFunc
	// Settle says that the server has answered. Until then the session stays awake, and from then on only if it is stirred.
	Settle func()
}

// Visit begins one, which End must end. Its context ends once the port is no longer open in the
// given way. A caller that needs no open port gives nil.
func (k *Kernel) Visit(ctx context.Context, open *session.OpenPort) (context.Context, *Visit, error) {
	v := &Visit{k: k, open: open}
	ctx, v.cancel = context.WithCancelCause(ctx)
	v.Settle = sync.OnceFunc(func() {
		_ = k.step(func() {
			k.meter.Holds--
			k.noteTraffic()
		})
	})
	err := k.step(func() {
		if k.visits.underWay == nil {
			k.visits.underWay = map[*Visit]bool{}
		}
		k.visits.underWay[v] = true
		k.meter.Holds++
		v.endIfStale()
	})
	if err != nil {
		v.cancel(err)
	}
	return ctx, v, err
}

// Stir is for each piece of traffic. It takes no lock.
func (v *Visit) Stir() { v.k.visits.isStirred.Store(true) }

// End can be repeated.
func (v *Visit) End() {
	v.Settle()
	v.cancel(nil)
	v.k.mu.Lock()
	defer v.k.mu.Unlock()
	delete(v.k.visits.underWay, v)
}

func (v *Visit) endIfStale() {
	if v.open == nil {
		return
	}
	if now, isOpen := v.k.openPorts().Find(v.open.Port); !isOpen || now != *v.open {
		v.cancel(ErrPortClosed)
	}
}

func (k *Kernel) endStaleVisits() {
	for v := range k.visits.underWay {
		v.endIfStale()
	}
}

// A PortConn is a connection to a server in a session. It lasts through checkpoints, and
// breaks when the session sleeps, moves or gets another sandbox.
type PortConn struct {
	*link.Tunnel
	life    context.Context
	release func()
}

// DialPort wakes the session, and connects to one of its ports, open or not. ctx bounds only
// the dialling. It gives link.ErrNoListener if there is no server.
func (k *Kernel) DialPort(ctx context.Context, port uint16) (conn *PortConn, err error) {
	count := &k.visits.connections
	defer func() {
		if err != nil {
			count.Add(-1)
		}
	}()
	if count.Add(1) > maxPortConnections {
		return nil, Refuse(ErrBusy, "the session is at its limit of %d connections to its ports", maxPortConnections)
	}
	var box machine.Machine
	if err := k.step(func() {
		if k.isRunning() {
			box = k.sandbox.machine
		}
	}); err != nil {
		return nil, err
	}
	if box == nil {
		var release func()
		if box, release, err = k.Sandbox(ctx); err != nil {
			return nil, err
		}
		defer release()
	}
	conn = &PortConn{}
	if err := k.step(func() {
		if k.visits.life == nil {
			k.visits.life, k.visits.cut = context.WithCancel(k.tasks.ctx)
		}
		conn.life = k.visits.life
	}); err != nil {
		return nil, err
	}
	if err := machine.WhileAlive(ctx, box, machine.AnswerTimeout, func(ctx context.Context) (err error) {
		conn.Tunnel, err = box.Link().Connect(ctx, port)
		return err
	}); err != nil {
		return nil, explainPortFailure(err)
	}
	closeTunnel := sync.OnceFunc(func() {
		_ = conn.Tunnel.Close() // it never fails
		count.Add(-1)
	})
	stop := context.AfterFunc(conn.life, closeTunnel)
	conn.release = func() { stop(); closeTunnel() }
	return conn, nil
}

func (c *PortConn) Write(p []byte) (int, error) {
	if c.life.Err() != nil { // the closing may be a moment behind
		return 0, net.ErrClosed
	}
	return c.Tunnel.Write(p)
}

// Close ends both directions.
func (c *PortConn) Close() error {
	c.release()
	return nil
}
