// Package control calls a running Sentry on its control socket. It is the server's own
// package, with no promise of stability.
//
// A call here costs no process, and unlike runsc it writes no state file, so a full disk
// can't refuse it. gVisor's own client, pkg/urpc, is not used because it trusts the
// Sentry: it reads a reply of any size, for any length of time. The tests hold this
// package to that one's server, and to the Sentry's own types.
package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/cellblock/cellblock/sandbox/link"
)

const (
	maxReplyBytes = 1 << 20
	// sendWait is never reached while the Sentry lives, since a call fits the socket's buffer.
	sendWait = 10 * time.Second
)

// ErrLateReply comes with the error of a context that ended first. The call may still take effect.
var ErrLateReply = errors.New("the Sentry has the call, and has not yet answered")

// A Refusal is the Sentry's own account of a failure: untrusted text, of up to a megabyte.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// A Conn makes one call at a time. After an error that is no Refusal, it can only be closed.
type Conn struct {
	socket    *net.UnixConn
	container string
}

// Dial connects to the Sentry of a container whose runsc root is dir.
func Dial(ctx context.Context, dir, container string) (*Conn, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	socket, err := new(net.Dialer).DialContext(ctx, "unix", link.SocketPath(folder, "runsc-"+container+".sock"))
	if err != nil {
		return nil, err
	}
	return &Conn{socket.(*net.UnixConn), container}, nil
}

// Close does not stop a call that the Sentry has.
func (c *Conn) Close() error { return c.socket.Close() }

type request struct {
	Method string `json:"method"`
	Arg    any    `json:"arg"`

	files  []syscall.Conn // the Sentry gets a copy of each
	result any
	// leastWait is how long the reply is awaited even if the context has ended.
	leastWait time.Duration
}

// call sends the request whatever ctx says, which ends only the wait for the reply.
func (c *Conn) call(ctx context.Context, r request) error {
	if err := c.send(r); err != nil {
		return fmt.Errorf("call the Sentry: %w", err)
	}
	soonest := time.Now().Add(r.leastWait)
	defer context.AfterFunc(ctx, func() { _ = c.socket.SetReadDeadline(soonest) })()
	reply := struct {
		Success bool
		Err     string
		Result  any
	}{Result: r.result}
	var read bytes.Buffer
	switch err := json.NewDecoder(io.TeeReader(io.LimitReader(c.socket, maxReplyBytes), &read)).Decode(&reply); {
	case err != nil && ctx.Err() != nil:
		return fmt.Errorf("%w: %w", ctx.Err(), ErrLateReply)
	case err != nil && read.Len() == maxReplyBytes: // a failed checkpoint quotes a whole object, after its cause
		return Refusal(read.String())
	case err != nil:
		return fmt.Errorf("the Sentry gave no answer: %w", err)
	case !reply.Success:
		return Refusal(reply.Err)
	}
	return nil
}

func (c *Conn) send(r request) error {
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	var descriptors []int
	for _, file := range r.files { // the caller keeps them open
		raw, err := file.SyscallConn()
		if err == nil {
			err = raw.Control(func(fd uintptr) { descriptors = append(descriptors, int(fd)) })
		}
		if err != nil {
			return err
		}
	}
	var rights []byte
	if len(descriptors) > 0 {
		rights = syscall.UnixRights(descriptors...)
	}
	_ = c.socket.SetWriteDeadline(time.Now().Add(sendWait)) // it fails only as the write will
	sent, _, err := c.socket.WriteMsgUnix(text, rights, nil)
	if err == nil && sent < len(text) {
		_, err = c.socket.Write(text[sent:])
	}
	return err
}
