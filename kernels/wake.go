package kernels

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/session"
)

const (
	firstWakeRetry = time.Second
	lastWakeRetry  = time.Minute
)

// A wakeRetry is the wait of a session that could not wake in the middle of a cell.
type wakeRetry struct {
	timer *time.Timer // nil unless it waits
	delay time.Duration
}

func (r *wakeRetry) stop() {
	if r.timer != nil {
		r.timer.Stop()
		r.timer = nil
	}
}

// isWakeDue lets a new request cut a retry's wait short.
func (k *Kernel) isWakeDue() bool {
	isWaiting := k.sandbox.wakeRetry.timer != nil && k.cells.IsRunning() && k.cells.Len() == 0
	return k.residency.mayWake() && (len(k.direct.held) > 0 || (k.cells.NeedsKernel() && !isWaiting && !k.isHeldByPause()))
}

// wake restores a sleeping session. If that fails it sleeps on, so nothing is
// lost, and whoever waited is told.
func (k *Kernel) wake() {
	if k.sandbox.wakeRetry.stop(); k.cells.IsRunning() {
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
			if k.cells.IsRunning() && !errors.Is(err, machine.ErrDamaged) && k.checkCPUTime() == nil {
				k.wakeLater(err)
				return
			}
			k.failRequests(ending{name: "WakeError", text: err.Error(), fate: FateKept})
			k.refuseWaiting(func(j *cells.Job) bool { return j.NeedsKernel }, err)
		})
}

// wakeLater leaves the running cell unanswered. It is in the snapshot, so it would
// go on at the next wake whatever its caller had been told.
func (k *Kernel) wakeLater(cause error) {
	retry := &k.sandbox.wakeRetry
	if retry.delay == 0 {
		k.print(k.cells.Running()[0], "stderr", fmt.Sprintf("This cell is paused, and goes on as soon as it can, since %v.", cause))
	}
	retry.delay = min(max(2*retry.delay, firstWakeRetry), lastWakeRetry)
	retry.timer = k.after(retry.delay, retry.stop)
	k.commit()
	k.rejectAsked("WakeError", cause.Error())
	k.refuseWaiting(func(j *cells.Job) bool { return !j.Revives }, cause)
	// A rollback or a restart is the way out, so it doesn't wait for the cell.
	if jobs := k.cells.TakeJobs(anyJob); len(jobs) > 0 {
		for _, later := range jobs[1:] {
			_ = k.cells.AddJob(later) // there is room, since it was just there
		}
		jobs[0].Start()
	}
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
