package kernels

import (
	"context"
	"maps"
	"slices"

	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/session"
)

const erasedPreview = "(erased)"

// Erase removes an ended execution's code, outputs and previews of variables for good,
// and the undo points that hold it. by names the caller's token.
func (k *Kernel) Erase(ctx context.Context, number uint64, by string) error {
	if err := k.awaitAnswer(ctx, number); err != nil {
		return err
	}
	// The previews go first, so that the journal, which the book then trims, keeps no old ones.
	if err := k.erasePreviews(ctx, number); err != nil {
		return err
	}
	record := k.View().Record
	if err := k.m.cfg.Book.Erase(ctx, record, number); err != nil {
		return err
	}
	k.m.cfg.Audit.Record(audit.Event{Type: audit.Erasure, Session: k.id, Tenant: record.Tenant, Token: by, Execution: number})
	return nil
}

// awaitAnswer refuses an execution that has not ended, and waits for one whose answer is on its way.
func (k *Kernel) awaitAnswer(ctx context.Context, number uint64) error {
	if number == 0 || number > k.View().Timeline.Last {
		return Refuse(ErrNotFound, "the session has no execution %d", number)
	}
	for _, c := range k.Cells() {
		if c.Number != number {
			continue
		}
		if c.Stage != cells.Storing {
			return Refuse(ErrConflict, "execution %d is still running; cancel it, and then erase it", number)
		}
		if w, isUnanswered := k.Watch(c.ID); isUnanswered {
			_, _ = w.Wait(ctx) // a refused cell is erased too, and the next step meets any other error
		}
	}
	return ctx.Err()
}

// erasePreviews blanks what the variable table shows of the values that an
// execution set. Neither waking nor a rollback brings them back.
func (k *Kernel) erasePreviews(ctx context.Context, number uint64) error {
	stored, err := k.m.cfg.Book.Variables(ctx, k.id) // a sleeping session's table is only there
	if err != nil {
		return err
	}
	err = k.step(func() {
		for _, w := range k.cells.backlog.ended {
			if w.cell.Number == number {
				k.dropBacklog(w)
			}
		}
		if !slices.Contains(k.record.Erased, number) {
			k.record.Erased = append(slices.Clone(k.record.Erased), number)
		}
		k.dropPointsWith(number)
		if k.variables.byName != nil {
			k.replaceVariables(slices.Collect(maps.Values(k.variables.byName)))
		} else {
			for i, variable := range stored {
				stored[i] = unlessErased(k.record.Erased, variable)
			}
			k.variables.change = &session.VariableChange{Reset: true, Set: stored}
		}
		k.record.Shares++ // so that a copy of the record counts as later than any that lacks the erasure
		k.commit()
	})
	if err != nil {
		return err
	}
	if err = k.confirm(ctx); err == nil {
		k.m.cfg.Cluster.ShareRecord(ctx, k.View().Record)
	}
	return err
}

func unlessErased(erased []uint64, v session.Variable) session.Variable {
	if slices.Contains(erased, v.Execution) {
		v.Preview, v.Columns = erasedPreview, nil
	}
	return v
}
