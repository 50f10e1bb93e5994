package kernels

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cellblock/cellblock/internal/refusal"
	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/session"
)

const tidyTimeout = 2 * time.Second

// errDiedInSave keeps a dead kernel's snapshot from replacing the point of recovery.
var errDiedInSave = Refuse(ErrConflict, "the snapshot was not saved, since the kernel died")

// save takes a snapshot, which becomes the point of recovery and an undo point, and goes on.
func (k *Kernel) save(done func(session.Checkpoint, error)) {
	if k.phase == asleep {
		done(*k.record.Asleep, nil)
		return
	}
	k.afterWrites(func() { k.saveNow(done) })
}

func (k *Kernel) saveNow(done func(session.Checkpoint, error)) {
	k.become(saving)
	draft, unsave := k.draftSnapshot(false), k.meter.BeginSave()
	if k.isBetweenCells() {
		k.addPendingPoint(draft.point)
	}
	k.spawn(func() {
		defer draft.release()
		began := time.Now()
		err := draft.write(k.tasks.ctx)
		_ = k.step(func() {
			k.become(live)
			if err == nil && k.sandbox.death != nil {
				err = errDiedInSave
			}
			k.meter.Saved(began, time.Now(), err)
			k.settlePoint(draft.point.Snapshot, draft.isStill, err)
			if err != nil || k.cells.MayStillUndo() { // the undo needs the present point of recovery
				unsave()
			} else {
				k.setRecovery(draft.point)
				k.commit()
				k.m.collector.soon()
			}
			done(draft.point, err)
		})
	})
}

// A snapshotDraft is what a snapshot needs from its session, gathered under the
// lock so that it can be written outside it.
type snapshotDraft struct {
	point   session.Checkpoint
	write   func(context.Context) error
	release func()
	// isStill is as an undo point's, once write has returned.
	isStill bool
}

// newCheckpoint names a snapshot that is about to be taken.
func newCheckpoint(record session.Record) session.Checkpoint {
	id := newID()
	return session.Checkpoint{ID: id, Snapshot: id, Created: time.Now().UTC(), Timeline: record.Timeline, Run: record.Run}
}

func (k *Kernel) draftOf(point session.Checkpoint) machine.Draft {
	return machine.Draft{
		ID: point.Snapshot, Session: k.id, Spec: machineSpec(k.image, k.record), Variables: slices.Collect(maps.Values(k.variables.byName)),
		KernelInfo: k.sandbox.kernelInfo, KernelSession: k.sandbox.kernelSession,
	}
}

// draftSnapshot with isLast leaves the sandbox paused, since it would do again,
// after waking, whatever it did after the snapshot.
func (k *Kernel) draftSnapshot(isLast bool) *snapshotDraft {
	point, box := newCheckpoint(k.record), k.sandbox.machine
	draft := k.draftOf(point)
	isForStop := isLast && k.residency.isLeaving()
	canTidy := k.image.Extension && !k.cells.IsRunning() && len(k.direct.busy) == 0
	isDead, pid := k.sandbox.death != nil, k.sandbox.kernelPID
	d := &snapshotDraft{point: point, release: k.m.collector.hold(point.Snapshot)}
	d.write = func(ctx context.Context) (err error) {
		if isDead {
			return errDiedInSave
		}
		if !isForStop { // a quota must not cost a tenant what it has
			if err := k.m.checkStorage(k.tenant); err != nil {
				return err
			}
		}
		if canTidy {
			k.leaveOldFolder(ctx, box)
			if d.isStill, err = tidy(ctx, box, false); err != nil {
				return err
			}
			connections, _ := k.network.Traffic()
			d.isStill = d.isStill && connections == 0
		}
		if isLast {
			if err := box.Pause(ctx); err != nil {
				return err
			}
		}
		if err := k.m.writeSnapshot(ctx, box, draft); err != nil {
			return err
		}
		if err := checkAlive(ctx, box, pid); err != nil || !isLast {
			return err
		}
		// The sandbox ends next, so the record that names the snapshot must not be lost.
		if err := k.m.cfg.Book.Sync(); err != nil {
			return Refuse(ErrStorage, "the snapshot could not be recorded, and the session runs on: %v", err)
		}
		return nil
	}
	return d
}

// checkAlive follows a snapshot, which has a live kernel if the sandbox still has. The link can't
// tell: news of a death may be on its way, and a paused guest sends none.
func checkAlive(ctx context.Context, box machine.Machine, pid int) error {
	if pid == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, machine.AnswerTimeout)
	defer cancel()
	switch isAlive, err := box.HasProcess(ctx, pid); {
	case err == nil && !isAlive:
		return errDiedInSave
	case err != nil && machine.IsRunning(box): // else the snapshot is all that is left of it
		return fmt.Errorf("the snapshot was not saved, since the sandbox did not say whether its kernel lives: %w", err)
	}
	return nil
}

// tidy fails only for a kernel that is gone. A snapshot works without a slow or refused one.
// isStill says that nothing in the sandbox runs until the next request.
func tidy(ctx context.Context, box machine.Machine, isBrief bool) (isStill bool, err error) {
	timeout := tidyTimeout
	if isBrief {
		timeout = briefTidyTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for range 5 { // the link may be dialling again
		reply, err := machine.AskExtension(ctx, box, "tidy", map[string]bool{"brief": isBrief})
		if err == nil {
			return string(wire.Field(reply.Content, "still")) == "true", nil
		}
		if refused := (*ExtensionError)(nil); errors.As(err, &refused) || !wait.Sleep(ctx, 100*time.Millisecond) {
			return false, nil
		}
	}
	return false, errDiedInSave
}

func (m *Manager) writeSnapshot(ctx context.Context, box machine.Machine, draft machine.Draft) error {
	ctx, cancel := context.WithTimeout(ctx, machine.SaveTimeout)
	defer cancel()
	err := box.Save(ctx, draft)
	for room := int64(firstDiskRoom); errors.Is(err, machine.ErrDiskFull) && m.makeRoomOnDisk(room); room *= 2 {
		err = box.Save(ctx, draft)
	}
	if err == nil {
		return nil
	}
	m.counters.snapshotFailures.Add(1)
	if errors.Is(err, machine.ErrQuota) || errors.Is(err, machine.ErrDiskFull) {
		return Refuse(ErrStorage, "the snapshot was not saved, and the session runs on: %v", err)
	}
	if errors.Is(err, machine.ErrStaleFile) {
		return Refuse(errors.Join(ErrConflict, machine.ErrStaleFile), "the snapshot was not saved, and the session runs on: %v", err)
	}
	return fmt.Errorf("the snapshot was not saved: %w", err)
}

func (m *Manager) snapshotVariables(id string) ([]session.Variable, error) {
	return m.cfg.Snapshots.Variables(id)
}

// restoreFor restores a snapshot with a session's host folders.
func (m *Manager) restoreFor(ctx context.Context, record session.Record, id string) (box machine.Machine, notice string, err error) {
	folders, err := m.folders(record)
	if err == nil {
		err = m.fetch(ctx, record.ID, id)
	}
	if err == nil {
		box, notice, err = m.cfg.Machines.Restore(ctx, id, record.Waking, folders)
	}
	if refusal.IsDiskFull(err) {
		err = Refuse(ErrStorage, "the gateway's disk has no room to restore the snapshot, which is kept: %v", err)
	}
	return box, notice, err
}
