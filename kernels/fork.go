package kernels

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/cellblock/cellblock/session"
)

const maxForks = 64

// ForkOptions say how to fork a session.
type ForkOptions struct {
	Count int
	// Checkpoint is an id or a name; without one the present state is forked.
	Checkpoint string
	// Reseed gives each fork its own random state.
	Reseed bool
}

// Fork starts copies of the session: all of them, or none.
func (k *Kernel) Fork(ctx context.Context, o ForkOptions) ([]*Kernel, error) {
	if o.Count < 1 || o.Count > maxForks {
		return nil, refuse(ErrInvalid, "the count of forks must be from 1 to %d, not %d", maxForks, o.Count)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	from, err := k.source(ctx, o.Checkpoint)
	if err != nil {
		return nil, err
	}
	defer from.release()
	records := make([]session.Record, o.Count)
	for i := range records {
		records[i] = k.m.newRecord(k.tenant)
		records[i].Labels, records[i].Expires = from.record.Labels, from.record.Expires
		records[i].Parent = &session.Origin{Session: k.id, Execution: from.point.Timeline.Last}
		if o.Checkpoint != "" {
			records[i].Parent.Checkpoint = from.point.ID
		}
	}
	forks := make([]*Kernel, o.Count)
	indexes := make([]int, o.Count)
	for i := range indexes {
		indexes[i] = i
	}
	inParallel(indexes, func(i int) {
		var err error
		if forks[i], err = k.m.startCopy(ctx, records[i], from, o.Reseed); err != nil {
			cancel(err)
		}
	})
	if !slices.Contains(forks, nil) {
		return forks, nil
	}
	inParallel(forks, func(fork *Kernel) {
		if fork != nil {
			_ = fork.Delete() // the first failure is the one to report
		}
	})
	return nil, context.Cause(ctx)
}

// inherit gives record what a copy of the source must share with it.
func inherit(record session.Record, from source) session.Record {
	record.KernelName = cmp.Or(record.KernelName, from.record.KernelName)
	record.Image, record.Limits = from.record.Image, from.record.Limits
	record.Env, record.Dir = mergeMaps(from.record.Env, record.Env), cmp.Or(record.Dir, from.record.Dir)
	record.Timeline, record.Run, record.Recovery = from.point.Timeline, from.point.Run, &from.point
	return record
}

// startCopy starts a session from a source, with its history and variables. The
// record's own env and working directory are applied on top.
func (m *Manager) startCopy(ctx context.Context, own session.Record, from source, reseed bool) (*Kernel, error) {
	image, err := m.cfg.Images.ByID(from.record.Image)
	if err != nil {
		return nil, err
	}
	record := inherit(own, from)
	return m.start(ctx, record, image, func(ctx context.Context) (*machine, error) {
		if err := m.cfg.Book.CopyHistory(ctx, from.record.ID, record, from.point.Timeline.Last); err != nil {
			return nil, fmt.Errorf("copy the history: %w", err)
		}
		got, err := m.bootCheckpoint(ctx, image, from.point, renewal{Reseed: reseed})
		if err != nil || !image.Extension {
			return got, err
		}
		return m.finishing(got.box, func() (*machine, error) { return got, activate(ctx, got.box, own.Env, own.Dir) })
	})
}
