package kernels

import (
	"time"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/cells"
)

// A submission's output can come before its caller observes it: for an instant after
// Submit, and after a restart or a move until the caller is back. It waits in a backlog.

const (
	// maxBacklogBytes is for all of a session's cells. The history has what doesn't fit.
	maxBacklogBytes = 4 << 20
	// backlogLife counts from a cell's answer.
	backlogLife = time.Minute
)

// backlogs are a session's.
type backlogs struct {
	bytes int
	ended map[string]*Watch
}

// A backlog is one cell's.
type backlog struct {
	messages []*wire.Message
	bytes    int
}

// awaitObserver starts a backlog, for a cell whose caller wants its output.
func (k *Kernel) awaitObserver(c *cells.Cell) {
	if w := k.watchOf(c); c.OutputBytes > 0 && w.observe == nil {
		w.backlog = &backlog{}
	}
}

// passOn gives a cell's output message to its caller.
func (k *Kernel) passOn(c *cells.Cell, m *wire.Message) {
	c.Outputs++
	switch w := k.cells.watches[c.ID]; {
	case w == nil:
	case w.observe != nil:
		w.observe(m)
	case k.growBacklog(w, m.Size()):
		w.backlog.messages = append(w.backlog.messages, m)
	}
}

// growBacklog drops a backlog that has no room.
func (k *Kernel) growBacklog(w *Watch, bytes int) bool {
	if w.backlog == nil || k.cells.backlog.bytes+bytes > maxBacklogBytes {
		k.dropBacklog(w)
		return false
	}
	w.backlog.bytes, k.cells.backlog.bytes = w.backlog.bytes+bytes, k.cells.backlog.bytes+bytes
	return true
}

func (k *Kernel) dropBacklog(w *Watch) {
	if w.backlog != nil {
		k.cells.backlog.bytes -= w.backlog.bytes
	}
	if w.backlog = nil; k.cells.backlog.ended[w.cell.ID] == w {
		delete(k.cells.backlog.ended, w.cell.ID)
	}
}

// keepAnswered leaves an answered cell that no one has observed yet to be found for a while.
func (k *Kernel) keepAnswered(w *Watch) {
	if w.cell.Refusal != nil || !k.growBacklog(w, w.cell.Message.Size()+len(w.result.Report)) {
		k.dropBacklog(w) // the key of a refused cell is free
		return
	}
	if k.cells.backlog.ended == nil {
		k.cells.backlog.ended = map[string]*Watch{}
	}
	k.cells.backlog.ended[w.cell.ID] = w
	k.after(backlogLife, func() { k.dropBacklog(w) })
}

// Observe has a cell's output messages go to observe, in place of any earlier observer. It
// starts with those that have waited, after telling begin how many came before them, and
// whether that is surely none. Both are bound by the rules of Submission.Observe.
func (w *Watch) Observe(begin func(missed uint64, isWhole bool), observe func(*wire.Message)) {
	w.k.mu.Lock()
	defer w.k.mu.Unlock()
	var waiting []*wire.Message
	if w.backlog != nil {
		waiting = w.backlog.messages
	}
	missed := w.cell.Outputs - uint64(len(waiting))
	begin(missed, missed == 0 && !w.hasMissed) // an earlier release didn't count them
	for _, m := range waiting {
		observe(m)
	}
	w.k.dropBacklog(w)
	w.observe = observe
}
