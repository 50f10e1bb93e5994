package kernels

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/session"
)

const (
	maxCheckpoints     = 64
	maxCheckpointBytes = 128
	// rescueName is the checkpoint that has the files which a restart could not keep.
	rescueName = "before-restart"
)

// Checkpoint saves the session's state once what is queued has run. A name that
// is in use moves to the new checkpoint, and the earlier one stays without it.
func (k *Kernel) Checkpoint(ctx context.Context, name string) (session.Checkpoint, error) {
	taken := make(chan session.Checkpoint, 1)
	if err := k.exclusively(ctx, cells.Job{}, func(done func(error)) {
		k.checkpoint(name, func(point session.Checkpoint, err error) {
			taken <- point
			done(err)
		})
	}); err != nil {
		return session.Checkpoint{}, err
	}
	return <-taken, cmp.Or(k.m.cfg.Book.Sync(), k.share(ctx))
}

func (k *Kernel) checkpoint(name string, done func(session.Checkpoint, error)) {
	name = strings.TrimSpace(name)
	err := checkName(name)
	if !hasRoomFor(k.record.Checkpoints, name) {
		err = Refuse(ErrConflict, "the session is at its limit of %d checkpoints; delete one first", maxCheckpoints)
	}
	if err != nil {
		done(session.Checkpoint{}, err)
		return
	}
	k.save(func(point session.Checkpoint, err error) {
		if err == nil {
			point.Created = time.Now().UTC()
			point = k.addCheckpoint(point, name)
			k.touch()
			k.commit()
			k.m.collector.soon()
		}
		done(point, err)
	})
}

func isNamed(name string) func(session.Checkpoint) bool {
	return func(point session.Checkpoint) bool { return name != "" && point.Name == name }
}

func (k *Kernel) addCheckpoint(point session.Checkpoint, name string) session.Checkpoint {
	point.ID, point.Name, point.FormerName = newID(), name, ""
	k.record.Checkpoints = withCheckpoint(k.record.Checkpoints, point)
	return point
}

func checkName(name string) error {
	if len(name) > maxCheckpointBytes || strings.ContainsFunc(name, unicode.IsControl) {
		return Refuse(ErrInvalid, "a name has at most %d bytes and no control characters", maxCheckpointBytes)
	}
	return nil
}

// findCheckpoint goes by id, then by name. An empty reference means the newest.
func (k *Kernel) findCheckpoint(ref string) (session.Checkpoint, error) {
	all := k.record.Checkpoints
	at := len(all) - 1
	if ref = strings.TrimSpace(ref); ref != "" {
		if at = slices.IndexFunc(all, func(c session.Checkpoint) bool { return c.ID == ref }); at < 0 {
			at = slices.IndexFunc(all, func(c session.Checkpoint) bool { return c.Name == ref })
		}
	}
	switch {
	case len(all) == 0:
		return session.Checkpoint{}, Refuse(ErrNotFound, "the session has no checkpoints")
	case at < 0:
		var labels []string
		for _, point := range all {
			labels = append(labels, label(point))
		}
		return session.Checkpoint{}, Refuse(ErrNotFound, "the session has no checkpoint %.130q; it has %s", ref, strings.Join(labels, ", "))
	}
	return all[at], nil
}

// Rollback returns the session, memory and files, to a checkpoint, once what is
// queued has run. The executions since stay in the history, marked as undone.
func (k *Kernel) Rollback(ctx context.Context, ref string) error {
	return k.exclusively(ctx, cells.Job{Revives: true}, func(done func(error)) {
		point, err := k.findCheckpoint(ref)
		if err != nil {
			done(err)
			return
		}
		k.touch()
		k.rollBack(point, false, done)
	})
}

// DeleteCheckpoint forgets a checkpoint. Its snapshot goes once nothing else,
// such as a fork or recovery from a crash, needs it.
func (k *Kernel) DeleteCheckpoint(ctx context.Context, ref string) error {
	var point session.Checkpoint
	if err := k.await(ctx, func(done func(error)) {
		var err error
		if point, err = k.findCheckpoint(ref); err == nil {
			k.record.Checkpoints = slices.DeleteFunc(slices.Clone(k.record.Checkpoints), func(c session.Checkpoint) bool { return c.ID == point.ID })
			k.commit()
		}
		done(err)
	}); err != nil {
		return err
	}
	k.m.collector.collect(point.Snapshot)
	return nil
}

// A source is a state to start other sessions from. Its snapshot is held until release.
type source struct {
	record  session.Record
	point   session.Checkpoint
	release func()
}

// source finds a checkpoint, or with an empty reference saves the present state.
func (k *Kernel) source(ctx context.Context, ref string) (source, error) {
	found := make(chan source, 1)
	offer := func(done func(error)) func(session.Checkpoint, error) {
		return func(point session.Checkpoint, err error) {
			if err == nil {
				release := k.m.collector.hold(point.Snapshot)
				context.AfterFunc(ctx, release) // in case the caller has given up
				found <- source{k.record, point, release}
			}
			done(err)
		}
	}
	var err error
	if ref == "" {
		err = k.exclusively(ctx, cells.Job{}, func(done func(error)) { k.save(offer(done)) })
	} else {
		err = k.await(ctx, func(done func(error)) { offer(done)(k.findCheckpoint(ref)) })
	}
	if err != nil {
		return source{}, err
	}
	from := <-found
	return from, k.m.fetch(ctx, k.id, from.point.Snapshot)
}
