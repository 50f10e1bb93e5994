package kernels

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/session"
)

const maxForks = 64

// ForkOptions say how to fork a session.
type ForkOptions struct {
	Count int
	// Checkpoint is an id or a name, and Before the number of an execution. With neither,
	// the present state is forked.
	Checkpoint string
	Before     uint64
	// Reseed gives each fork its own random state.
	Reseed bool
	// Labels are set on top of the parent's.
	Labels map[string]string
	// Lifetime counts from now; zero is as long as the limits allow. Without one, a fork expires with its parent.
	Lifetime *time.Duration
	// By names the caller's token, for the audit log.
	By string
}

// applyTo gives a fork its labels and its end. It is no way around the limit on lifetime.
func (o ForkOptions) applyTo(record *session.Record, parent session.Record) error {
	resumeClocks(&parent)
	record.Labels, record.Limits = mergeMaps(parent.Labels, o.Labels), parent.Limits
	record.LifeBegan, record.Expires, record.Pause = parent.StartOfLife(), parent.Expires, parent.Pause
	if err := checkLabels(record.Labels); err != nil || o.Lifetime == nil {
		return err
	}
	return setLifetime(record, *o.Lifetime)
}

func (o ForkOptions) check(parent session.Record) error {
	switch {
	case o.Count < 1 || o.Count > maxForks:
		return Refuse(ErrInvalid, "the count of forks must be from 1 to %d, not %d", maxForks, o.Count)
	case o.Checkpoint != "" && o.Before != 0:
		return Refuse(ErrInvalid, "a fork begins at a checkpoint or before an execution, not both")
	}
	return o.applyTo(&session.Record{}, parent)
}

func (k *Kernel) forkSource(ctx context.Context, o ForkOptions) (source, error) {
	if o.Before != 0 {
		return k.sourceBefore(ctx, o.Before)
	}
	return k.source(ctx, o.Checkpoint)
}

// Fork starts copies of the session: all of them, or none.
func (k *Kernel) Fork(ctx context.Context, o ForkOptions) ([]*Kernel, error) {
	if err := o.check(k.View().Record); err != nil { // before any wait for the queue
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	from, err := k.forkSource(ctx, o)
	if err != nil {
		return nil, err
	}
	defer from.release()
	from.point.Reseeds = from.point.Reseeds || o.Reseed
	checkpoints, err := k.checkpointsOfFork(ctx, from.point)
	if err != nil {
		return nil, err
	}
	records := make([]session.Record, o.Count)
	for i := range records {
		records[i] = k.m.newRecord(k.tenant)
		if err := o.applyTo(&records[i], from.record); err != nil {
			return nil, err
		}
		records[i].EarlierCPU = k.View().CPU // nor is it a way around the limit on CPU time
		records[i].Checkpoints = checkpoints
		records[i].Ports = k.View().Ports // its id gives them other addresses and secrets
		records[i].Parent = &session.Origin{Session: k.id, Execution: from.point.Timeline.Last}
		if o.Count > 1 {
			records[i].Batch = records[0].ID
		}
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
		if forks[i], err = k.m.startCopy(ctx, inherit(records[i], from), from, o); err != nil {
			cancel(err)
		}
	})
	// A session that was deleted meanwhile may have had no history left to copy.
	if err = cmp.Or(context.Cause(ctx), k.Err()); err == nil && o.Count > 1 {
		err = commitBatch(ctx, forks)
	}
	if err == nil {
		err = k.m.list(forks...)
	}
	if err == nil {
		return forks, nil
	}
	undo := func(fork *Kernel) {
		if fork != nil {
			_ = fork.Delete() // the first failure is the one to report
		}
	}
	undo(forks[0]) // first, since without it a crash spares none of the others
	inParallel(forks[1:], undo)
	return nil, err
}

// commitBatch makes forks outlive a crash, all with one write to the first. The others
// stop naming it only once the store has that, so no gateway sees them committed without it.
func commitBatch(ctx context.Context, forks []*Kernel) error {
	leaveBatch := func(record *session.Record) bool {
		record.Batch = ""
		return true
	}
	first := forks[0]
	if err := first.EditRecord(leaveBatch); err != nil {
		return err
	}
	if err := first.m.blameDisk(first.m.cfg.Book.Flush()); err != nil {
		return err
	}
	if err := first.confirm(ctx); err != nil {
		return err
	}
	for _, fork := range forks[1:] {
		_ = fork.EditRecord(leaveBatch) // else whoever adopts it does
	}
	_ = first.m.confirm(ctx) // all are kept anyway; this lets any node list them
	return nil
}

// inherit gives record what a copy of the source must share with it.
func inherit(record session.Record, from source) session.Record {
	record.KernelName = cmp.Or(record.KernelName, from.record.KernelName)
	record.Image, record.FromPublication, record.Limits = from.record.Image, from.record.FromPublication, from.record.Limits
	record.Profile, record.Isolation, record.Network = from.record.Profile, from.record.Isolation, from.record.Network
	record.Sudo, record.Traffic = from.record.Sudo, from.record.Traffic
	record.HasComms, record.HasMoved = from.record.HasComms, from.record.HasMoved
	// Later numbers will be the copy's own executions.
	record.Erased = slices.DeleteFunc(slices.Clone(from.record.Erased), func(number uint64) bool { return number > from.point.Timeline.Last })
	record.Asked = new(askedBy(from.record))
	record.LostCommands.LastBegan = from.record.LostCommands.LastBegan // it has copies of the commands
	record.Workspace, record.DataSets, record.HistoryBytes = from.record.Workspace, from.record.DataSets, from.record.HistoryBytes
	record.HistoryExtraBytes = from.record.HistoryExtraBytes
	record.Env, record.Dir = mergeMaps(from.record.Env, record.Env), cmp.Or(record.Dir, from.record.Dir)
	record.Timeline, record.Run, record.Recovery = from.point.Timeline, from.point.Run, &from.point
	return record
}

// startCopy starts a session that has inherited from a source, with its history
// and variables.
func (m *Manager) startCopy(ctx context.Context, record session.Record, from source, o ForkOptions) (*Kernel, error) {
	image, err := m.cfg.Images.ByID(from.record.Image)
	if err != nil {
		return nil, err
	}
	if saved := m.cfg.Snapshots.Get(from.point.Snapshot); saved.Err == nil { // else the restore fails
		record.Limits = saved.Setup.Limits.Over(record.Limits)
	}
	if err := m.holdToProfile(&record); err != nil {
		return nil, err
	}
	if from.record.Recording == Replaying && from.record.Publication == nil {
		if err := m.replayFrom(from.record, &record); err != nil {
			return nil, err
		}
	}
	return m.start(ctx, record, image, o.By, func(ctx context.Context, record session.Record) (*booted, error) {
		if err := m.cfg.Book.CopyHistory(ctx, from.record.ID, record, from.point.Timeline.Last); err != nil {
			return nil, fmt.Errorf("copy the history: %w", err)
		}
		got, err := m.bootCheckpoint(ctx, image, record, from.point, machine.Renewal{Reseed: o.Reseed})
		if err != nil || !image.Extension {
			return got, err
		}
		// Only what differs, so that changes made by the source's code stay.
		env, dir := maps.Clone(record.Env), record.Dir
		maps.DeleteFunc(env, func(name, value string) bool {
			inherited, isSet := from.record.Env[name]
			return isSet && inherited == value
		})
		if dir == from.record.Dir {
			dir = ""
		}
		return m.finishing(got.Machine, func() (*booted, error) {
			return got, explainActivation(machine.Activate(ctx, got.Machine, env, dir))
		})
	})
}
