package kernels

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/kernels/machine"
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
	box, feed := k.sandbox.machine, k.sandbox.feed
	feed.cancel()
	k.spawn(func() {
		<-feed.ended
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
		if k.step(func() { k.fallAsleep(draft.point) }) != nil {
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

func (k *Kernel) fallAsleep(point session.Checkpoint) {
	k.forgetSandbox()
	k.sandbox.feed, k.variables.byName, k.meter.IsUnsaved = nil, nil, false
	k.log(audit.Event{Type: audit.Session, Action: "hibernate"})
	if k.meter.Connections > 0 {
		k.printOnce("The session has slept, which closed its connections to the outside. Open them again.")
		k.meter.Connections = 0
	}
	k.record.Sandbox, k.record.Asleep = "", &point
	if !k.cells.IsInCell() {
		k.setRecovery(point)
	}
	if !k.residency.isInTransit() { // a move takes them along
		k.rejectAsked("KernelUnavailable", "The session went to sleep before it answered; ask again.")
	}
	k.commit()
}

// wake restores a sleeping session. If that fails it sleeps on, so nothing is
// lost, and whoever waited is told.
func (k *Kernel) wake() {
	if k.cells.IsRunning() {
		k.record.Waking = newID()
		k.commit()
	}
	record := k.record
	k.boot(func(ctx context.Context) (*booted, error) { return k.m.bootAsleep(ctx, k.image, record) },
		func(got *booted, err error) {
			if k.record.Waking = ""; err == nil {
				k.install(got)
				return
			}
			k.become(asleep)
			if err = fmt.Errorf("the session could not wake: %w", err); !isPassing(err) {
				err = fmt.Errorf("%w. Roll back to a checkpoint, or restart it to go on without its state", err)
			}
			k.failRequests(ending{name: "WakeError", text: err.Error(), fate: FateKept})
			k.refuseWaiting(func(j *cells.Job) bool { return j.NeedsKernel }, err)
		})
}

// bootAsleep restores a sleeping session, which goes on as if it never stopped.
// Without a link to go on with, it was put back to a checkpoint when its node was lost.
func (m *Manager) bootAsleep(ctx context.Context, image images.Image, record session.Record) (*booted, error) {
	if record.LinkEpoch == "" {
		return m.bootCheckpoint(ctx, image, record, *record.Asleep, machine.Renewal{})
	}
	if record.Waking != "" {
		m.flush()
	}
	return m.bootSnapshot(ctx, record, record.Asleep.Snapshot, cursorOf(record), func(machine.Machine) error { return nil })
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
