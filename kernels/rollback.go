package kernels

import (
	"context"
	"fmt"

	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/session"
)

// rollBack swaps the sandbox for one restored from a checkpoint. The present one
// runs on until that has worked. An undo must work even where there is no room for a
// second sandbox, so the session then sleeps at the checkpoint.
func (k *Kernel) rollBack(to session.Checkpoint, isUndo bool, done func(error)) {
	from, release := k.phase, k.holdWhileBooting(&to)
	record, how := k.record, machine.Renewal{Session: k.sandbox.kernelSession}
	var variables []session.Variable
	k.boot(func(ctx context.Context) (*booted, error) {
		got, err := k.m.bootCheckpoint(ctx, k.image, record, to, how)
		if isUndo && isPassing(err) {
			variables, _ = k.m.snapshotVariables(to.Snapshot) // else waking fills the table
		}
		return got, err
	},
		func(got *booted, err error) {
			defer release()
			if err != nil && (!isUndo || !isPassing(err)) {
				k.become(from)
				done(failedRollback(err))
				return
			}
			if k.leaveFor(to); err != nil {
				k.giveWayTo(to, variables)
			} else {
				k.returnTo(to)
				k.install(got)
			}
			done(nil)
		})
}

func failedRollback(err error) error {
	return fmt.Errorf("the rollback failed, and the session is as it was: %w", err)
}

// leaveFor ends what was under way in the state that a rollback leaves.
func (k *Kernel) leaveFor(to session.Checkpoint) {
	k.failRequests(ending{name: "RolledBack", text: "The session was rolled back.", fate: FateRolledBack})
	k.log(audit.Event{Type: audit.Session, Action: "rollback", Execution: to.Timeline.Last})
	k.loseCommandsToRollback(to)
	k.record.Unsaved = session.Actions{}
}

// returnTo makes the record that of a session at a checkpoint.
func (k *Kernel) returnTo(point session.Checkpoint) { k.takeStateOf(point, k.followRollback(point)) }

// takeStateOf is returnTo with the trail that follows. A point without a snapshot is a clean kernel.
func (k *Kernel) takeStateOf(point session.Checkpoint, trail session.Trail) {
	k.record.Timeline, k.record.Run, k.record.Recovery = k.record.Timeline.RolledBackTo(point.Timeline), point.Run, &point
	if point.Snapshot == "" {
		k.record.Recovery = nil
	}
	// A session that has moved, and never woken, leaves a state that only the bucket had.
	k.setTrail(trail.Without(func(p session.UndoPoint) bool { return p.Snapshot != point.Snapshot && k.m.isMissing(p) }))
	k.meter.IsUnsaved, k.meter.HasStirred, k.undoing.isChanged = false, false, false
	k.undoing.pace.Met()
}

// sleepAt is returnTo without a sandbox: the record is that of a sleeping session.
func (k *Kernel) sleepAt(point session.Checkpoint, variables []session.Variable) {
	k.replaceVariables(variables)
	k.returnTo(point)
	k.record.Sandbox, k.record.Asleep, k.variables.byName = "", &point, nil
	k.record.LinkEpoch, k.record.LinkReceived = "", 0
}

// giveWayTo ends a boot that found no room, by sleeping at a checkpoint.
func (k *Kernel) giveWayTo(point session.Checkpoint, variables []session.Variable) {
	k.stopFeed()
	old := k.sandbox.machine
	k.forgetSandbox()
	k.sleepAt(point, variables)
	k.become(asleep)
	k.commit()
	k.discard(old)
}
