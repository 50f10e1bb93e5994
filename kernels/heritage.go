package kernels

import (
	"context"
	"errors"
	"slices"

	"github.com/cellblock/cellblock/session"
)

// forkStartName is the checkpoint at which a fork began.
const forkStartName = "fork-start"

// isForkOf is false for a session that began from a publication. That names the publisher as
// its parent too, but has a life of its own.
func (v View) isForkOf(id string) bool {
	return v.Parent != nil && v.Parent.Session == id && (v.FromPublication == "" || !v.LifeBegan.IsZero())
}

// isInPastOf reports whether the state at start came from that at point. One that a rollback or a restart has left behind did not.
func isInPastOf(point, start session.Checkpoint) bool {
	if point.Snapshot == start.Snapshot {
		return true
	}
	return point.Run == start.Run && point.Timeline.LeadsTo(start.Timeline) && (point.Timeline.Last < start.Timeline.Last || !point.Created.After(start.Created))
}

// checkpointsOfFork gives the session's checkpoints up to start, and then one for start itself.
// Their snapshots are on this node, from which a fork fills its own part of a cluster's
// bucket, and are held until ctx ends.
func (k *Kernel) checkpointsOfFork(ctx context.Context, start session.Checkpoint) ([]session.Checkpoint, error) {
	var past, kept []session.Checkpoint
	if err := k.step(func() {
		for _, point := range k.record.Checkpoints {
			if isInPastOf(point, start) {
				context.AfterFunc(ctx, k.m.collector.hold(point.Snapshot))
				point.Reseeds = point.Reseeds || start.Reseeds
				past = append(past, point)
			}
		}
	}); err != nil {
		return nil, err
	}
	for _, point := range past {
		// One that is damaged or gone is of no use to the parent either, and must not stop the fork.
		if err := k.m.fetch(ctx, k.id, point.Snapshot); errors.Is(err, ErrBusy) {
			return nil, err
		} else if err == nil && k.m.cfg.Snapshots.Get(point.Snapshot).Err == nil {
			kept = append(kept, point)
		}
	}
	if !hasRoomFor(kept, forkStartName) {
		kept = slices.Delete(kept, 0, 1)
	}
	return withCheckpoint(kept, session.Checkpoint{
		ID: newID(), Name: forkStartName, Snapshot: start.Snapshot, Created: start.Created, Timeline: start.Timeline, Run: start.Run, Reseeds: start.Reseeds,
	}), ctx.Err()
}
