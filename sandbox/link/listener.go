package link

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/cellblock/cellblock/internal/wait"
)

// ErrClosed means that the sandbox's link has been shut.
var ErrClosed = errors.New("the sandbox is gone")

// ErrUnknownOp is the answer of a guest that is older than an operation. Its text is part of the protocol.
var ErrUnknownOp = errors.New("this session began under an older Cellblock, which lacks")

// retryPause keeps a guest that dials or fails in a loop from costing a core.
const retryPause = 2 * time.Millisecond

// A Listener is the host's end of one sandbox's link. The guest dials again
// whenever the connection breaks, and the newest connection wins.
type Listener struct {
	socket *net.UnixListener
	closed chan struct{} // closed once accepting has ended
	// newStream waits for the guest, and fails only when there is no hope of it.
	newStream func(context.Context) (net.Conn, error)

	outboundSlots chan struct{} // one for each stream of the guest's being served
	resumes       atomic.Bool

	mu       sync.Mutex
	outbound OutboundHandler
	current  *yamux.Session
	changed  chan struct{} // closed and replaced when current is
}

// SocketPath names a socket in an open folder, whose own path may be longer than
// the 107 bytes that a socket's can hold.
func SocketPath(folder *os.File, name string) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), name)
}

// Listen makes the socket in dir, replacing an old one.
func Listen(dir string) (*Listener, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, fmt.Errorf("open the link's folder: %w", err)
	}
	defer folder.Close()
	if err := os.Remove(filepath.Join(dir, SocketName)); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("remove the old link: %w", err)
	}
	socket, err := net.ListenUnix("unix", &net.UnixAddr{Name: SocketPath(folder, SocketName)})
	if err != nil {
		return nil, fmt.Errorf("listen in %s: %w", dir, err)
	}
	socket.SetUnlinkOnClose(false)
	l := &Listener{socket: socket, closed: make(chan struct{}), changed: make(chan struct{})}
	l.outboundSlots = make(chan struct{}, maxOutboundStreams)
	l.newStream = l.multiplexedStream
	go l.accept()
	return l, nil
}

// Over makes a link whose streams come from newStream, and not from a socket. Its
// owner ends those, so it is never closed. It has no outbound connections.
func Over(newStream func(context.Context) (net.Conn, error)) *Listener {
	return &Listener{newStream: newStream}
}

// Close ends the link and all its streams. It can be called again.
func (l *Listener) Close() error {
	_ = l.socket.Close()
	<-l.closed
	return nil
}

// Resumes reports whether the guest that is connected, or last was, keeps its streams across a checkpoint.
func (l *Listener) Resumes() bool { return l.resumes.Load() }

func (l *Listener) accept() {
	defer close(l.closed)
	defer l.replace(nil)
	for {
		conn, err := l.socket.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil {
			if session, err := Multiplex(conn, true); err == nil {
				l.replace(session)
				go l.acceptOutbound(session)
			}
		}
		time.Sleep(retryPause)
	}
}

func (l *Listener) replace(session *yamux.Session) {
	l.mu.Lock()
	old := l.current
	l.current = session
	close(l.changed)
	l.changed = make(chan struct{})
	l.mu.Unlock()
	if old != nil {
		_ = old.Close()
	}
}

func (l *Listener) multiplexedStream(ctx context.Context) (net.Conn, error) {
	for {
		l.mu.Lock()
		session, changed := l.current, l.changed
		l.mu.Unlock()
		if session != nil && !session.IsClosed() {
			if stream, err := session.Open(); err == nil {
				return stream, nil
			}
			if !wait.Sleep(ctx, retryPause) {
				return nil, context.Cause(ctx)
			}
			continue
		}
		select {
		case <-changed:
		case <-l.closed:
			return nil, ErrClosed
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// Open starts a stream and returns the guest's response. It waits for the guest
// to connect, and tries again if the connection breaks first, so the guest may
// see a request twice. ctx bounds only the opening. End the stream with Abort.
func (l *Listener) Open(ctx context.Context, request Request) (net.Conn, Response, error) {
	for {
		stream, err := l.newStream(ctx)
		if err != nil {
			return nil, Response{}, err
		}
		response, err := exchange(ctx, stream, request)
		switch {
		case err == nil && response.Error != "":
			Abort(stream)
			if op, isUnknown := strings.CutPrefix(response.Error, ErrUnknownOp.Error()); isUnknown {
				return nil, response, fmt.Errorf("%w%s", ErrUnknownOp, op)
			}
			return nil, response, errors.New(response.Error)
		case err == nil:
			return stream, response, nil
		case ctx.Err() != nil:
			return nil, Response{}, context.Cause(ctx)
		case errors.Is(err, ErrProtocol):
			return nil, Response{}, err
		}
		time.Sleep(retryPause)
	}
}

func exchange(ctx context.Context, stream net.Conn, request Request) (response Response, err error) {
	stop := context.AfterFunc(ctx, func() { Abort(stream) })
	if err = WriteJSON(stream, request); err == nil {
		err = ReadJSON(stream, &response)
	}
	if !stop() && err == nil {
		err = ctx.Err()
	}
	if err != nil {
		Abort(stream)
	}
	return response, err
}
