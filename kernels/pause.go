package kernels

import (
	"context"
	"errors"
	"slices"
	"time"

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

// Pause puts the session to sleep at once. A cell that runs, and those behind it, go on when
// something else wakes it. With dropsMemory it gets a clean kernel first, and keeps only its files.
func (k *Kernel) Pause(ctx context.Context, dropsMemory bool) error {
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
	k.pausing.isSaving = true
	k.hibernate(func(err error) {
		if k.pausing.isSaving = false; err == nil {
			record := &k.record
			record.Pause = session.Pause{PausePlan: record.Pause.PausePlan, IsOn: true, Held: held}
			if !record.Expires.IsZero() {
				record.Pause.Left, record.Expires = max(record.Expires.Sub(began), time.Nanosecond), time.Time{}
				capExpiry(record)
			}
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

// pausing is a pause that is under way.
type pausing struct {
	// isSaving keeps the lifetime from ending while the snapshot is taken.
	isSaving bool
	isByPlan bool
}

// isHeldByPause says that all that wants the kernel was there when the session paused.
func (k *Kernel) isHeldByPause() bool {
	if !k.record.Pause.IsOn || k.cells.Len() > len(k.cells.Queued()) {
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
	k.spawn(func() {
		err := k.Pause(k.tasks.ctx, plan.DropsMemory)
		_ = k.step(func() {
			if k.pausing.isByPlan = false; err != nil && !errors.Is(err, context.Canceled) && k.record.Pause.At.Equal(plan.At) {
				k.m.cfg.Log.Warn("a session could not pause", "session", k.id, "error", err)
				k.record.Pause.At = time.Now().UTC().Add(pauseRetry)
			}
		})
	})
}
