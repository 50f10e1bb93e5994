package kernels

import (
	"context"
	"sync"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/kernels/machine"
)

// Ask calls an operation of the kernel-side extension, between cells.
func (k *Kernel) Ask(ctx context.Context, op string, arguments any) (*wire.Message, error) {
	if err := k.checkHasKernel(); err != nil {
		return nil, err
	}
	if !k.image.Extension {
		return nil, Refuse(ErrConflict, "this session's kernel (%s) can't be inspected", k.image.Kernel.Language)
	}
	box, release, err := k.use(ctx, cells.Job{NeedsKernel: true})
	if err != nil {
		return nil, err
	}
	defer release()
	return machine.AskExtension(ctx, box, op, arguments)
}

// Sandbox wakes the session and keeps it from falling asleep by itself until
// release. It doesn't wait for a running cell. A rollback, restart or requested
// hibernation still ends the sandbox.
func (k *Kernel) Sandbox(ctx context.Context) (box machine.Machine, release func(), err error) {
	return k.use(ctx, cells.Job{NeedsKernel: true, IsUrgent: true})
}

// use gives the sandbox in j's turn. Unless j is urgent, the queue waits for the release.
func (k *Kernel) use(ctx context.Context, j cells.Job) (machine.Machine, func(), error) {
	got := make(chan machine.Machine, 1)
	_ = k.step(func() { k.meter.Holds++ })
	holdsTurn := false
	release := sync.OnceFunc(func() {
		_ = k.step(func() {
			if holdsTurn {
				k.cells.isTurnHeld = false
			}
			k.meter.Holds--
			k.meter.Stir()
			k.undoing.pace.Used(time.Now())
			k.touch()
		})
	})
	if err := k.exclusively(ctx, j, func(done func(error)) {
		if !j.IsUrgent {
			holdsTurn, k.cells.isTurnHeld = true, true
		}
		if got <- k.sandbox.machine; k.sandbox.machine == nil {
			done(errStopping)
		} else {
			done(nil)
		}
	}); err != nil {
		release()
		return nil, nil, err
	}
	return <-got, release, nil
}
