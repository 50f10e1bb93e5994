package kernels

import (
	"context"
	"slices"
	"time"

	"github.com/cellblock/cellblock/kernels/cells"
)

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
		view.Code = k.journal.recorder.MaskStart(k.maskable(c.Code), queueCodeBytes)
		page = append(page, view)
	}
	k.mu.Unlock()
	if len(page) > 0 {
		err = k.confirm(ctx)
	}
	return page, len(all), err
}
