// Package remote works on a sandbox's files and commands from the host, over its
// link. All that it returns is the sandbox's word, bounded in size and untrusted.
// It is the server's own package.
package remote

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/cellblock/cellblock/sandbox/link"
)

const (
	// patience is how long the sandbox may be silent when it owes an answer.
	patience        = 2 * time.Minute
	maxRequestBytes = 900 << 10
	// maxResumes bounds the attempts in a row that bring nothing.
	maxResumes = 8
)

// The failures that are not the request's fault. A sandbox that has ended gives
// link.ErrClosed.
var (
	ErrCut    = errors.New("the operation was cut short by a checkpoint, a restart or the sandbox's process limit; try again")
	ErrSilent = fmt.Errorf("the sandbox did not answer within %s", patience)
)

// An Error is a refusal.
type Error struct {
	Cause link.Cause
	Text  string
}

func (e *Error) Error() string { return e.Text }

// CauseOf is the cause of a refusal, and empty for any other error.
func CauseOf(err error) link.Cause {
	if refused, ok := errors.AsType[*Error](err); ok {
		return refused.Cause
	}
	return ""
}

func refuse(cause link.Cause, format string, args ...any) error {
	return &Error{cause, fmt.Sprintf(format, args...)}
}

// A Client acts as the user of one sandbox. It is safe for concurrent use.
type Client struct {
	link    *link.Listener
	session link.KernelSpec
	forUser bool
	// FullDisk, if set before any use, names a disk of the host that has no room for so many bytes, or gives "".
	FullDisk func(bytes int64) string
	// Observer, too, can be set before any use.
	Observer Observer
}

// New makes a client with the environment, working directory and limits of session.
func New(listener *link.Listener, session link.KernelSpec) *Client {
	session.Argv = nil
	return &Client{link: listener, session: session, Observer: noObserver{}}
}

// AsRoot gives a client whose commands and file operations are root's.
func (c *Client) AsRoot() *Client {
	root := *c
	root.session.AsRoot = true
	return &root
}

// explainNoSpace corrects the guest, which takes any lack of space for the session's limit.
// What a failed upload had written is free again by now.
func (c *Client) explainNoSpace(err error, written int64) error {
	if CauseOf(err) == link.CauseNoSpace && c.FullDisk != nil {
		if disk := c.FullDisk(written); disk != "" {
			return refuse(link.CauseNoSpace, "%s is full, and the gateway's operator must free some space", disk)
		}
	}
	return err
}

// A stream ends with its context, and fails when the sandbox stalls.
type stream struct {
	conn     net.Conn
	ctx      context.Context
	stop     func() bool
	observer Observer
	// isPatient lets reads wait without limit.
	isPatient bool
}

func (c *Client) open(ctx context.Context, request link.Request) (*stream, link.Response, error) {
	request = c.forAccount(request)
	if encoded, err := json.Marshal(request); err != nil || len(encoded) > maxRequestBytes {
		return nil, link.Response{}, refuse(link.CauseInvalid, "the command and its environment are over the limit of %d KiB", maxRequestBytes>>10)
	}
	opening, cancel := context.WithTimeoutCause(ctx, patience, ErrSilent)
	defer cancel()
	conn, response, err := c.link.Open(opening, request)
	if lacksRoot(request, err) {
		return nil, response, errNoRoot
	} else if response.Error != "" {
		return nil, response, refusalOf(c.Observer, response.Cause, response.Error)
	} else if err != nil {
		return nil, response, err
	}
	return &stream{conn: conn, ctx: ctx, observer: c.Observer, stop: context.AfterFunc(ctx, func() { link.Abort(conn) })}, response, nil
}

func (s *stream) Read(p []byte) (int, error) {
	if !s.isPatient {
		_ = s.conn.SetReadDeadline(time.Now().Add(patience))
	}
	if err := s.ctx.Err(); err != nil { // after the deadline, which would undo an Abort
		return 0, err
	}
	return s.conn.Read(p)
}

func (s *stream) Write(p []byte) (int, error) {
	_ = s.conn.SetWriteDeadline(time.Now().Add(patience))
	return s.conn.Write(p)
}

func (s *stream) close() {
	s.stop()
	link.Abort(s.conn)
}

// explain turns a failure to read or write into one of the package's errors.
func (s *stream) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case s.ctx.Err() != nil:
		return context.Cause(s.ctx)
	case errors.Is(err, link.ErrProtocol):
		return err
	}
	if timeout, ok := errors.AsType[net.Error](err); ok && os.IsTimeout(timeout) {
		return ErrSilent
	}
	return ErrCut
}
