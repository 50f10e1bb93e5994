package kernels

import (
	"context"
	"slices"
	"time"

	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/session"
)

const (
	// leastResumedTime lets the use that resumed a session finish before the next pause.
	leastResumedTime = 5 * time.Minute
	// leastResumedLifetime lets whoever resumed a session give it a new one.
	leastResumedLifetime = 10 * time.Second
	// pauseRetry keeps a full disk from being tried at every sample.
	pauseRetry = time.Minute
)

// planPause counts from now, or for a paused session from when it resumes.
func planPause(record *session.Record, plan session.PausePlan) {
	if record.Pause.PausePlan, record.Pause.At = plan, (time.Time{}); plan.After > 0 && !record.IsPaused() {
		record.Pause.At = time.Now().UTC().Add(plan.After)
	}
}

// stopLifetime leaves only the limit to end the session.
func stopLifetime(record *session.Record, now time.Time) {
	if record.Pause.Left = 0; !record.Expires.IsZero() {
		record.Pause.Left, record.Expires = max(record.Expires.Sub(now), time.Nanosecond), time.Time{}
		capExpiry(record)
	}
}

// resumeClocks sets going again what a pause has stopped, if one has.
func resumeClocks(record *session.Record) {
	if !record.HasPause() {
		return
	}
	if left := record.Pause.Left; left > 0 {
		record.Expires = time.Now().UTC().Add(max(left, leastResumedLifetime))
		capExpiry(record)
	}
	if record.ForgetPause(); record.Pause.After > 0 {
		record.Pause.At = time.Now().UTC().Add(max(record.Pause.After, leastResumedTime))
	}
}

// endPause comes only once a sandbox is up, so a session that can't wake stays paused.
func (k *Kernel) endPause() {
	if since := k.record.Pause.Since; !since.IsZero() {
		k.cells.Postpone(time.Since(since))
	}
	resumeClocks(&k.record)
}

// Pause puts the session to sleep at once. A cell that runs, and those behind it, go on when
// something else wakes it. With dropsMemory it gets a clean kernel first, and keeps only its files.
func (k *Kernel) Pause(ctx context.Context, dropsMemory bool) error {
	if err := k.step(func() { k.pausing.calls++ }); err != nil {
		return err
	}
	defer func() { _ = k.step(func() { k.pausing.calls-- }) }()
	if dropsMemory {
		if err := k.Restart(ctx); err != nil {
			return err
		}
	}
	if err := k.exclusively(ctx, cells.Job{IsUrgent: true}, k.pause); err != nil {
		return err
	}
	return k.share(ctx)
}

func (k *Kernel) pause(done func(error)) {
	if k.record.IsPaused() {
		done(nil)
		return
	}
	began, held := time.Now(), time.Time{}
	for _, c := range k.cells.All() {
		if c.Accepted.After(held) {
			held = c.Accepted
		}
	}
	k.hibernate(func(err error) {
		if err == nil {
			record := &k.record
			record.Pause = session.Pause{PausePlan: record.Pause.PausePlan, Since: began.UTC(), Held: held}
			stopLifetime(record, began)
			k.commit()
		}
		done(err)
	})
}

// Resume wakes the session, and with dropsMemory restarts it if it was paused.
func (k *Kernel) Resume(ctx context.Context, dropsMemory bool) error {
	if dropsMemory && k.View().IsPaused() {
		return k.Restart(ctx)
	}
	_, release, err := k.Sandbox(ctx)
	if err == nil {
		release()
	}
	return err
}

// pausing is what is under way.
type pausing struct {
	calls    int
	isByPlan bool
	// hasFailed keeps the plan's further tries from restarting a session that is in use again.
	hasFailed bool
}

func (k *Kernel) isPausedOrPausing() bool { return k.pausing.calls > 0 || k.record.IsPaused() }

// StaysPaused says that a visitor's request must not wake the session.
func (k *Kernel) StaysPaused() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.isPausedOrPausing() && !k.record.Pause.AutoResume
}

// AwaitResume returns once the session is not paused, or it or ctx has ended.
func (k *Kernel) AwaitResume(ctx context.Context) {
	for isPaused := true; k.step(func() { isPaused = k.isPausedOrPausing() }) == nil && isPaused && wait.Sleep(ctx, wakePollInterval); {
	}
}

// checkPausedCell refuses a job that needs no kernel, yet would wake one to wait for its turn.
func (k *Kernel) checkPausedCell(j cells.Job) error {
	if k.record.IsPaused() && k.cells.NeedsKernel() && !j.IsUrgent && !j.NeedsKernel && !j.Revives {
		return Refuse(ErrConflict, "the session is paused in a cell; resume it first")
	}
	return nil
}

// isHeldByPause says that all that wants the kernel was there when the session paused.
func (k *Kernel) isHeldByPause() bool {
	if k.record.Pause.Since.IsZero() || k.cells.Len() > len(k.cells.Queued()) {
		return false
	}
	return !slices.ContainsFunc(k.cells.All(), func(c *cells.Cell) bool { return c.Accepted.After(k.record.Pause.Held) })
}

func (k *Kernel) pauseIfDue(now time.Time) {
	plan := k.record.Pause
	if plan.At.IsZero() || now.Before(plan.At) || k.pausing.isByPlan || k.phase == dead || k.residency.isLeaving() {
		return
	}
	k.pausing.isByPlan = true
	dropsMemory := plan.DropsMemory && !k.pausing.hasFailed
	k.spawn(func() {
		err := k.Pause(k.tasks.ctx, dropsMemory)
		_ = k.step(func() {
			if k.pausing.isByPlan, k.pausing.hasFailed = false, err != nil; err != nil && k.record.Pause.At.Equal(plan.At) {
				k.m.cfg.Log.Warn("a session could not pause", "session", k.id, "error", err)
				k.record.Pause.At = time.Now().UTC().Add(pauseRetry)
			}
		})
	})
}
