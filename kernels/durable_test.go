package kernels_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/kernels/kernelstest"
	"github.com/cellblock/cellblock/kernels/machine/fake"
	"github.com/cellblock/cellblock/session"
)

// accept gives the id of a cell that has been answered 202.
func accept(r *kernelstest.Rig, k *kernels.Kernel, s kernels.Submission) string {
	r.Helper()
	watch, err := k.Submit(s)
	r.Check(err)
	r.Check(watch.Stored(r.Context()))
	return watch.ID()
}

func cancel(r *kernelstest.Rig, k *kernels.Kernel, id string) {
	r.Helper()
	watch, found := k.Watch(id)
	if !found {
		r.Fatalf("%s is not among the unanswered cells", id)
	}
	watch.Cancel()
	r.Check(watch.Stored(r.Context()))
}

// historyAtRest waits until every cell is answered.
func historyAtRest(r *kernelstest.Rig, k *kernels.Kernel) []session.Execution {
	r.Helper()
	r.Await("every cell is answered", func() bool { return len(k.Cells()) == 0 })
	return r.History(k)
}

func expect[T comparable](r *kernelstest.Rig, what string, got, wanted T) {
	if r.Helper(); got != wanted {
		r.Errorf("%s is %v, and should be %v", what, got, wanted)
	}
}

// acrossGateways runs a test for each way in which a session gets its next gateway.
func acrossGateways(t *testing.T, test func(r *kernelstest.Rig, replace func())) {
	for name, replace := range map[string]func(*kernelstest.Rig){
		"kill":      (*kernelstest.Rig).KillAndStart,
		"stop":      func(r *kernelstest.Rig) { r.Check(r.Stop(false)); r.Faults.LiftAll(); r.Start() },
		"hibernate": func(r *kernelstest.Rig) { r.Check(r.Stop(true)); r.Faults.LiftAll(); r.Start() },
	} {
		t.Run(name, func(t *testing.T) {
			kernelstest.Run(t, func(r *kernelstest.Rig) { test(r, func() { replace(r) }) })
		})
	}
}

func TestAFailedAtomicCellIsRolledBackAfterAKill(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k := r.Create()
		r.Print(k, "set x 1")
		restore := r.Faults.Hold(fake.Call{Op: fake.Restore})
		accept(r, k, kernels.Submission{Code: "set x 2; write f 2; fail", Atomic: true})
		r.AwaitHit(restore)
		r.Check(r.Book.Flush())
		r.KillAndStart()
		k = r.Find(k)
		expect(r, "the state", r.Print(k, "show"), "x=1|")
		expect(r, "undone", r.History(k)[1].Undone, true)
	})
}

func TestARestartKeepsNoFileOfTheAtomicCellThatItCutsShort(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k := r.Create()
		r.Print(k, "set x 1; write f 1")
		accept(r, k, kernels.Submission{Code: "write f 2; effect e; sleep 1h", Atomic: true})
		r.Await("the cell runs", func() bool { return r.World.Effects("e") > 0 })
		r.Check(k.Restart(r.Context()))
		expect(r, "the state", r.Print(k, "show"), "|f=1")
	})
}

func TestAnUndeliveredAtomicCellIsSentAgainAndUndone(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k := r.Create()
		delivery := r.Faults.Hold(fake.Call{Op: fake.ToGuest, Detail: "execute_request"})
		accept(r, k, kernels.Submission{Code: "effect e; fail", Atomic: true})
		r.AwaitHit(delivery)
		r.KillAndStart()
		expect(r, "undone", historyAtRest(r, r.Find(k))[0].Undone, true)
		expect(r, "the count of runs", r.World.Effects("e"), 1)
	})
}

func TestQueuedCellsOutliveTheirGateway(t *testing.T) {
	acrossGateways(t, func(r *kernelstest.Rig, replace func()) {
		k := r.Create()
		accept(r, k, kernels.Submission{Code: "set x a; sleep 1m"})
		accept(r, k, kernels.Submission{Code: "input y; set x $x$y", Inputs: []string{"b"}})
		withdrawn := accept(r, k, kernels.Submission{Code: "effect withdrawn"})
		last := accept(r, k, kernels.Submission{Code: "print ${x}c"})
		replace()
		k = r.Find(k)
		expect(r, "the count of listed cells", len(k.Cells()), 4)
		cancel(r, k, withdrawn)
		history := historyAtRest(r, k)
		end := history[len(history)-1]
		expect(r, "the last execution", end.ID+" "+kernelstest.Printed(end, "stdout"), last+" abc")
		expect(r, "the length of the history", len(history), 4)
		expect(r, "the count of the withdrawn cell's runs", r.World.Effects("withdrawn"), 0)
	})
}

func TestADeadlineOutlivesItsGateway(t *testing.T) {
	acrossGateways(t, func(r *kernelstest.Rig, replace func()) {
		k := r.Create()
		accept(r, k, kernels.Submission{Code: "sleep 1h", Timeout: time.Minute})
		time.Sleep(50 * time.Second)
		replace()
		e := historyAtRest(r, r.Find(k))[0]
		expect(r, "the status", e.Status, session.StatusTimeout)
		expect(r, "the time that it ran", e.Finished.Sub(e.Started).Round(time.Second), time.Minute)
	})
}

func TestADeadlineThatPassesWithoutAFeedStillHolds(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k := r.Create()
		accept(r, k, kernels.Submission{Code: "effect e; sleep 1h", Timeout: time.Minute})
		r.Await("the cell runs", func() bool { return r.World.Effects("e") > 0 }) // else its time starts when it is sent again
		save := r.Faults.Hold(fake.Call{Op: fake.Save})
		time.AfterFunc(2*time.Minute, save.Lift)
		r.Check(r.Stop(true))
		r.Start()
		e := historyAtRest(r, r.Find(k))[0]
		expect(r, "the status", e.Status, session.StatusTimeout)
		expect(r, "the time that it ran", e.Finished.Sub(e.Started).Round(time.Minute), 2*time.Minute)
	})
}

func TestACancelOutlivesItsGateway(t *testing.T) {
	for name, holdsSignal := range map[string]bool{"before the signal": true, "after the signal": false} {
		t.Run(name, func(t *testing.T) {
			acrossGateways(t, func(r *kernelstest.Rig, replace func()) {
				k := r.Create()
				id := accept(r, k, kernels.Submission{Code: "finally 3s; sleep 1h"})
				if synctest.Wait(); holdsSignal {
					r.Faults.Hold(fake.Call{Op: fake.Interrupt})
				}
				cancel(r, k, id)
				synctest.Wait()
				replace()
				e := historyAtRest(r, r.Find(k))[0]
				expect(r, "the end", string(e.Status)+" "+e.Error.Name, "cancelled KeyboardInterrupt")
			})
		})
	}
}

func TestACellInAMagicGetsItsReplyAfterAKill(t *testing.T) {
	for magic, c := range map[string]struct {
		held          fake.Op
		report, state string
		checkpoints   int
	}{
		"%checkpoint new": {fake.Save, "Saved checkpoint 'new'.", "x=2|", 2},
		"%rollback old":   {fake.Restore, "Rolled back to checkpoint 'old'.", "x=1|", 1},
	} {
		t.Run(magic, func(t *testing.T) {
			kernelstest.Run(t, func(r *kernelstest.Rig) {
				k := r.Create()
				r.Print(k, "set x 1; %checkpoint old")
				held := r.Faults.Hold(fake.Call{Op: c.held})
				client, err := k.Attach("notebook", "")
				r.Check(err)
				request := wire.New(wire.Shell, "execute_request", "notebook", nil, map[string]string{"code": "set x 2; " + magic})
				r.Check(client.Send(request))
				r.AwaitHit(held)
				r.Check(r.Book.Flush())
				r.KillAndStart()

				k = r.Find(k)
				client, err = k.Attach("notebook", "")
				r.Check(err)
				ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
				defer cancel()
				for reply := request; reply.Type != "execute_reply"; {
					reply, _, err = client.Next(ctx)
					if r.Check(err); reply.Type == "execute_reply" {
						expect(r, "the reply", reply.ParentID+" "+wire.Text(reply.Content, "status"), request.ID+" ok")
					}
				}
				expect(r, "the output", kernelstest.Printed(r.History(k)[1], "stdout"), c.report)
				expect(r, "the state", r.Print(k, "show"), c.state)
				expect(r, "the count of checkpoints", len(k.View().Checkpoints), c.checkpoints)
			})
		})
	}
}

// confirming waits for the store, as a node of a cluster does.
type confirming struct {
	kernels.Cluster
	book *session.Book
}

func (c confirming) Confirm(ctx context.Context) error { return c.book.WaitStored(ctx) }

func TestACrashsReplyWaitsForTheStore(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k := r.Create()
		r.Print(k, "set x 1; %checkpoint")
		watch, err := k.Submit(kernels.Submission{Code: "sleep 1s; crash"})
		r.Check(err)
		time.Sleep(500 * time.Millisecond)
		store := r.Faults.Hold(fake.Call{Op: kernelstest.WriteStore})
		ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
		defer cancel()
		if result, err := watch.Wait(ctx); !errors.Is(err, context.DeadlineExceeded) {
			r.Fatalf("the store has nothing of the crash, and the answer is %+v, %v", result, err)
		}
		store.Lift()
		result, err := watch.Wait(r.Context())
		r.Check(err)
		expect(r, "the fate of the state", result.Fate, kernels.FateRecovered)
	}, func(cfg *kernels.Config) { cfg.Cluster = confirming{cfg.Cluster, cfg.Book} })
}

func TestTheRestOfACellRunsOnceThoughItsWakingIsCutShort(t *testing.T) {
	for _, op := range []fake.Op{fake.Restore, fake.Attach} {
		kernelstest.Run(t, func(r *kernelstest.Rig) {
			k := r.Create()
			_, err := k.Submit(kernels.Submission{Code: "effect begun; sleep 1m; effect rest; set x 1"})
			r.Check(err)
			r.Await("the cell runs", func() bool { return r.World.Effects("begun") > 0 })
			r.Check(r.Stop(true))
			held := r.Faults.Hold(fake.Call{Op: op}).Once()
			r.Start()
			r.AwaitHit(held)
			r.Kill()
			time.Sleep(2 * time.Minute)
			r.KillAndStart()
			expect(r, "the state", r.Print(r.Find(k), "show"), "x=1|")
			expect(r, "the runs of the rest", r.World.Effects("rest"), 1)
			expect(r, "the sandboxes", len(r.Node.Host.Sandboxes()), 1)
		})
	}
}

func TestAStopGivesNoAnswerThatTheStoreLacks(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k := r.Create()
		store := r.Faults.Hold(fake.Call{Op: kernelstest.WriteStore})
		watch, err := k.Submit(kernels.Submission{Code: "set x 1"})
		r.Check(err)
		r.Await("the cell's end", func() bool { return k.Cells()[0].Stage == cells.Storing })
		stopped := make(chan error)
		go func() { stopped <- r.Stop(false) }()
		if result, err := watch.Wait(r.Context()); !errors.Is(err, kernels.ErrBusy) {
			r.Errorf("the answer is %+v, %v", result, err)
		}
		store.Lift()
		r.Check(<-stopped)
		r.Start()
		expect(r, "its status", r.History(r.Find(k))[0].Status, session.StatusOK)
	}, func(cfg *kernels.Config) { cfg.Cluster = confirming{cfg.Cluster, cfg.Book} })
}

func TestAKernelThatDiesAsItFallsAsleepKeepsItsRecoveryPoint(t *testing.T) {
	for _, op := range []fake.Op{fake.Ask, fake.Pause} {
		t.Run(string(op), func(t *testing.T) {
			kernelstest.Run(t, func(r *kernelstest.Rig) {
				k := r.Create()
				r.Print(k, "set x 1; %checkpoint")
				r.Print(k, "set x 2; write f 2")
				held, slept := r.Faults.Hold(fake.Call{Op: op}), make(chan error)
				go func() { slept <- k.Hibernate(r.Context()) }()
				r.AwaitHit(held)
				r.Sandbox(k).Crash()
				held.Lift()
				r.Log("hibernating gives", <-slept) // it may fail or not
				// The death may come to light only in the next cell.
				r.Execute(k, kernels.Submission{Code: ""})
				expect(r, "the state", r.Print(k, "show"), "x=1|f=2")
			})
		})
	}
}

func TestFailedAtomicCellsDoNotGrowTheRecord(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k := r.Create()
		sizeAfter := func(failures int) int {
			for range failures {
				r.Print(k, "add x 1")
				r.Execute(k, kernels.Submission{Code: "add x 1000; fail", Atomic: true})
			}
			records, err := r.Node.Store.Record(r.Context(), k.ID())
			r.Check(err)
			return len(records[0])
		}
		if early, late := sizeAfter(20), sizeAfter(60); late > early+60 {
			r.Errorf("the stored record has grown from %d to %d bytes", early, late)
		}
		r.KillAndStart()
		for _, e := range r.History(r.Find(k)) {
			expect(r, "undone, for "+e.Code, e.Undone, strings.HasSuffix(e.Code, "fail"))
		}
	})
}

func TestAForkOfASessionThatIsDeletedMeanwhileFails(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k := r.Create()
		r.Print(k, "set x 1; %checkpoint")
		r.History(k)
		copying, forked := r.Faults.Hold(fake.Call{Op: kernelstest.ReadStore}).Once(), make(chan error)
		go func() {
			_, err := k.Fork(r.Context(), kernels.ForkOptions{Count: 1})
			forked <- err
		}()
		r.AwaitHit(copying)
		r.Check(k.Delete())
		r.Check(r.Book.WaitStored(r.Context()))
		copying.Lift()
		expect(r, "that the fork is refused", errors.Is(<-forked, kernels.ErrNotFound), true)
		expect(r, "the count of sessions", len(r.Manager.List(kernelstest.Tenant)), 0)
	})
}

// An earlier release stored neither the caller's cap on output, nor a count of outputs.
func TestACellFromAnotherGatewayIsNeverTakenForObservedWhole(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k := r.Create()
		id := accept(r, k, kernels.Submission{Code: "sleep 1h"})
		r.KillAndStart()
		w, err := r.Find(k).Find(r.Context(), id)
		r.Check(err)
		w.Observe(func(_ uint64, isWhole bool) { expect(r, "that nothing was missed", isWhole, false) }, func(*wire.Message) {})
	})
}

func TestAnAtomicCellWhoseMagicFailsIsRolledBack(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k := r.Create()
		r.Print(k, "set x 1")
		for _, magics := range []string{"%rollback unknown", "%checkpoint saved; %rollback unknown"} {
			result := r.Execute(k, kernels.Submission{Code: "set x 2; write f 2; " + magics, Atomic: true})
			expect(r, "the status", result.Execution.Status, session.StatusError)
			expect(r, "the fate", result.Fate, kernels.FateRolledBack)
			expect(r, "the state", r.Print(k, "show"), "x=1|")
		}
	})
}

func TestAnAbsentNotebooksReplyOutlivesAStartThatFails(t *testing.T) {
	for reads, hasFailed := 0, true; hasFailed; reads++ {
		kernelstest.Run(t, func(r *kernelstest.Rig) {
			k := r.Create()
			client, err := k.Attach("notebook", "")
			r.Check(err)
			r.Check(client.Send(wire.New(wire.Shell, "execute_request", "notebook", nil, map[string]string{"code": ""})))
			client.Detach()
			historyAtRest(r, k)
			accept(r, k, kernels.Submission{Code: "sleep 1h"}) // so that adopting reads the store
			r.Check(r.Stop(false))
			r.Faults.Fail(fake.Call{Op: kernelstest.ReadStore}).After(reads)
			failing := r.Node.Start()
			if hasFailed = failing.Ready() != nil; !hasFailed {
				r.Faults.LiftAll()
			}
			r.Check(failing.Stop(false))
			r.Faults.LiftAll()
			r.Start()

			client, err = r.Find(k).Attach("notebook", "")
			r.Check(err)
			ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
			defer cancel()
			for m := new(wire.Message); m.Type != "execute_reply"; r.Check(err) {
				m, _, err = client.Next(ctx)
			}
		})
	}
}
