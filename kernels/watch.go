package kernels

import (
	"context"
	"encoding/json"
	"slices"
	"time"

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
	if w.result.Fate, w.result.Files = fateOf(c), k.record.FilesPhrase(); c.Fate == FateRolledBack {
		w.result.Variables = VariableDiff{}
	}
	delete(k.cells.watches, c.ID)
	k.keepAnswered(w)
	close(w.done)
}

func (k *Kernel) findCell(id string) *cells.Cell {
	all := k.cells.All()
	if at := slices.IndexFunc(all, func(c *cells.Cell) bool { return c.ID == id }); at >= 0 {
		return all[at]
	}
	return nil
}

// Watch finds an unanswered cell, which may be a notebook's, or from before a restart.
func (k *Kernel) Watch(id string) (w *Watch, found bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if c := k.findCell(id); c != nil {
		return k.watchOf(c), true
	}
	return nil, false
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

// Cancel is Kernel.Cancel, without the wait for the store.
func (w *Watch) Cancel() { _ = w.k.step(func() { w.k.cancelCell(w.cell) }) }

// A CellView is an unanswered cell at one moment.
type CellView struct {
	ID string
	// Number is its place in the history, or 0 while it has none.
	Number      uint64
	Stage       cells.Stage
	Code, By    string
	CodeBytes   int
	Accepted    time.Time
	Timeout     time.Duration
	Atomic      bool
	IsNotebook  bool
	Digest      []byte
	OutputBytes int
}

func viewOf(c *cells.Cell) CellView {
	return CellView{
		ID: c.ID, Number: c.Number, Stage: c.Stage, Code: c.Code, CodeBytes: len(c.Code), By: c.By, Accepted: c.Accepted, Timeout: c.Timeout,
		Atomic: c.IsAtomic, IsNotebook: !c.IsSubmission(), Digest: c.Digest, OutputBytes: c.OutputBytes,
	}
}

// View describes the cell. Its code is as it was sent, with any password that the history would mask.
func (w *Watch) View() CellView {
	w.k.mu.Lock()
	defer w.k.mu.Unlock()
	return viewOf(w.cell)
}

// Cells lists the unanswered cells in the order of their turns, as View describes them.
func (k *Kernel) Cells() (views []CellView) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, c := range k.cells.All() {
		views = append(views, viewOf(c))
	}
	return views
}

const (
	queuePage      = 100
	queueCodeBytes = 2 << 10
)

// Queue is Cells for users: a page of those that have not ended, with the start of their
// code, masked. All that it names is stored. It doesn't wake the session.
func (k *Kernel) Queue(ctx context.Context, offset int) (page []CellView, total int, err error) {
	k.mu.Lock()
	all := slices.DeleteFunc(k.cells.All(), func(c *cells.Cell) bool { return c.Stage == cells.Storing })
	for _, c := range all[min(offset, len(all)):min(offset+queuePage, len(all))] {
		view := viewOf(c)
		view.Code = k.journal.recorder.MaskStart(c.Code, queueCodeBytes)
		page = append(page, view)
	}
	k.mu.Unlock()
	if len(page) > 0 {
		err = k.confirm(ctx)
	}
	return page, len(all), err
}
