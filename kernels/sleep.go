package kernels

import (
	"context"
	"errors"
	"time"

	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/session"
)

const (
	maxSleepTries = 3
	// deathNoticeWait lets a guest that runs again report its kernel's end.
	deathNoticeWait = 500 * time.Millisecond
)

// hibernate takes a snapshot and ends the sandbox. The link is let go first, so
// the host hears nothing that the snapshot doesn't hold, and waking goes on from
// the same message, even in the middle of a cell.
func (k *Kernel) hibernate(done func(error)) {
	if k.phase == asleep {
		done(nil)
		return
	}
	k.become(saving)
	box, feed, awaitWrites := k.sandbox.machine, k.sandbox.feed, k.writesUnderWay(anyWrite)
	feed.cancel()
	k.cutPortConnections()
	k.spawn(func() {
		<-feed.ended
		awaitWrites(k.tasks.ctx)
		var draft *snapshotDraft
		var record session.Record
		if k.step(func() { draft, record = k.draftSnapshot(true), k.record }) != nil {
			return
		}
		defer draft.release()
		began := time.Now()
		if err := draft.write(k.tasks.ctx); err != nil {
			if k.tasks.ctx.Err() == nil { // else it is being parked or destroyed, or the next gateway resumes it
				err = errors.Join(err, box.Resume())
			}
			got, attachErr := attach(k.tasks.ctx, box, cursorOf(record))
			_ = k.step(func() {
				k.become(live)
				k.meter.Saved(began, time.Now(), err)
				if attachErr == nil {
					k.connect(got)
				} else {
					k.sandbox.death = deathOfSandbox(box, attachErr)
				}
				done(err)
			})
			return
		}
		if k.step(func() { k.fallAsleep(draft.point, draft.isStill) }) != nil {
			return
		}
		if err := k.m.cfg.Book.Sync(); err != nil {
			k.m.cfg.Log.Error("the journal could not be synced", "error", err)
		}
		k.m.destroy(box)
		k.m.collector.soon()
		_ = k.step(func() {
			k.become(asleep)
			done(nil)
		})
	})
}

func (k *Kernel) fallAsleep(point session.Checkpoint, isStill bool) {
	k.forgetSandbox()
	k.sandbox.feed, k.variables.byName, k.meter.IsUnsaved, k.meter.HasStirred = nil, nil, false, false
	k.log(audit.Event{Type: audit.Session, Action: "hibernate"})
	if k.meter.Connections > 0 {
		k.printOnce("The session has slept, which closed its connections to the outside. Open them again.")
		k.meter.Connections = 0
	}
	k.record.Sandbox, k.record.Asleep = "", &point
	if k.cells.IsInCell() {
		k.recoverToRecent() // so that it moves with the session
	} else if k.setRecovery(point); k.isBetweenCells() {
		k.addPendingPoint(point)
		k.settlePoint(point.Snapshot, isStill, nil)
	}
	if !k.residency.isInTransit() { // a move takes them along
		k.rejectAsked("KernelUnavailable", "The session went to sleep before it answered; ask again.")
	}
	k.commit()
}

// Suspend hibernates a session that is leaving at once, even in the middle of a cell. If its
// kernel turns out to have died, what sleeps is the one that replaces it.
func (k *Kernel) Suspend(ctx context.Context) (err error) {
	if !k.residency.isListed() {
		return nil
	}
	for range maxSleepTries {
		err = k.exclusively(ctx, cells.Job{IsUrgent: true, Revives: true}, func(done func(error)) {
			if k.phase == dead {
				done(nil)
			} else {
				k.hibernate(done)
			}
		})
		if !errors.Is(err, errDiedInSave) || !wait.Sleep(ctx, deathNoticeWait) {
			break
		}
	}
	if err != nil {
		return err
	}
	return k.share(ctx)
}
