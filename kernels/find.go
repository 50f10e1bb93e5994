package kernels

import (
	"context"

	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/session"
)

// searchedExecutions is how far back the history is searched for an id.
const searchedExecutions = 4096

// Find gives the execution that has an id, whether it is queued, running or has ended,
// and whichever gateway accepted it. It doesn't wake the session.
func (k *Kernel) Find(ctx context.Context, id string) (*Watch, error) {
	known := func() *Watch {
		k.mu.Lock()
		defer k.mu.Unlock()
		return k.known(id)
	}
	w := known()
	if w == nil && isKeyed(id) {
		if err := k.loadKeys(ctx); err != nil {
			return nil, err
		}
		w = known()
	}
	if w != nil {
		return w, nil
	}
	if err := k.searchHistory(ctx, k.View().Record, 0, func(e session.Execution) bool {
		if e.ID == id {
			w = k.recorded(session.Key{ID: id, Number: e.Number})
		}
		return w == nil
	}); err != nil {
		return nil, err
	}
	if w == nil {
		return nil, Refuse(ErrNotFound, "none of the session's last %d executions has the id %.80q", searchedExecutions, id)
	}
	return w, nil
}

// known is Find as far as memory goes.
func (k *Kernel) known(id string) *Watch {
	if w := k.cells.watches[id]; w != nil {
		return w
	}
	if w := k.cells.backlog.ended[id]; w != nil {
		return w
	}
	if key, isUsed := k.cells.keys.byID[id]; isUsed {
		return k.recorded(key)
	}
	return nil
}

func (k *Kernel) recorded(key session.Key) *Watch {
	return &Watch{k: k, cell: &cells.Cell{ID: key.ID, Number: key.Number, Digest: key.Digest}, isRecorded: true}
}

// IsRecorded says that the execution has ended, and that only the history has its outputs.
func (w *Watch) IsRecorded() bool { return w.isRecorded }

// readResult has what the history can tell.
func (w *Watch) readResult(ctx context.Context) (Result, error) {
	record := w.k.View().Record
	e, err := w.k.m.cfg.Book.Execution(ctx, record, w.cell.Number)
	result := Result{Execution: e, Files: record.FilesPhrase()}
	if e.Undone {
		result.Fate = FateRolledBack
	}
	return result, err
}

// searchHistory visits the newest executions before a number, or all of them for 0, newest
// first, until visit returns false.
func (k *Kernel) searchHistory(ctx context.Context, record session.Record, before uint64, visit func(session.Execution) bool) error {
	query := session.Query{After: record.Timeline.Last - min(record.Timeline.Last, searchedExecutions), Before: before, Descending: true}
	for {
		page, err := k.m.cfg.Book.History(ctx, record, query)
		if err != nil {
			return err
		}
		for _, e := range page.Executions {
			if query.Before = e.Number; !visit(e) {
				return nil
			}
		}
		if !page.More {
			return nil
		}
	}
}
