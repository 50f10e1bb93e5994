package kernels

import (
	"context"

	"github.com/cellblock/cellblock/kernels/cells"
)

// exclusively runs work in its turn and waits for it. A job that has not begun
// when ctx ends is withdrawn.
func (k *Kernel) exclusively(ctx context.Context, j cells.Job, work func(done func(error))) error {
	k.followNotebook()
	err := k.await(ctx, func(done func(error)) {
		j.Start, j.Refuse = func() { work(done) }, done
		if err := k.checkPausedCell(j); err != nil {
			done(err)
		} else if full := k.cells.AddJob(&j); full != nil {
			done(Refuse(ErrBusy, "%v", full))
		}
	})
	if ctx.Err() != nil {
		_ = k.step(func() { k.cells.TakeJobs(func(queued *cells.Job) bool { return queued == &j }) })
	}
	if err != nil {
		k.m.flush()
		return err
	}
	return k.confirm(ctx)
}

func anyJob(*cells.Job) bool { return true }

func (k *Kernel) refuseJobs(matches func(*cells.Job) bool, err error) {
	for _, j := range k.cells.TakeJobs(matches) {
		j.Refuse(err)
	}
}

// AfterClose calls f in a goroutine once the session is deleted, or the gateway stops.
func (k *Kernel) AfterClose(f func()) { context.AfterFunc(k.tasks.ctx, f) }

// Restart gives the session a clean kernel. Its files and history stay.
func (k *Kernel) Restart(ctx context.Context) error {
	return k.exclusively(ctx, cells.Job{IsUrgent: true, Revives: true}, func(done func(error)) { k.touch(); k.restart(true, done) })
}

// Reset gives the session a clean kernel in a new sandbox, without its files.
func (k *Kernel) Reset(ctx context.Context) error {
	return k.exclusively(ctx, cells.Job{IsUrgent: true, Revives: true}, func(done func(error)) { k.touch(); k.restart(false, done) })
}

// Hibernate puts the session to sleep, once what is queued has run.
func (k *Kernel) Hibernate(ctx context.Context) error {
	if err := k.exclusively(ctx, cells.Job{}, k.hibernate); err != nil {
		return err
	}
	return k.share(ctx)
}
