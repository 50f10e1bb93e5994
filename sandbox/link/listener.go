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
// whenever the connection breaks, and the newest connection wins. Streams go on
// from one connection to the next, but never from one Listener to another.
type Listener struct {
	socket *net.UnixListener
	closed chan struct{} // closed once accepting has ended
	// newStream waits for the guest, and fails only when there is no hope of it.
	newStream func(context.Context) (net.Conn, error)

	outboundSlots chan struct{} // one for each stream of the guest's being served
	resumes       atomic.Bool
	questions     atomic.Pointer[func(Question) Answer]

	mu       sync.Mutex
	outbound OutboundHandler
	current  *yamux.Session
	line     *line         // beneath current, unless the guest is from before lines
	changed  chan struct{} // closed and replaced at each connection
	hasEnded bool          // the guest will not dial again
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

// GuestEnded says that the sandbox has died, which its socket can't tell from a checkpoint.
// Streams fail once they have had what the guest wrote, and don't wait for it to resume.
func (l *Listener) GuestEnded() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.hasEnded = true; l.line != nil {
		l.line.expectNoResume()
	}
}

// accept serves one connection at a time, so that a hello which was overtaken can't take a line back.
func (l *Listener) accept() {
	defer close(l.closed)
	defer l.replace(nil, nil)
	endLast := func() {}
	for {
		conn, err := l.socket.Accept()
		if errors.Is(err, net.ErrClosed) {
			endLast()
			return
		}
		if err == nil {
			endLast()
			admitted := make(chan struct{})
			endLast = func() { _ = conn.Close(); <-admitted }
			go func() {
				defer close(admitted)
				if l.admit(conn) != nil {
					_ = conn.Close()
				}
			}()
		}
		time.Sleep(retryPause)
	}
}

// admit resumes the present line on conn if the guest names it, and otherwise begins anew.
func (l *Listener) admit(conn net.Conn) error {
	theirs, bare, err := hearGuest(conn)
	if err != nil {
		return err
	}
	if l.resumes.Store(bare == nil); bare != nil {
		l.replace(multiplex(bare, yamux.Server), nil)
		return nil
	}
	l.mu.Lock()
	line := l.line
	l.mu.Unlock()
	var received uint64
	if line != nil {
		received = line.detach()
	}
	if line == nil || theirs.token != line.token || line.takeAck(theirs.received) != nil {
		line, received = newLine(newToken()), 0
		l.replace(multiplex(line, yamux.Server), line)
	}
	err = hello{line.token, received}.send(conn)
	line.attach(conn) // even a broken one, whose end begins the wait for the next
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.hasEnded {
		line.expectNoResume()
	}
	l.announceLocked()
	return err
}

// replace resets all streams. The line is the session's, if it has one.
func (l *Listener) replace(session *yamux.Session, line *line) {
	l.mu.Lock()
	old := l.current
	l.current, l.line = session, line
	l.announceLocked()
	l.mu.Unlock()
	if old != nil {
		_ = old.Close()
	}
	if session != nil {
		go l.acceptOutbound(session)
	}
}

func (l *Listener) announceLocked() {
	close(l.changed)
	l.changed = make(chan struct{})
}

func (l *Listener) multiplexedStream(ctx context.Context) (net.Conn, error) {
	for {
		l.mu.Lock()
		session, line, changed := l.current, l.line, l.changed
		l.mu.Unlock()
		// Streams opened while the guest is away would fill yamux's backlog, where ctx has no say.
		if session != nil && !session.IsClosed() && (line == nil || line.isAttached()) {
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
// to connect, and tries again if the stream is reset first, so the guest may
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
