package kernels

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/session"
)

// The MIME types in which a described execution's tables and figures also come.
const (
	TableType  = "application/vnd.cellblock.table+json"
	FigureType = "application/vnd.cellblock.figure+json"
)

// A Fate is what became of a session's state in an execution.
type Fate string

// The fates of a session's state.
const (
	FateKept       Fate = "kept"
	FateRolledBack Fate = "rolled_back"
	FateRecovered  Fate = "recovered" // the kernel died, and its variables are back at its last checkpoint
	FateLost       Fate = "lost"      // the kernel died or was restarted, and is clean
)

// A Submission is code to run for a caller that is no Jupyter client.
type Submission struct {
	// ID is the execution's id in the history. If empty, one is made.
	ID      string
	Code    string
	Timeout time.Duration
	// Atomic rolls the session back unless the execution succeeds.
	Atomic bool
	// Describe adds TableType and FigureType to outputs.
	Describe bool
	// Env is set for this execution alone, and is not recorded.
	Env map[string]string
	// Inputs answer input() in order; one call more fails at once.
	Inputs []string
	// By names the caller's token, for the audit log.
	By string
	// Observe gets each output message. It runs under the session's lock, so it
	// must be quick, and must not call the session.
	Observe func(*wire.Message)
	// Ticket goes, as JSON, to OnTicket's function if the session moves while this is queued.
	Ticket any
}

// A Result is how a submission ended. Its outputs went to Observe.
type Result struct {
	Execution session.Execution
	Variables VariableDiff
	Fate      Fate
	// Files names those that a rollback takes back.
	Files string
	// Report is the kernel-side extension's whole report, and is untrusted.
	Report json.RawMessage
}

// A Run is a submission under way.
type Run struct {
	k             *Kernel
	cell          *execution
	submission    Submission
	done          chan struct{}
	refusedInputs int
	once          sync.Once
	result        Result
	err           error
}

// Submit queues code on the same path as a notebook's cells.
func (k *Kernel) Submit(s Submission) (*Run, error) {
	m := wire.New(wire.Shell, "execute_request", "cellblock", nil, map[string]any{
		"code": s.Code, "silent": false, "store_history": true, "user_expressions": struct{}{},
		"allow_stdin": len(s.Inputs) > 0, "stop_on_error": false,
	})
	if m.Size() > wire.MaxMessageBytes {
		return nil, Refuse(ErrInvalid, "the code is over the limit of %d MiB", wire.MaxMessageBytes>>20)
	}
	if err := checkEnv(s.Env); err != nil {
		return nil, err
	}
	if len(s.Env) > 0 && !k.image.Extension {
		return nil, Refuse(ErrInvalid, "only a Python kernel takes environment variables for one execution")
	}
	m.Metadata = wire.Edit(nil, map[string]any{"cellblock": struct {
		Describe bool              `json:"describe"`
		Env      map[string]string `json:"env,omitempty"`
	}{s.Describe, s.Env}})
	run := &Run{k: k, submission: s, done: make(chan struct{}), result: Result{Fate: FateKept}}
	run.cell = &execution{request: request{message: m}, run: run, by: s.By, id: cmp.Or(s.ID, m.ID), code: s.Code, isAtomic: s.Atomic, timeout: s.Timeout}
	k.followNotebook()
	if err := k.step(func() {
		run.result.Files = k.record.FilesPhrase()
		k.touch()
		k.enqueueCell(run.cell)
	}); err != nil {
		return nil, err
	}
	select {
	case <-run.done:
		if run.err != nil {
			return nil, run.err
		}
	default:
	}
	return run, nil
}

// ID is the execution's id in the history.
func (r *Run) ID() string { return r.cell.id }

// Number is the execution's place in the history, or 0 while it is queued.
func (r *Run) Number() uint64 {
	r.k.mu.Lock()
	defer r.k.mu.Unlock()
	return r.cell.number
}

// AfterClose calls f in a goroutine once the session is deleted, or the gateway stops.
func (k *Kernel) AfterClose(f func()) { context.AfterFunc(k.ctx, f) }

// Wait returns the result. It gives an error if the code could not be run at all.
// The end of ctx ends only the wait.
func (r *Run) Wait(ctx context.Context) (Result, error) {
	select {
	case <-r.done:
		return r.result, r.err
	case <-r.k.ctx.Done():
		r.end(r.k.step(func() {}))
		return r.result, r.err
	case <-ctx.Done():
		return Result{}, ctx.Err()
	}
}

// Cancel withdraws the submission if it is queued, and interrupts it if it runs.
func (r *Run) Cancel() {
	k, e := r.k, r.cell
	_ = k.step(func() {
		switch {
		case slices.Contains(k.running, e):
			k.stop(e, session.StatusCancelled, "The cell was cancelled")
		case e.number == 0:
			e.stoppedAs = session.StatusCancelled
			if len(k.takeJobs(func(j *job) bool { return j.cell == e })) > 0 {
				k.cancelUnrun(e)
			}
		}
	})
}

func (k *Kernel) cancelUnrun(e *execution) {
	e.run.result.Execution = k.recordUnrun(e)
	k.commit()
	e.run.end(nil)
}

func (r *Run) end(err error) {
	r.once.Do(func() {
		r.err = err
		close(r.done)
	})
}

func (r *Run) observe(m *wire.Message) {
	if r.submission.Observe != nil {
		r.submission.Observe(m)
	}
}

func (r *Run) nextInput() string {
	if len(r.submission.Inputs) == 0 {
		r.refusedInputs++
		return "\x04" // end of file, which makes input() raise EOFError
	}
	input := r.submission.Inputs[0]
	r.submission.Inputs = r.submission.Inputs[1:]
	return input
}

// Ask calls an operation of the kernel-side extension, between cells.
func (k *Kernel) Ask(ctx context.Context, op string, arguments any) (*wire.Message, error) {
	if !k.image.Extension {
		return nil, Refuse(ErrConflict, "this session's kernel (%s) can't be inspected", k.image.Kernel.Language)
	}
	box, release, err := k.use(ctx, job{needsKernel: true})
	if err != nil {
		return nil, err
	}
	defer release()
	return machine.AskExtension(ctx, box, op, arguments)
}

// Sandbox wakes the session and keeps it from falling asleep by itself until
// release. It doesn't wait for a running cell. A rollback, restart or requested
// hibernation still ends the sandbox, and any checkpoint cuts its streams.
func (k *Kernel) Sandbox(ctx context.Context) (box machine.Machine, release func(), err error) {
	return k.use(ctx, job{needsKernel: true, isUrgent: true})
}

// use gives the sandbox in j's turn. Unless j is urgent, the queue waits for the release.
func (k *Kernel) use(ctx context.Context, j job) (machine.Machine, func(), error) {
	got := make(chan machine.Machine, 1)
	_ = k.step(func() { k.idleness.holds++ })
	holdsTurn := false
	release := sync.OnceFunc(func() {
		_ = k.step(func() {
			if holdsTurn {
				k.isTurnHeld = false
			}
			k.idleness.holds--
			k.idleness.unsaved = true
			k.touch()
		})
	})
	if err := k.exclusively(ctx, j, func(done func(error)) {
		if !j.isUrgent {
			holdsTurn, k.isTurnHeld = true, true
		}
		if got <- k.box; k.box == nil {
			done(errStopping)
		} else {
			done(nil)
		}
	}); err != nil {
		release()
		return nil, nil, err
	}
	return <-got, release, nil
}
