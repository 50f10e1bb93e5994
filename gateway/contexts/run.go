package contexts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/remote"
	"github.com/cellblock/cellblock/session"
)

const (
	// stopPatience is how long the sandbox may take to end a run that was stopped. A checkpoint may come between.
	stopPatience     = link.StopGrace + time.Minute
	resumePause      = 50 * time.Millisecond
	acknowledgeBytes = 256 << 10
	maxRefusedInputs = 100
)

var (
	errEnded     = errors.New("the run has ended")
	errTakenBack = errors.New("the session went back to before the run")
	errUnstopped = kernels.Refuse(kernels.ErrConflict, "the sandbox did not stop the execution within %s", stopPatience)
)

// A Run is one execution in a context. It keeps its session awake, and goes on through checkpoints
// and hibernation. If the gateway stops, the guest interrupts it.
type Run struct {
	service *Service
	k       *kernels.Kernel
	id      string
	cell    Cell
	request *wire.Message
	context link.Context
	pipe    *link.Pipe
	stream  *remote.RunStream
	// epoch changes with all that takes the sandbox to another time, which waking does not.
	epoch    string
	release  func()
	hasBegun atomic.Bool

	// The goroutine that follows the run has these until done is closed.
	account        account
	began          time.Time
	deadline       *time.Timer
	unacknowledged int
	inputsAsked    int
	end            link.RunEnd
	result         kernels.Result
	err            error
	done           chan struct{}

	mu        sync.Mutex
	stoppedAs session.Status
	giveUp    *time.Timer
	abandon   context.CancelCauseFunc
}

// ID names the run.
func (r *Run) ID() string { return r.id }

// Context is the id of the context that has the run.
func (r *Run) Context() string { return r.context.ID }

// HasBegun is false while the run waits for its turn.
func (r *Run) HasBegun() bool { return r.hasBegun.Load() }

// Cancel withdraws the run if it is queued, and interrupts it if it runs.
func (r *Run) Cancel() { r.stop(session.StatusCancelled) }

func (r *Run) stop(as session.Status) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stoppedAs == "" {
		r.stoppedAs = as
		r.pipe.Send(link.Frame{Kind: link.KindStop})
		r.giveUp = time.AfterFunc(stopPatience, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.abandon(errUnstopped)
		})
	}
}

// Wait gives the result, or an error if the code could not be run or the session has gone.
// The end of ctx ends only the wait.
func (r *Run) Wait(ctx context.Context) (kernels.Result, error) {
	select {
	case <-r.done:
		return r.result, r.err
	case <-ctx.Done():
		return kernels.Result{}, ctx.Err()
	}
}

// Follow lets the run go on. observe gets each of its outputs, and must be quick.
func (r *Run) Follow(observe func(*wire.Message)) {
	ctx, abandon := context.WithCancelCause(context.Background())
	r.mu.Lock()
	r.abandon = abandon
	r.mu.Unlock()
	r.account = account{session: r.k, limits: r.k.View().Limits, request: r.request, observe: observe}
	go func() {
		defer close(r.done)
		defer r.release()
		defer abandon(nil)
		r.conclude(r.follow(ctx))
	}()
}

// follow returns errEnded if the guest has ended the run.
func (r *Run) follow(ctx context.Context) error {
	for {
		err := r.stream.Serve(ctx, r.pipe, r.deliver)
		for errors.Is(err, remote.ErrCut) || errors.Is(err, link.ErrClosed) {
			if !wait.Sleep(ctx, resumePause) {
				return context.Cause(ctx)
			}
			err = r.resume(ctx)
		}
		if err != nil {
			return err
		}
	}
}

func (r *Run) resume(ctx context.Context) error {
	// A pause is waited out, and doesn't count toward the time limit.
	paused, isTimed := time.Now(), r.deadline != nil && r.deadline.Stop()
	if r.k.AwaitResume(ctx); isTimed {
		r.began = r.began.Add(time.Since(paused))
		r.deadline.Reset(r.cell.Timeout - time.Since(r.began))
	}
	v, err := enter(ctx, r.k)
	if err != nil {
		return err
	}
	defer v.release() // the run has a hold of its own
	if r.k.View().LinkEpoch != r.epoch {
		return errTakenBack
	}
	if r.stream, err = v.sandbox.OpenRun(ctx, link.ContextRequest{Action: link.ContextResume, Run: r.id}, r.pipe); isMissing(err) {
		return errTakenBack
	}
	return err
}

func (r *Run) deliver(f link.Frame) error {
	if r.unacknowledged += f.Size() + 256; r.unacknowledged > acknowledgeBytes {
		r.pipe.Acknowledge(f.Seq, true)
		r.unacknowledged = 0
	}
	switch f.Kind {
	case link.KindTurn:
		var turn link.Turn
		if err := f.Payload(&turn); err != nil {
			return err
		}
		r.begin(turn)
	case link.KindMessage:
		if m := r.account.take(f.Parts); m != nil && m.Type == "input_request" {
			r.giveInput(m)
		}
	case link.KindGap:
		var gap link.Gap
		if err := f.Payload(&gap); err != nil {
			return err
		}
		r.account.takeGap(gap)
	case link.KindEnd:
		return cmp.Or(f.Payload(&r.end), errEnded)
	}
	return nil
}

func (r *Run) isCell() bool { return r.request.Type == "execute_request" }

func (r *Run) noteChange() {
	r.k.NoteBeside(r.context.ID, fmt.Sprintf("the code run in the context %.64q", r.context.ID))
}

func (r *Run) begin(turn link.Turn) {
	if turn.Died != nil {
		r.account.notice(fmt.Sprintf("The context's kernel had ended (%s). This code runs in a new one, without its variables.", describeExit(*turn.Died)))
	} else if cause := crashSince(r.k.View().LostCommands, turn.LastUsed); cause != "" {
		r.account.notice("The context is as it was at the session's last checkpoint. " + cause)
	}
	r.mu.Lock()
	isStopped := r.stoppedAs != ""
	r.mu.Unlock()
	if isStopped || r.hasBegun.Swap(true) {
		return
	}
	if r.isCell() {
		r.service.record(r.k, audit.Event{Action: "start", Name: r.context.ID, Token: r.cell.By, CodeHash: audit.HashCode(r.cell.Code)})
		r.noteChange()
	}
	r.account.limits = r.k.View().Limits
	if most := r.account.limits.ExecutionSeconds.Duration(); most > 0 {
		r.cell.Timeout = min(r.cell.Timeout, most)
	}
	r.began, r.deadline = time.Now(), time.AfterFunc(r.cell.Timeout, func() { r.stop(session.StatusTimeout) })
	r.pipe.Send(link.Frame{Kind: link.KindMessage, Parts: r.request.Parts()})
}

// crashSince gives the cause of a crash that a context has come through since it was last used, if any.
func crashSince(lost session.LostCommands, lastUsed time.Time) string {
	if last := len(lost.Losses) - 1; last >= 0 && lost.Losses[last].IsCrash && lost.Losses[last].To.After(lastUsed) {
		return lost.Losses[last].Cause
	}
	return ""
}

func (r *Run) giveInput(request *wire.Message) {
	value := "\x04" // the end of the file, which makes input() raise EOFError
	if r.inputsAsked < len(r.cell.Inputs) {
		value = r.cell.Inputs[r.inputsAsked]
	} else if r.inputsAsked >= len(r.cell.Inputs)+maxRefusedInputs {
		r.stop(session.StatusError)
		return
	}
	r.inputsAsked++
	r.pipe.Send(link.Frame{Kind: link.KindMessage, Parts: wire.New(wire.Stdin, "input_reply", "cellblock", request, map[string]string{"value": value}).Parts()})
}

func (r *Run) conclude(err error) {
	r.mu.Lock()
	stoppedAs := r.stoppedAs
	if r.stoppedAs = cmp.Or(stoppedAs, session.StatusCancelled); r.giveUp != nil { // no later stop has anything to do
		r.giveUp.Stop()
	}
	r.mu.Unlock()
	switch {
	case r.k.Err() != nil && (!errors.Is(err, errEnded) || r.end.Exit != nil):
		r.err = r.k.Err()
	case errors.Is(err, errTakenBack):
		r.result = r.account.takenBack(r.k.View().LostCommands, r.began)
	case !errors.Is(err, errEnded):
		r.err = err
	case r.end.Failure != "" && !r.end.IsStopped:
		r.err = failedStart(r.k, r.end.Failure)
	default:
		r.result = r.account.result(r.end, stoppedAs)
	}
	if errors.Is(r.err, kernels.ErrMoved) { // no other gateway will know of the run, so it is no cause to ask one
		r.err = kernels.Refuse(kernels.ErrConflict, "the session left this gateway, which interrupts an execution in a context; its state is kept")
	}
	if !r.HasBegun() {
		return
	}
	r.deadline.Stop()
	took := time.Since(r.began)
	r.result.Execution.DurationMS = float64(took.Microseconds()) / 1000
	if stoppedAs == session.StatusTimeout {
		r.k.LogLimit("execution_time", r.cell.Timeout)
	}
	if r.isCell() {
		r.noteChange() // a checkpoint since its start lacks its end
		r.service.record(r.k, audit.Event{
			Action: "end", Name: r.context.ID, Token: r.cell.By, Duration: took, Outcome: cmp.Or(string(r.result.Execution.Status), "failed"),
		})
	}
}
