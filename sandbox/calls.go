package sandbox

import (
	"context"
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/control"
)

// callSentry is the one way to act on a running sandbox. runsc only starts them.
func (s *Sandbox) callSentry(ctx context.Context, call func(*control.Conn) error) error {
	conn, err := control.Dial(ctx, s.dir, s.record.Container)
	if err != nil {
		return err
	}
	defer conn.Close()
	err = call(conn)
	if _, isRefusal := errors.AsType[control.Refusal](err); isRefusal || errors.Is(err, unix.EDQUOT) {
		return reported(clip(err.Error()))
	}
	return err
}

// HasProcess asks the Sentry, so it works while the sandbox is paused.
func (s *Sandbox) HasProcess(ctx context.Context, pid int) (has bool, err error) {
	err = s.callSentry(ctx, func(sentry *control.Conn) (err error) {
		has, err = sentry.HasProcess(ctx, pid)
		return err
	})
	return has, err
}

// A gvisorError is gVisor's own account of a failure.
type gvisorError struct {
	text  string
	cause error
}

func (e *gvisorError) Error() string { return e.text }
func (e *gvisorError) Unwrap() error { return e.cause }

// reported makes an error of what gVisor said, which is ENOSPC if that speaks of a full disk.
func reported(text string) error {
	failure := &gvisorError{text: text}
	for _, full := range []unix.Errno{unix.ENOSPC, unix.EDQUOT} {
		if strings.Contains(strings.ToLower(text), full.Error()) {
			failure.cause = unix.ENOSPC
		}
	}
	return failure
}
