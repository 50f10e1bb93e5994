package kernels_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/kernelstest"
	"github.com/cellblock/cellblock/kernels/machine/fake"
	"github.com/cellblock/cellblock/session"
)

// large is an output that the history keeps as a blob.
var large = strings.Repeat("x", 100<<10)

func take(ctx context.Context, parent, fork *kernels.Kernel) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	offer, err := fork.Offer(ctx, parent.ID())
	if err != nil {
		return err
	}
	return parent.Take(ctx, offer, "")
}

// story gives the start of each execution's code, in brackets if it is undone.
func story(r *kernelstest.Rig, k *kernels.Kernel) string {
	r.Helper()
	var parts []string
	for i, e := range r.History(k) {
		code := fmt.Sprintf("%.9s", e.Code)
		if e.Number != uint64(i+1) {
			r.Fatalf("execution %d has the number %d", i+1, e.Number)
		} else if e.Erased {
			code = "erased"
		}
		if e.Undone {
			code = "[" + code + "]"
		}
		parts = append(parts, code)
	}
	return strings.Join(parts, ", ")
}

// table gives each variable with the execution that set it.
func table(r *kernelstest.Rig, k *kernels.Kernel) string {
	r.Helper()
	variables, _, err := k.Variables(r.Context())
	r.Check(err)
	var parts []string
	for _, v := range variables {
		parts = append(parts, fmt.Sprintf("%s=%s@%d", v.Name, v.Preview, v.Execution))
	}
	return strings.Join(parts, " ")
}

func expectText(r *kernelstest.Rig, got, want string) {
	if r.Helper(); got != want {
		r.Fatalf("got %.300q, want %.300q", got, want)
	}
}

// diverge gives a parent and its fork, which have each gone their own way.
func diverge(r *kernelstest.Rig) (parent, fork *kernels.Kernel) {
	parent = r.Create()
	r.Print(parent, "set a 1")
	fork = forkOne(r, parent, kernels.ForkOptions{})
	r.Print(parent, "set p 2")
	r.Print(fork, "set f 3;  write file kept; print "+large)
	return parent, fork
}

const (
	storyBefore, tableBefore = "set a 1, set p 2", "a=1@1 p=2@2"
	storyAfter, tableAfter   = "set a 1, [set p 2], set f 3; ", "a=1@1 f=3@3"
)

func expectUntaken(r *kernelstest.Rig, parent *kernels.Kernel) {
	r.Helper()
	expectText(r, story(r, parent), storyBefore)
	expectText(r, table(r, parent), tableBefore)
	if _, err := r.Book.Execution(r.Context(), parent.View().Record, 3); !errors.Is(err, session.ErrNotFound) {
		r.Fatalf("the fork's execution is in the store: %v", err)
	}
	expectText(r, r.Print(parent, "show"), "a=1 p=2|")
}

func expectTaken(r *kernelstest.Rig, parent *kernels.Kernel) {
	r.Helper()
	expectText(r, story(r, parent), storyAfter)
	expectText(r, table(r, parent), tableAfter)
	e, err := r.Book.Execution(r.Context(), parent.View().Record, 3)
	if r.Check(err); e.Number != 3 || !strings.HasSuffix(e.Code, large) || kernelstest.Printed(e, "stdout") != large {
		r.Fatal("the fork's execution is not whole")
	}
	expectText(r, r.Print(parent, "show"), "a=1 f=3|file=kept")
}

func blobsOf(r *kernelstest.Rig, k *kernels.Kernel) []string {
	return slices.DeleteFunc(r.Node.Blobs.Keys(), func(key string) bool { return !strings.Contains(key, k.ID()) })
}

func TestAParentTakesItsForksState(t *testing.T) {
	for name, prepare := range map[string]func(r *kernelstest.Rig, parent, fork *kernels.Kernel){
		"awake": func(*kernelstest.Rig, *kernels.Kernel, *kernels.Kernel) {},
		"asleep": func(r *kernelstest.Rig, parent, fork *kernels.Kernel) {
			r.Check(errors.Join(parent.Hibernate(r.Context()), fork.Hibernate(r.Context())))
		},
	} {
		t.Run(name, func(t *testing.T) {
			kernelstest.Run(t, func(r *kernelstest.Rig) {
				parent, fork := diverge(r)
				_, err := parent.Checkpoint(r.Context(), "own")
				r.Check(err)
				prepare(r, parent, fork)
				stateOfFork := fork.View().State
				if r.Check(take(r.Context(), parent, fork)); fork.View().State != stateOfFork {
					r.Errorf("the fork is now %s", fork.View().State)
				}
				r.Check(fork.Delete())
				r.Await("the fork's blobs are gone", func() bool { return len(blobsOf(r, fork)) == 0 })
				expectTaken(r, parent)

				r.Execute(parent, kernels.Submission{Code: "crash"})
				r.Await("it has recovered", func() bool { return parent.View().State == kernels.StateIdle })
				expectText(r, table(r, parent), tableAfter)

				r.Check(parent.Rollback(r.Context(), "own"))
				expectText(r, story(r, parent), "set a 1, set p 2, [set f 3; ], [show], [crash]")
				expectText(r, r.Print(parent, "show"), "a=1 p=2|")
			})
		})
	}
}

func TestATakenHistoryHasTheForksRollbacksAndErasures(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		parent := r.Create()
		r.Print(parent, "set a 1")
		_, err := parent.Checkpoint(r.Context(), "early")
		r.Check(err)
		r.Print(parent, "set b 2")
		fork := forkOne(r, parent, kernels.ForkOptions{})
		r.Print(parent, "set p 3")
		r.Print(fork, "set c 4")
		r.Check(fork.Rollback(r.Context(), "early"))
		r.Print(fork, "set key secret")
		r.Print(fork, "set d 5;  print "+large)
		r.Check(errors.Join(fork.Erase(r.Context(), 4, ""), parent.Erase(r.Context(), 1, "")))

		r.Check(take(r.Context(), parent, fork))
		expectText(r, story(r, parent), "erased, [set b 2], [set p 3], [set c 4], erased, set d 5; ")
		expectText(r, table(r, parent), "a=(erased)@1 d=5@6 key=(erased)@5")

		r.Check(parent.Erase(r.Context(), 6, ""))
		r.Await("an erasure takes the copied blobs", func() bool { return len(blobsOf(r, parent)) == 0 })
		expectText(r, table(r, fork), "a=1@1 d=5@5 key=(erased)@4")
	})
}

func TestAFailedTakeChangesNothing(t *testing.T) {
	for _, op := range []fake.Op{fake.Restore, fake.Save, kernelstest.WriteBlob, kernelstest.ReadStore} {
		t.Run(string(op), func(t *testing.T) {
			kernelstest.Run(t, func(r *kernelstest.Rig) {
				parent, fork := diverge(r)
				offer, err := fork.Offer(r.Context(), parent.ID())
				r.Check(errors.Join(err, r.Book.WaitStored(r.Context())))
				fault := r.Faults.Fail(fake.Call{Op: op})
				if err := parent.Take(r.Context(), offer, ""); err == nil || !strings.Contains(err.Error(), "as it was") {
					r.Fatalf("it gave %v", err)
				}
				fault.Lift()
				r.Await("nothing of it is left", func() bool { return len(blobsOf(r, parent)) == 0 && len(r.Node.Host.Sandboxes()) == 2 })
				expectUntaken(r, parent)
			})
		})
	}
}

func TestATakeIsAllOrNothingWhereverTheGatewayIsKilled(t *testing.T) {
	outcomes := map[bool]bool{}
	for _, op := range []fake.Op{fake.Restore, fake.Save, fake.Destroy, kernelstest.Flush, kernelstest.WriteStore, kernelstest.WriteBlob} {
		killAtEachCall(t, fake.Call{Op: op}, func(r *kernelstest.Rig, kill func(func())) {
			parent, fork := diverge(r)
			gateway, isAnswered := r.Gateway, make(chan bool, 1)
			kill(func() { isAnswered <- take(context.Background(), parent, fork) == nil && gateway.IsAlive() })
			parent = r.Find(parent)
			isTaken := parent.View().Timeline.Last > 2
			if outcomes[isTaken] = true; isTaken || <-isAnswered {
				expectTaken(r, parent)
			} else {
				expectUntaken(r, parent)
			}
			if sandboxes := r.Node.Host.Sandboxes(); len(sandboxes) != 2 {
				r.Fatalf("two sessions have %d sandboxes", len(sandboxes))
			}
		})
	}
	if len(outcomes) != 2 {
		t.Errorf("the only outcome was %v", outcomes)
	}
}

func TestACellWithdrawnDuringATakeKeepsItsNumber(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		parent, fork := diverge(r)
		restore, taken := r.Faults.Hold(fake.Call{Op: fake.Restore}), make(chan error)
		go func() { taken <- take(r.Context(), parent, fork) }()
		r.AwaitHit(restore)
		withdrawn, err := parent.Submit(kernels.Submission{Code: "set w 1"})
		r.Check(err)
		next, err := parent.Submit(kernels.Submission{Code: "add f 1"})
		r.Check(err)
		withdrawn.Cancel()
		r.Await("it has a number", func() bool { return parent.View().Timeline.Last == 3 })
		restore.Lift()
		r.Check(<-taken)
		_, err = next.Wait(r.Context())
		r.Check(err)
		expectText(r, story(r, parent), "set a 1, [set p 2], [set w 1], set f 3; , add f 1")
		expectText(r, table(r, parent), "a=1@1 f=4@5")
		r.Await("the first try has left nothing", func() bool {
			return len(blobsOf(r, parent)) == len(blobsOf(r, fork)) && len(r.Node.Host.Sandboxes()) == 2
		})
	})
}

func TestWhatATakeRefuses(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		parent, fork := diverge(r)
		refused := func(err, kind error, cause string) {
			if r.Helper(); !errors.Is(err, kind) || !strings.Contains(err.Error(), cause) {
				r.Errorf("got %v, want a refusal about %q", err, cause)
			}
		}
		for _, other := range []*kernels.Kernel{parent, r.Create(), forkOne(r, fork, kernels.ForkOptions{})} {
			refused(take(r.Context(), parent, other), kernels.ErrConflict, "was not forked from")
		}
		offer, err := fork.Offer(r.Context(), parent.ID())
		r.Check(err)
		for cause, change := range map[string]func(*kernels.View){
			"limits":     func(v *kernels.View) { v.Limits.MemoryBytes *= 2 },
			"workspace":  func(v *kernels.View) { v.Workspace = "other" },
			"their past": func(v *kernels.View) { v.Tenant = "other" },
			"CPU time":   func(v *kernels.View) { v.CPU = time.Hour },
		} {
			r.Check(parent.Update(kernels.Settings{Limits: &session.Limits{CPUSeconds: 600}}))
			changed := offer
			change(&changed)
			refused(parent.Take(r.Context(), changed, ""), kernels.ErrConflict, cause)
		}
		r.Check(parent.Update(kernels.Settings{Limits: &session.Limits{HistoryBytes: 64 << 10}}))
		refused(parent.Take(r.Context(), offer, ""), kernels.ErrConflict, "history size")
		r.Check(fork.Delete())
		refused(parent.Take(r.Context(), offer, ""), kernels.ErrNotFound, "deleted")
		expectUntaken(r, parent)
	})
}

func TestATakeCountsTheForksCPUTime(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		parent, fork := diverge(r)
		offer, err := fork.Offer(r.Context(), parent.ID())
		r.Check(err)
		offer.CPU = time.Hour
		if r.Check(parent.Take(r.Context(), offer, "")); parent.View().CPU < time.Hour {
			r.Errorf("the parent has used %v", parent.View().CPU)
		}
	})
}

func TestADeadParentTakesAForksState(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		parent, fork := diverge(r)
		r.Faults.Fail(fake.Call{Op: fake.Restore})
		r.Faults.Fail(fake.Call{Op: fake.Fresh})
		r.Sandbox(parent).Kill(errors.New("it is lost"))
		r.Await("it is dead", func() bool { return parent.View().State == kernels.StateDead })
		r.Faults.LiftAll()
		r.Check(take(r.Context(), parent, fork))
		expectTaken(r, parent)
	})
}

func TestUndoGoesBackToATakeAndNoFurther(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		parent, fork := diverge(r)
		if len(parent.Undoable()) == 0 {
			r.Fatal("the parent has no undo step to lose")
		}
		r.Check(take(r.Context(), parent, fork))
		r.Print(parent, "set f later")
		expectText(r, fmt.Sprint(parent.Undoable()), "[4]")
		earlier := forkOne(r, parent, kernels.ForkOptions{Before: 4})
		expectText(r, checkpointNames(earlier), "fork-start")
		expectTaken(r, earlier)
		r.Check(parent.RollbackBefore(r.Context(), 4))
		expectText(r, table(r, parent), tableAfter)
	}, func(cfg *kernels.Config) {
		profile := cfg.Profiles["default"]
		profile.UndoSteps, cfg.AutoCheckpointAfter = 20, time.Minute
		cfg.Profiles["default"] = profile
	})
}
