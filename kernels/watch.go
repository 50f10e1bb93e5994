package kernels

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/session"
)

// A Fate is what became of a session's state in an execution.
type Fate = cells.Fate

// The fates of a session's state.
const (
	FateKept       = cells.FateKept
	FateRolledBack = cells.FateRolledBack
	FateRecovered  = cells.FateRecovered
	FateLost       = cells.FateLost
)

// A Result is how a cell ended. Its outputs went to Observe, and to the history.
type Result struct {
	Execution session.Execution
	Variables VariableDiff
	Fate      Fate
	// Files names those that a rollback takes back.
	Files string
	// Report is the kernel-side extension's whole report, and is untrusted.
	Report json.RawMessage
}

// A Watch waits for one cell's answer. The cell goes on without it, in this gateway or the next.
type Watch struct {
	k       *Kernel
	cell    *cells.Cell
	observe func(*wire.Message)
	result  Result
	// toSender answers a notebook's cell that never ran.
	toSender []*wire.Message
	done     chan struct{}
	backlog  *backlog // until there is an observer
	// hasMissed says that the cell began under another gateway, and isRecorded that it has left memory.
	hasMissed, isRecorded bool
}

func (k *Kernel) watchOf(c *cells.Cell) *Watch {
	w := k.cells.watches[c.ID]
	if w == nil {
		if w = (&Watch{k: k, cell: c, done: make(chan struct{})}); k.cells.watches == nil {
			k.cells.watches = map[string]*Watch{}
		}
		k.cells.watches[c.ID] = w
	}
	return w
}

func (k *Kernel) endWatch(c *cells.Cell) {
	w := k.watchOf(c)
	if w.result.Fate, w.result.Files = cmp.Or(c.Fate, FateKept), k.record.FilesPhrase(); c.Fate == FateRolledBack {
		w.result.Variables = VariableDiff{}
	}
	delete(k.cells.watches, c.ID)
	k.keepAnswered(w)
	close(w.done)
}

// Watch finds an unanswered cell, which may be a notebook's, or from before a restart.
func (k *Kernel) Watch(id string) (w *Watch, found bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	w, found = k.cells.watches[id]
	return w, found
}

// ID is the execution's id in the history.
func (w *Watch) ID() string { return w.cell.ID }

// Number is the execution's place in the history, or 0 while it is queued.
func (w *Watch) Number() uint64 {
	w.k.mu.Lock()
	defer w.k.mu.Unlock()
	return w.cell.Number
}

// Answered is closed with the cell's answer. It is nil if IsRecorded.
func (w *Watch) Answered() <-chan struct{} { return w.done }

// Stored returns once the cell would outlive the gateway, and in a cluster its node.
func (w *Watch) Stored(ctx context.Context) error { return w.k.confirm(ctx) }

// Wait returns the result. It gives an error if the code could not be run at all, or
// if the session has left this gateway. The end of ctx ends only the wait.
func (w *Watch) Wait(ctx context.Context) (Result, error) {
	if w.isRecorded {
		return w.readResult(ctx)
	}
	select {
	case <-w.done:
	case <-w.k.tasks.ctx.Done():
	case <-ctx.Done():
		return Result{}, ctx.Err()
	}
	select {
	case <-w.done:
		return w.result, w.cell.Refusal
	default:
		return Result{}, w.k.Err()
	}
}
