package kernels

import (
	"context"
	"slices"

	"github.com/cellblock/cellblock/internal/wire"
)

const (
	maxQueued      = 4096
	maxQueuedBytes = 2 * wire.MaxMessageBytes
)

// A job is an item of the session's queue: a cell for the main shell, or work
// that needs the kernel to itself.
type job struct {
	start func()
	// refuse is called in place of start.
	refuse func(error)
	cell   *execution

	needsKernel bool // a sleeping session wakes for it
	revives     bool // it works on a dead session too
	isUrgent    bool // it doesn't wait for running cells
}

// enqueue adds a job at the end, or refuses it if the queue is full.
func (k *Kernel) enqueue(j *job) {
	size := 0
	if j.cell != nil {
		size = j.cell.message.Size()
		for _, queued := range k.queue {
			if queued.cell != nil {
				size += queued.cell.message.Size()
			}
		}
	}
	if len(k.queue) >= maxQueued || size > maxQueuedBytes {
		j.refuse(Refuse(ErrBusy, "the session's queue is full (%d requests or %d MiB)", maxQueued, maxQueuedBytes>>20))
		return
	}
	k.queue = append(k.queue, j)
}

// cutIn puts jobs at the front of the queue.
func (k *Kernel) cutIn(jobs ...*job) { k.queue = slices.Insert(k.queue, 0, jobs...) }

// startNextJob reports whether the job at the front could be dealt with.
func (k *Kernel) startNextJob() bool {
	if k.enterFolderIfDue(); len(k.queue) == 0 {
		return false
	}
	j := k.queue[0]
	if k.phase != dead && !k.canStart(j) {
		return false
	}
	k.queue[0] = nil
	k.queue = k.queue[1:]
	if k.phase == dead && !j.revives {
		j.refuse(k.deadError())
	} else {
		j.start()
	}
	return true
}

func (k *Kernel) canStart(j *job) bool {
	switch {
	case len(k.unconfirmed) > 0:
		return false
	case j.isUrgent:
		return true
	case !k.residency.mayStartJob() || k.signalling > 0 || k.isTurnHeld || (j.cell != nil && !k.residency.mayStartCell()):
		return false
	case j.cell != nil && !j.cell.isAtomic:
		return k.mainCell() == nil
	}
	return len(k.running) == 0
}

func (k *Kernel) mainCell() *execution {
	for _, e := range k.running {
		if e.message.Subshell == "" {
			return e
		}
	}
	return nil
}

// takeJobs removes the matching jobs from the queue and returns them.
func (k *Kernel) takeJobs(matches func(*job) bool) (taken []*job) {
	k.queue = slices.DeleteFunc(k.queue, func(j *job) bool {
		if matches(j) {
			taken = append(taken, j)
			return true
		}
		return false
	})
	return taken
}

func (k *Kernel) refuseJobs(matches func(*job) bool, err error) {
	for _, j := range k.takeJobs(matches) {
		j.refuse(err)
	}
}

// abortCells answers the matching queued cells as a kernel does after an error.
func (k *Kernel) abortCells(matches func(*execution) bool) {
	aborted := k.takeJobs(func(j *job) bool { return j.cell != nil && matches(j.cell) })
	for _, j := range aborted {
		k.recordUnrun(j.cell)
	}
	if len(aborted) > 0 {
		k.commit()
	}
	for _, j := range aborted {
		k.answerAborted(j.cell)
	}
}

// abortNotebookCells drops the cells that were queued for a kernel that is gone.
// Notebooks discard them too. Callers of Submit are independent, and keep theirs.
func (k *Kernel) abortNotebookCells() {
	k.abortCells(func(e *execution) bool { return e.run == nil })
}

// exclusively runs work in its turn and waits for it. A job that has not begun
// when ctx ends is withdrawn.
func (k *Kernel) exclusively(ctx context.Context, j job, work func(done func(error))) error {
	k.followNotebook()
	err := k.await(ctx, func(done func(error)) {
		j.start, j.refuse = func() { work(done) }, done
		if j.isUrgent {
			k.cutIn(&j)
		} else {
			k.enqueue(&j)
		}
	})
	if ctx.Err() != nil {
		_ = k.step(func() { k.takeJobs(func(queued *job) bool { return queued == &j }) })
	}
	if err != nil {
		k.m.flush()
		return err
	}
	return k.confirm(ctx)
}

// Restart gives the session a clean kernel. Its files and history stay.
func (k *Kernel) Restart(ctx context.Context) error {
	return k.exclusively(ctx, job{isUrgent: true, revives: true}, func(done func(error)) { k.touch(); k.restart(true, done) })
}

// Reset gives the session a clean kernel in a new sandbox, without its files.
func (k *Kernel) Reset(ctx context.Context) error {
	return k.exclusively(ctx, job{isUrgent: true, revives: true}, func(done func(error)) { k.touch(); k.restart(false, done) })
}

// Hibernate puts the session to sleep, once what is queued has run.
func (k *Kernel) Hibernate(ctx context.Context) error {
	if err := k.exclusively(ctx, job{}, k.hibernate); err != nil {
		return err
	}
	return k.share(ctx)
}

// hibernateForStop is for a session that is leaving.
func (k *Kernel) hibernateForStop(ctx context.Context) error {
	if !k.residency.isListed() {
		return nil
	}
	if err := k.exclusively(ctx, job{isUrgent: true, revives: true}, func(done func(error)) {
		if k.phase == dead {
			done(nil)
			return
		}
		k.hibernate(done)
	}); err != nil {
		return err
	}
	return k.share(ctx)
}
