package kernels

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox/link"
)

const (
	// linkPatience covers the longest checkpoint, during which the guest is silent.
	linkPatience = machine.SaveTimeout + time.Minute
	// lastFramesWait lets what a sandbox said before it died arrive.
	lastFramesWait = 50 * time.Millisecond
	// acknowledgeBytes is how much may arrive before the guest is told unasked.
	acknowledgeBytes = 1 << 20
	// paintBytes replaces it while a commit costs a painting. A guest waits once it is 3 MiB ahead.
	paintBytes = 5 << 19
)

var errStaleFeed = errors.New("the session has moved to another kernel")

// A feed brings one sandbox's frames to its session.
type feed struct {
	cancel context.CancelFunc
	ended  chan struct{} // no more frames will be handled
}

// connect starts exchanging messages with a machine.
func (k *Kernel) connect(got *booted) {
	greeting := got.Attachment.Greeting
	isSameKernel := got.Cursor.Epoch == k.record.LinkEpoch
	if k.sandbox.pipe == nil || !isSameKernel {
		k.sandbox.pipe = link.NewPipe(greeting.Received, got.Cursor.Received)
		defer k.resendUndelivered(greeting.Received)
	}
	k.record.LinkEpoch, k.record.LinkReceived = got.Cursor.Epoch, got.Cursor.Received
	switch {
	case !isSameKernel:
		k.replaceVariables(got.variables)
		k.record.DebugInfo = nil
	case k.variables.byName == nil:
		k.loadVariables(got.variables)
	}
	k.learnIdentity(greeting)
	if !isSameKernel {
		k.followWidgets()
	}
	if k.widgets.board != nil && k.cells.IsRunning() { // the kernel tells of their progress bars as soon as they end
		k.recallWidgets()
	}
	k.cells.Connected(k.conditions())

	ctx, cancel := context.WithCancel(k.tasks.ctx)
	f, pipe := &feed{cancel: cancel, ended: make(chan struct{})}, k.sandbox.pipe
	k.sandbox.feed = f
	k.spawn(func() {
		defer cancel()
		err := machine.WhileAlive(ctx, got.Machine, 1<<62, func(alive context.Context) error {
			lingering, stop := context.WithCancel(ctx)
			defer stop()
			defer context.AfterFunc(alive, func() { time.AfterFunc(lastFramesWait, stop) })()
			return got.Attachment.Serve(lingering, pipe, linkPatience, link.Handlers{
				Deliver:     func(frame link.Frame) error { return k.deliver(lingering, f, frame) },
				BeforeWrite: k.m.cfg.Book.Flush,
			})
		})
		close(f.ended)
		if ctx.Err() != nil {
			return
		}
		if !errors.Is(err, link.ErrProtocol) {
			select { // the link can close a moment before the sandbox's end is seen
			case <-got.Machine.Done():
			case <-time.After(time.Second):
			}
		}
		d := deathOfSandbox(got.Machine, err)
		_ = k.step(func() {
			if k.sandbox.feed == f && k.sandbox.death == nil {
				k.sandbox.death = d
			}
		})
	})
}

// kernelInfoOf is nil if the guest's word is no valid content.
func kernelInfoOf(greeting link.Greeting) json.RawMessage {
	info, err := wire.FromParts([][]byte{[]byte(wire.Shell), []byte(`{"msg_type":"kernel_info_reply"}`), nil, nil, greeting.KernelInfo})
	if err != nil {
		return nil
	}
	return info.Content
}

func (k *Kernel) learnIdentity(greeting link.Greeting) {
	if info := kernelInfoOf(greeting); info != nil {
		k.setKernelInfo(info)
	}
	k.sandbox.kernelSession, k.sandbox.kernelPID = truncate(greeting.KernelSession, 256), greeting.KernelPID
	k.learnPasswords(greeting.Secrets)
}

// stopFeed ignores the sandbox from now on.
func (k *Kernel) stopFeed() {
	if k.sandbox.feed != nil {
		k.sandbox.feed.cancel()
		k.sandbox.feed = nil
	}
}

// deliver decodes a frame outside the lock, and handles it inside.
func (k *Kernel) deliver(ctx context.Context, from *feed, frame link.Frame) error {
	if err := k.m.cfg.Book.WaitRoom(ctx); err != nil {
		return err
	}
	handle, err := k.decode(frame)
	if err != nil {
		return err
	}
	if closed := k.step(func() {
		if k.sandbox.feed != from {
			err = errStaleFeed
			return
		}
		// First, so that a commit made while handling the frame covers it.
		k.record.LinkReceived = frame.Seq
		k.sandbox.receivedBytes += int64(frame.Size())
		handle()
		most := paintBytes
		if !k.owesOutput() { // else the painting commits, at its own pace
			most = acknowledgeBytes
			k.commitSoon()
		}
		if k.journal.unacknowledged += frame.Size() + 256; k.journal.unacknowledged > most {
			k.write()
			k.sandbox.pipe.Acknowledge(frame.Seq, true)
			k.journal.unacknowledged = 0
		}
	}); closed != nil {
		return closed
	}
	return err
}

// decode checks a frame without the lock, and returns the step that handles it.
func (k *Kernel) decode(frame link.Frame) (handle func(), err error) {
	switch frame.Kind {
	case link.KindMessage:
		m, err := wire.FromParts(frame.Parts)
		switch {
		case m == nil:
			return func() {}, nil // without a header it belongs to no one
		case err != nil:
			return func() {
				k.printNotice(m.ParentID, fmt.Sprintf("A %.40s message from the kernel was left out: %v.", m.Type, err))
			}, nil
		}
		pieces := wire.SplitStream(m)
		return func() {
			for _, piece := range pieces {
				k.fromKernel(piece)
			}
		}, nil
	case link.KindExit:
		var exit link.Exit
		return func() {
			if k.sandbox.death == nil {
				k.sandbox.death = deathOfProcess(exit)
			}
		}, frame.Payload(&exit)
	case link.KindMemoryKill:
		return func() { k.printMemoryLimit("The session ran out of memory, so one of its processes was killed. ") }, nil
	case link.KindListening:
		var began link.Listening
		return func() { k.printListening(began) }, frame.Payload(&began)
	case link.KindGap:
		var gap link.Gap
		return func() { k.printNotice(gap.ParentID, describeGap(gap)) }, frame.Payload(&gap)
	}
	return func() {}, nil
}

func describeGap(gap link.Gap) string {
	if gap.TooLarge {
		return fmt.Sprintf("An output of %d bytes was left out: the limit for one message is %d MiB.", gap.Bytes, wire.MaxMessageBytes>>20)
	}
	return fmt.Sprintf("%d messages (%d bytes) of output were lost here: the sandbox's buffer filled while the gateway was away.", gap.Messages, gap.Bytes)
}

func (k *Kernel) sendToKernel(kind link.Kind, m *wire.Message) {
	k.sandbox.pipe.Send(link.Frame{Kind: kind, Parts: m.Parts()})
}
