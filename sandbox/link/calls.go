package link

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
)

// AskSession is the session of requests sent with Ask. The guest keeps their
// replies and statuses out of the Pipe.
const AskSession = "cellblock-private"

func (l *Listener) call(ctx context.Context, request Request) (Response, error) {
	stream, response, err := l.Open(ctx, request)
	if err == nil {
		Abort(stream)
	}
	return response, err
}

// StartKernel ends any processes of the user, starts a kernel, and returns once
// that answers. Files stay.
func (l *Listener) StartKernel(ctx context.Context, spec KernelSpec) error {
	_, err := l.call(ctx, Request{Op: OpStart, Kernel: &spec})
	return err
}

// Interrupt sends SIGINT to the kernel's process group.
func (l *Listener) Interrupt(ctx context.Context) error {
	_, err := l.call(ctx, Request{Op: OpInterrupt})
	return err
}

// MarkTemplate marks the files beneath the roots as those of a template.
func (l *Listener) MarkTemplate(ctx context.Context, roots []Path) error {
	_, err := l.call(ctx, Request{Op: OpMarkTemplate, Roots: roots})
	return err
}

// HasFiles reports whether anything beneath the roots may differ from the template's.
func (l *Listener) HasFiles(ctx context.Context, roots []Path) (bool, error) {
	response, err := l.call(ctx, Request{Op: OpChanged, Roots: roots})
	if errors.Is(err, ErrUnknownOp) {
		return true, nil
	}
	return response.HasFiles, err
}

// Freeze stops the user's processes, so that the files hold still.
func (l *Listener) Freeze(ctx context.Context) error {
	_, err := l.call(ctx, Request{Op: OpFreeze})
	return err
}

// Thaw undoes Freeze.
func (l *Listener) Thaw(ctx context.Context) error {
	_, err := l.call(ctx, Request{Op: OpThaw})
	return err
}

// Ask sends the kernel a shell request and returns the reply. No client sees
// either. It waits behind a running cell.
func (l *Listener) Ask(ctx context.Context, msgType string, content any) (*wire.Message, error) {
	stream, _, err := l.Open(ctx, Request{Op: OpAsk})
	if err != nil {
		return nil, err
	}
	defer Abort(stream)
	defer context.AfterFunc(ctx, func() { Abort(stream) })()
	request := wire.New(wire.Shell, msgType, AskSession, nil, content)
	var reply Frame
	if err = WriteFrame(stream, Frame{Kind: KindMessage, Parts: request.Parts()}); err == nil {
		reply, err = ReadFrame(stream)
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("the kernel did not answer: %w", err)
	}
	return wire.FromParts(reply.Parts)
}

// An Attachment is a stream that is ready to carry a Pipe.
type Attachment struct {
	Greeting
	listener *Listener
	epoch    string
	stream   net.Conn
}

// Attach asks for the guest's messages after the cursor. The attachment must be
// served, or else it ends with the listener.
func (l *Listener) Attach(ctx context.Context, at Cursor) (*Attachment, error) {
	stream, response, err := l.Open(ctx, Request{Op: OpMessages, Cursor: at})
	if err != nil {
		return nil, err
	}
	if response.Version > Version {
		Abort(stream)
		return nil, fmt.Errorf("the guest speaks version %d of the link, and this gateway only %d", response.Version, Version)
	}
	return &Attachment{Greeting: response.Greeting, listener: l, epoch: at.Epoch, stream: stream}, nil
}

// Serve runs the pipe, attaching again whenever its stream is reset, until ctx or
// the listener ends, the guest breaks the protocol, or it stays away for patience.
func (a *Attachment) Serve(ctx context.Context, pipe *Pipe, patience time.Duration, h Handlers) error {
	for {
		stream := a.stream
		stop := context.AfterFunc(ctx, func() { Abort(stream) })
		err := pipe.Run(stream, a.Received, h)
		stop()
		if ctx.Err() != nil || errors.Is(err, ErrProtocol) {
			return errors.Join(ctx.Err(), err)
		}
		time.Sleep(retryPause)
		waiting, cancel := context.WithTimeoutCause(ctx, patience, errors.New("the guest stopped answering"))
		a, err = a.listener.Attach(waiting, Cursor{Epoch: a.epoch, Received: pipe.Received()})
		cancel()
		if err != nil {
			return err
		}
	}
}
