package kernels

import (
	"context"
	"sync"
	"time"
)

// A step is all that happens to a session between taking its lock and letting it go.
// It is one change in the journal, so no crash sees half of it.

// step takes the lock, makes a change, and starts whatever can now start. Once
// the kernel has closed it only says why.
func (k *Kernel) step(change func()) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.phase == closed {
		return k.Err()
	}
	change()
	k.advance()
	k.endStep()
	return nil
}

// endStep appends the step's change, and then does what had to wait for that.
func (k *Kernel) endStep() {
	if k.journal.isDue || k.cells.HasUnwritten() {
		k.write()
	}
	k.setAlarm()
	for _, f := range k.journal.afterwards {
		f()
	}
	clear(k.journal.afterwards)
	k.journal.afterwards = k.journal.afterwards[:0]
}

// afterStep calls f, still under the lock, once the step's change is appended. f changes nothing in the session.
func (k *Kernel) afterStep(f func()) { k.journal.afterwards = append(k.journal.afterwards, f) }

// tasks are a session's goroutines. Their context ends when the session closes, with the reason.
type tasks struct {
	sync.WaitGroup
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// spawn starts a task that finds the step's change appended.
func (k *Kernel) spawn(task func()) { k.afterStep(func() { k.tasks.Go(task) }) }

// await makes a step that ends later, by calling done once, and waits for that.
func (k *Kernel) await(ctx context.Context, begin func(done func(error))) error {
	result := make(chan error, 1)
	done := func(err error) { k.afterStep(func() { result <- err }) }
	if err := k.step(func() { begin(done) }); err != nil {
		return err
	}
	select {
	case err := <-result:
		return err
	case <-k.tasks.ctx.Done():
		return k.step(func() {})
	case <-ctx.Done():
		return ctx.Err()
	}
}

// after makes a step later.
func (k *Kernel) after(delay time.Duration, change func()) *time.Timer {
	return time.AfterFunc(delay, func() { _ = k.step(change) })
}
