package kernels_test

import (
	"errors"
	"testing"
	"time"

	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/kernelstest"
	"github.com/cellblock/cellblock/kernels/machine/fake"
	"github.com/cellblock/cellblock/session"
)

func createWith(r *kernelstest.Rig, o kernels.Options) *kernels.Kernel {
	o.Tenant = kernelstest.Tenant
	k, err := r.Manager.Create(r.Context(), o)
	r.Check(err)
	return k
}

func awaitPause(r *kernelstest.Rig, k *kernels.Kernel) {
	r.Await("it pauses", func() bool { return k.View().IsPaused() })
}

func TestAPauseHoldsItsCellsThroughARestartUntilTheNextUse(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k := createWith(r, kernels.Options{Pause: session.PausePlan{After: time.Minute}})
		accept(r, k, kernels.Submission{Code: "effect first; sleep 2m; set x 1"})
		accept(r, k, kernels.Submission{Code: "effect second"})
		awaitPause(r, k)
		time.Sleep(time.Hour)
		r.KillAndStart()
		time.Sleep(time.Hour)
		k = r.Find(k)
		expect(r, "whether it is paused", k.View().IsPaused(), true)
		expect(r, "the second cell's runs", r.World.Effects("second"), 0)
		expect(r, "the state", r.Print(k, "show"), "x=1|")
		expect(r, "the runs", r.World.Effects("first")+r.World.Effects("second"), 2)
		expect(r, "whether it is paused", k.View().IsPaused(), false)
		awaitPause(r, k)
	})
}

func TestTheLifetimeStandsStillInAPause(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k := createWith(r, kernels.Options{Lifetime: time.Minute})
		time.Sleep(20 * time.Second)
		r.Check(k.Pause(r.Context(), false))
		time.Sleep(time.Hour)
		fault := r.Faults.Fail(fake.Call{Op: fake.Restore})
		expect(r, "whether a resume failed", k.Resume(r.Context(), false) != nil, true)
		time.Sleep(time.Hour)
		fault.Lift()
		forks, err := k.Fork(r.Context(), kernels.ForkOptions{Count: 1})
		r.Check(err)
		r.Check(k.Resume(r.Context(), false))
		for _, k := range append(forks, k) {
			expect(r, "what is left", time.Until(k.View().Expires).Round(5*time.Second), 40*time.Second)
		}
		r.Await("it expires", func() bool { return errors.Is(k.Err(), kernels.ErrNotFound) })
	})
}

func TestAPauseIsNoWayAroundTheLimitOnLifetime(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k := createWith(r, kernels.Options{Limits: session.Limits{LifetimeSeconds: 600}, Pause: session.PausePlan{After: time.Minute}})
		awaitPause(r, k)
		time.Sleep(10 * time.Minute)
		expect(r, "whether it is gone", errors.Is(k.Err(), kernels.ErrNotFound), true)
	})
}

func TestAPauseThatFailsIsTriedAgain(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k := createWith(r, kernels.Options{Pause: session.PausePlan{After: time.Second}})
		fault := r.Faults.Fail(fake.Call{Op: fake.Save})
		r.AwaitHit(fault)
		expect(r, "the output", r.Print(k, "print alive"), "alive")
		fault.Lift()
		awaitPause(r, k)
	})
}

func TestWithoutMemoryOnlyTheFilesAreKept(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k := r.Create()
		r.Print(k, "set x 1; write f 2")
		both := r.Print(k, "show")
		published, err := k.Publish(r.Context(), "files", kernels.PublishOptions{DropsMemory: true})
		r.Check(err)
		expect(r, "the publisher", published.Parent.Session, k.ID())
		expect(r, "the publisher's state", r.Print(k, "show"), both)
		expect(r, "the count of sessions", len(r.Manager.List(kernelstest.Tenant)), 1)
		expect(r, "the publication's state", r.Print(createWith(r, kernels.Options{Name: "files"}), "show"), "|f=2")
		r.Check(k.Pause(r.Context(), true))
		expect(r, "the state after a pause", r.Print(k, "show"), "|f=2")
	})
}

func TestAnEarlierReleasesPauseIsRead(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k := r.Create()
		r.Check(k.Update(kernels.Settings{Labels: map[string]string{"e2b.paused": "true", "a": "b"}}))
		r.Check(k.Hibernate(r.Context()))
		expect(r, "whether it is paused", k.View().IsPaused(), true)
		r.Check(k.Resume(r.Context(), false))
		expect(r, "the count of labels", len(k.View().Labels), 1)
	})
}

func TestReadingsCoverTheLastHourAwake(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k := createWith(r, kernels.Options{KeepAwake: true})
		time.Sleep(2 * time.Hour)
		expect(r, "the count of all", len(k.Readings(time.Time{}, time.Time{})), 720)
		expect(r, "the count in a minute", len(k.Readings(time.Now().Add(-2*time.Minute), time.Now().Add(-time.Minute))), 12)
	})
}

func TestAPausedCellKeepsItsTimeAndIsNotWokenByAFork(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k := r.Create()
		accept(r, k, kernels.Submission{Code: "effect e; sleep 1m", Timeout: 2 * time.Minute})
		r.Await("the cell runs", func() bool { return r.World.Effects("e") > 0 })
		r.Check(k.Pause(r.Context(), false))
		_, err := k.Fork(r.Context(), kernels.ForkOptions{Count: 1})
		expect(r, "whether a fork was refused", errors.Is(err, kernels.ErrConflict), true)
		r.Check(k.Update(kernels.Settings{Lifetime: new(10 * time.Minute)}))
		time.Sleep(time.Hour)
		r.Check(k.Resume(r.Context(), false))
		expect(r, "the status", historyAtRest(r, k)[0].Status, session.StatusOK)
	})
}
