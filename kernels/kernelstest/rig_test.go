package kernelstest_test

import (
	"testing"
	"time"

	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/kernelstest"
	"github.com/cellblock/cellblock/kernels/machine/fake"
)

func TestAMachineGoesOnInMidCell(t *testing.T) {
	for name, interrupt := range map[string]func(*kernelstest.Rig){
		"after a kill":    (*kernelstest.Rig).KillAndStart,
		"after a stop":    func(r *kernelstest.Rig) { r.Check(r.Stop(false)); r.Start() },
		"from a snapshot": func(r *kernelstest.Rig) { r.Check(r.Stop(true)); r.Start() },
	} {
		t.Run(name, func(t *testing.T) {
			kernelstest.Run(t, func(r *kernelstest.Rig) {
				k := r.Create()
				_, err := k.Submit(kernels.Submission{Code: "effect e; add x 1; print a; sleep 1m; add x 1; write f $x; print b"})
				r.Check(err)
				r.Await("the cell runs", func() bool { return r.World.Effects("e") > 0 })
				interrupt(r)
				k = r.Find(k)
				state, first := r.Print(k, "show"), r.History(k)[0]
				if got := kernelstest.Printed(first, "stdout"); got != "a\nb" || state != "x=2|f=2" || r.World.Effects("e") != 1 {
					r.Fatalf("it printed %q, left %q, and began %d times", got, state, r.World.Effects("e"))
				}
			})
		})
	}
}

func TestAKillLosesWhatWasNotFlushed(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k := r.Create()
		flush := r.Faults.Hold(fake.Call{Op: kernelstest.Flush})
		_, err := k.Submit(kernels.Submission{Code: "effect e"})
		r.Check(err)
		r.AwaitHit(flush)
		r.KillAndStart()
		time.Sleep(time.Minute)
		if history := r.History(r.Find(k)); len(history) > 0 || r.World.Effects("e") > 0 {
			r.Fatalf("the cell ran %d times, and the history is %+v", r.World.Effects("e"), history)
		}
	})
}

func TestAWriteThatTakesEffectAndFailsIsMadeOnce(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k := r.Create()
		rules := []*fake.Rule{
			r.Faults.FailAfter(fake.Call{Op: fake.ToGuest}).Once(),
			r.Faults.FailAfter(fake.Call{Op: fake.FromGuest, Detail: "stream"}).Once(),
			r.Faults.FailAfter(fake.Call{Op: kernelstest.WriteStore}).Once(),
		}
		if got := r.Print(k, "add x 1; print $x; print end"); got != "1\nend" {
			r.Errorf("it printed %q", got)
		}
		for _, rule := range rules {
			r.AwaitHit(rule)
		}
	})
}
