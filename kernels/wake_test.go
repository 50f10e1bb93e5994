package kernels_test

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/kernelstest"
	"github.com/cellblock/cellblock/kernels/machine/fake"
	"github.com/cellblock/cellblock/session"
)

// cantWake gives a session that sleeps in the middle of a cell, and the fault that keeps it asleep.
func cantWake(r *kernelstest.Rig) (*kernels.Kernel, *fake.Rule) {
	k := r.Create()
	r.Print(k, "set x 1; %checkpoint before")
	accept(r, k, kernels.Submission{Code: "effect e; sleep 1m; set x 2; print done"})
	r.Await("the cell runs", func() bool { return r.World.Effects("e") > 0 })
	r.Check(r.Stop(true))
	fault := r.Faults.Fail(fake.Call{Op: fake.Restore})
	r.Start()
	r.AwaitHit(fault)
	return r.Find(k), fault
}

func TestACellGoesOnOnceItsSessionCanWake(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k, fault := cantWake(r)
		time.Sleep(5 * time.Minute)
		expect(r, "the count of tries", fault.Hits(), 10)
		watch, err := k.Submit(kernels.Submission{Code: "effect later"})
		r.Check(err)
		if _, err = watch.Wait(r.Context()); err == nil || !strings.Contains(err.Error(), "could not wake") {
			r.Errorf("a new cell got the error %v", err)
		}
		fault.Lift()
		e := historyAtRest(r, k)[1]
		expect(r, "the status", e.Status, session.StatusOK)
		expect(r, "the output", kernelstest.Printed(e, "stdout"), "done")
		expect(r, "the count of notices", strings.Count(kernelstest.Printed(e, "stderr"), "This cell is paused"), 1)
		expect(r, "the count of runs", r.World.Effects("e"), 1)
	})
}

func TestARollbackEndsACellThatCantWake(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k, fault := cantWake(r)
		fault.Lift()
		r.Faults.Fail(fake.Call{Op: fake.Restore}).Once()
		r.Check(k.Rollback(r.Context(), "before"))
		expect(r, "the error", historyAtRest(r, k)[1].Error.Name, "RolledBack")
		expect(r, "the state", r.Print(k, "show"), "x=1|")
	})
}

func TestARestartEndsACellThatCantWake(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k, _ := cantWake(r)
		r.Check(k.Restart(r.Context()))
		expect(r, "the error", historyAtRest(r, k)[1].Error.Name, "KernelRestarted")
	})
}

func TestACellOutlivesARestartThatFindsNoRoom(t *testing.T) {
	var quota atomic.Int64
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k, fault := cantWake(r)
		quota.Store(1)
		fault.Lift()
		if err := k.Restart(r.Context()); !errors.Is(err, kernels.ErrQuota) {
			r.Errorf("the restart gave %v", err)
		}
		quota.Store(0)
		expect(r, "the status", historyAtRest(r, k)[1].Status, session.StatusOK)
	}, func(cfg *kernels.Config) {
		cfg.Quota = func(string) kernels.Quota { return kernels.Quota{MemoryBytes: quota.Load()} }
	})
}
