package sandbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/control"
	"github.com/cellblock/cellblock/sandbox/link"
)

// stepCapabilities are builderCapabilities as a mask.
const stepCapabilities = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID | 1<<unix.CAP_KILL |
	1<<unix.CAP_SETFCAP | 1<<unix.CAP_SETGID | 1<<unix.CAP_SETPCAP | 1<<unix.CAP_SETUID | 1<<unix.CAP_SYS_CHROOT

// lastOutputWait is how long a pipe is read after its writer has ended, in case a daemon still holds it.
const lastOutputWait = 2 * time.Second

// A StepProcess is the program of one step of a build.
type StepProcess = link.Step

// Steps runs the steps of a Dockerfile in a Builder, as any account, and collects what they changed.
type Steps struct{ dir, container string }

// Steps have the Builder's network, and no limits.
func (b *Builder) Steps() Steps { return Steps{b.dir, b.container} }

// StepCommand is the command line with which a guest runs a step.
func StepCommand(p StepProcess) []string {
	argv := p.Argv
	p.Argv = nil
	settings, _ := json.Marshal(p) // it can't fail
	return append([]string{guestInSandbox, link.StepRole, string(settings)}, argv...)
}

// WriteChanges is that of Steps.
func (s *Sandbox) WriteChanges(ctx context.Context, to io.Writer) error {
	return Steps{s.dir, s.record.Container}.WriteChanges(ctx, to)
}

// Run runs a process to its end. It is an error if that fails.
func (s Steps) Run(ctx context.Context, p StepProcess, output io.Writer) error {
	input, unused, err := os.Pipe()
	if err != nil {
		return err
	}
	defer input.Close()
	_ = unused.Close()
	var capabilities uint64
	if p.UID == 0 {
		capabilities = stepCapabilities
	}
	var status syscall.WaitStatus
	err = s.callWithPipe(ctx, output, true, func(ctx context.Context, sentry *control.Conn, pipe *os.File) (err error) {
		status, err = sentry.Exec(ctx, p, capabilities, input, pipe)
		return err
	})
	switch {
	case err != nil:
		return err
	case status.Signaled():
		return fmt.Errorf("it was ended by %s", unix.SignalName(status.Signal()))
	case status.ExitStatus() != 0:
		return fmt.Errorf("exit status %d", status.ExitStatus())
	}
	return nil
}

// WriteChanges writes all that differs from the image, as a tar archive with overlayfs's whiteouts.
// Daemons that a step has left stand still meanwhile.
func (s Steps) WriteChanges(ctx context.Context, to io.Writer) error {
	return s.callWithPipe(ctx, to, false, func(ctx context.Context, sentry *control.Conn, pipe *os.File) error {
		if err := sentry.Pause(ctx); err != nil {
			return err
		}
		if err := sentry.WriteUpperLayer(ctx, pipe); err != nil {
			return err
		}
		return sentry.Resume(ctx)
	})
}

// callWithPipe copies to a writer what the Sentry puts in a pipe. The call ends if the writer fails.
func (s Steps) callWithPipe(ctx context.Context, to io.Writer, mayStayOpen bool, call func(context.Context, *control.Conn, *os.File) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	sentry, err := control.Dial(ctx, s.dir, s.container)
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	defer sentry.Close()
	reader, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = reader.SetReadDeadline(time.Now()) })()
	// The Sentry can't poll it, and any account must be able to open /dev/stdout.
	err = errors.Join(unix.SetNonblock(int(writer.Fd()), false), writer.Chmod(0o666))
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		defer reader.Close()
		if _, err := io.Copy(to, struct{ io.Reader }{reader}); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			cancel(err)
		}
	}()
	if err == nil {
		err = call(ctx, sentry, writer)
	}
	if _ = writer.Close(); mayStayOpen || err != nil {
		_ = reader.SetReadDeadline(time.Now().Add(lastOutputWait))
	}
	<-copied
	if _, isRefusal := errors.AsType[control.Refusal](err); isRefusal {
		err = errors.New(strings.TrimSpace(clip(err.Error())))
	}
	return cmp.Or(context.Cause(ctx), err)
}
