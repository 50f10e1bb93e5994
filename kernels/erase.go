package kernels

import (
	"context"
	"maps"
	"slices"

	"github.com/cellblock/cellblock/session"
)

const erasedPreview = "(erased)"

// ErasePreviews blanks what the variable table shows of the values that an
// execution set. Neither waking nor a rollback brings them back.
func (k *Kernel) ErasePreviews(ctx context.Context, number uint64) error {
	stored, err := k.m.cfg.Book.Variables(ctx, k.id) // a sleeping session's table is only there
	if err != nil {
		return err
	}
	err = k.step(func() {
		if !slices.Contains(k.record.Erased, number) {
			k.record.Erased = append(slices.Clone(k.record.Erased), number)
		}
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
