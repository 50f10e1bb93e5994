package kernels_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/kernelstest"
	"github.com/cellblock/cellblock/kernels/machine/fake"
	"github.com/cellblock/cellblock/session"
)

const forkCount = 3

func storedRecords(r *kernelstest.Rig) []session.Record {
	r.Helper()
	records, err := r.Book.Records(r.Context())
	r.Check(err)
	return records
}

// killAtEachCall runs a test once for each call that matches and that its work makes. The
// test's kill starts the work, holds that call and all like it, and starts the next gateway.
func killAtEachCall(t *testing.T, like fake.Call, test func(r *kernelstest.Rig, kill func(work func()))) {
	for calls, isHit := 0, true; isHit && !t.Failed(); calls++ {
		kernelstest.Run(t, func(r *kernelstest.Rig) {
			test(r, func(work func()) {
				rule := r.Faults.Hold(like).After(calls)
				go work()
				time.Sleep(2 * time.Second)
				if isHit = rule.Hits() > 0; !isHit && calls == 0 {
					r.Fatalf("there is no call like %+v", like)
				}
				r.KillAndStart()
				time.Sleep(time.Second)
			})
		})
		if t.Failed() {
			t.Logf("it was killed after %d calls like %+v", calls, like)
		}
	}
}

func TestForksAreAllOrNoneWhereverTheGatewayIsKilled(t *testing.T) {
	outcomes := map[int]bool{}
	for _, op := range []fake.Op{fake.Restore, kernelstest.Flush, kernelstest.WriteStore} {
		killAtEachCall(t, fake.Call{Op: op}, func(r *kernelstest.Rig, kill func(func())) {
			parent, gateway, isAnswered := r.Create(), r.Gateway, make(chan bool, 1)
			r.Print(parent, "set x 1")
			kill(func() {
				_, err := parent.Fork(context.Background(), kernels.ForkOptions{Count: forkCount})
				isAnswered <- err == nil && gateway.IsAlive()
			})
			views := r.Manager.List(kernelstest.Tenant)
			forks := len(views) - 1
			if outcomes[forks] = true; forks != forkCount && (<-isAnswered || forks != 0) {
				r.Fatalf("%d of %d forks live on", forks, forkCount)
			}
			if records, sandboxes := storedRecords(r), r.Node.Host.Sandboxes(); len(records) != len(views) || len(sandboxes) != len(views) {
				r.Fatalf("%d sessions have %d records and %d sandboxes", len(views), len(records), len(sandboxes))
			}
			// No fork may depend on the first any longer.
			for len(views) > 1 {
				k, err := r.Manager.Get(kernelstest.Tenant, views[len(views)-1].ID)
				if r.Check(err); r.Print(k, "print $x") != "1" {
					r.Fatal("a session has lost its variable")
				}
				r.Check(k.Delete())
				r.KillAndStart()
				if views = views[:len(views)-1]; len(r.Manager.List(kernelstest.Tenant)) != len(views) {
					r.Fatal("deleting one session has cost another")
				}
			}
		})
	}
	if !outcomes[0] || !outcomes[forkCount] {
		t.Errorf("the only outcomes were %v", outcomes)
	}
}

func TestNoForkIsListedOrKeptUnlessAllStart(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		parent, failure := r.Create(), make(chan error)
		last := r.Faults.Hold(fake.Call{Op: fake.Restore}).After(forkCount - 1)
		ctx, giveUp := context.WithCancel(r.Context())
		go func() {
			_, err := parent.Fork(ctx, kernels.ForkOptions{Count: forkCount})
			failure <- err
		}()
		r.AwaitHit(last)
		r.Await("the others are ready", func() bool {
			return len(slices.DeleteFunc(storedRecords(r), session.Record.IsUnborn)) == forkCount
		})
		for _, record := range storedRecords(r) {
			_, err := r.Manager.Get(kernelstest.Tenant, record.ID)
			if _, isCreated := r.Manager.Describe(record); record.ID != parent.ID() && (err == nil || isCreated) {
				r.Error("a fork can be found before its batch is committed")
			}
		}
		if giveUp(); <-failure == nil {
			r.Fatal("the forks were made for a caller who had left")
		}
		synctest.Wait()
		if records, sandboxes := storedRecords(r), r.Node.Host.Sandboxes(); len(records) != 1 || len(sandboxes) != 1 {
			r.Fatalf("%d records and %d sandboxes are left", len(records), len(sandboxes))
		}
	})
}

func TestATemporarySessionEndsWithItsGateway(t *testing.T) {
	for name, end := range map[string]func(*kernelstest.Rig){
		"killed":  (*kernelstest.Rig).KillAndStart,
		"stopped": func(r *kernelstest.Rig) { r.Check(r.Stop(true)); r.Start() },
	} {
		t.Run(name, func(t *testing.T) {
			kernelstest.Run(t, func(r *kernelstest.Rig) {
				k, err := r.Manager.Create(r.Context(), kernels.Options{Tenant: kernelstest.Tenant, IsTemporary: true})
				r.Check(err)
				r.Print(k, "set x 1")
				end(r)
				r.Await("nothing of it is left", func() bool {
					return len(storedRecords(r))+len(r.Node.Host.Sandboxes())+len(r.Node.Host.Snapshots()) == 0
				})
			})
		})
	}
}

func TestAPublicationThatWasHalfReplacedIsGoneOnceUnpublished(t *testing.T) {
	for round := range 8 { // their ids may come in either order
		kernelstest.Run(t, func(r *kernelstest.Rig) {
			k := r.Create()
			older, err := k.Publish(r.Context(), "Report", kernels.PublishOptions{})
			r.Check(err)
			newer := older // as if only the first of a replacement's two changes had been written
			newer.ID, newer.Created = fmt.Sprintf("%x-newer", 2*round), older.Created.Add(time.Second)
			r.Book.Append(session.Change{Record: newer})
			r.Check(r.Book.Flush())
			r.KillAndStart()
			if all := r.Manager.Publications(kernelstest.Tenant); len(all) != 1 || all[0].ID != newer.ID {
				r.Fatalf("the publications are %+v", all)
			}
			r.Check(r.Manager.Unpublish(kernelstest.Tenant, "Report"))
			if r.KillAndStart(); len(r.Manager.Publications(kernelstest.Tenant)) > 0 {
				r.Fatal("the older one has come back")
			}
		})
	}
}

func forkOne(r *kernelstest.Rig, parent *kernels.Kernel, o kernels.ForkOptions) *kernels.Kernel {
	r.Helper()
	o.Count = 1
	forks, err := parent.Fork(r.Context(), o)
	r.Check(err)
	return forks[0]
}

func checkpointNames(k *kernels.Kernel) string {
	var names []string
	for _, point := range k.View().Checkpoints {
		names = append(names, cmp.Or(point.Name, "was "+point.FormerName))
	}
	return strings.Join(names, ", ")
}

func TestAForkKeepsTheCheckpointsInItsPast(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		parent := r.Create()
		for _, name := range []string{"one", "two", "three"} {
			r.Print(parent, "set x "+name)
			_, err := parent.Checkpoint(r.Context(), name)
			r.Check(err)
		}
		r.Print(parent, "set x present")
		present, earlier := forkOne(r, parent, kernels.ForkOptions{}), forkOne(r, parent, kernels.ForkOptions{Checkpoint: "two"})
		second := forkOne(r, earlier, kernels.ForkOptions{})
		expectText(r, checkpointNames(parent), "one, two, three")
		expectText(r, checkpointNames(present), "one, two, three, fork-start")
		expectText(r, checkpointNames(earlier), "one, two, fork-start")
		expectText(r, checkpointNames(second), "one, two, was fork-start, fork-start")

		r.Check(errors.Join(parent.Delete(), second.Delete(), earlier.DeleteCheckpoint(r.Context(), "one")))
		r.KillAndStart()
		present, earlier = r.Find(present), r.Find(earlier)
		for k, start := range map[*kernels.Kernel]string{present: "present", earlier: "two"} {
			r.Print(k, "set x changed")
			r.Check(k.Rollback(r.Context(), ""))
			expectText(r, r.Print(k, "print $x"), start)
		}
		r.Check(present.Rollback(r.Context(), "one"))
		expectText(r, r.Print(present, "print $x"), "one")

		r.Check(errors.Join(present.Delete(), earlier.Delete()))
		r.Await("no snapshot is left", func() bool { return len(r.Node.Host.Snapshots()) == 0 })
	})
}

func TestAForkGetsNoCheckpointThatWasLeftBehind(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		parent := r.Create()
		for _, name := range []string{"base", "secret"} {
			r.Print(parent, "set x "+name)
			_, err := parent.Checkpoint(r.Context(), name)
			r.Check(err)
		}
		r.Check(parent.Rollback(r.Context(), "base"))
		r.Print(parent, "set y 1")
		fork := forkOne(r, parent, kernels.ForkOptions{Reseed: true})
		expectText(r, checkpointNames(fork), "base, fork-start")
		if !fork.View().Checkpoints[0].Reseeds {
			r.Error("a rollback to it would give the forks the same random numbers")
		}
	})
}

func TestInheritedCheckpointsCountOnceAndKeepToTheLimit(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		parent := r.Create()
		for i := range 64 {
			_, err := parent.Checkpoint(r.Context(), fmt.Sprint(i))
			r.Check(err)
		}
		before := r.Manager.StorageBytes(kernelstest.Tenant)
		points := forkOne(r, parent, kernels.ForkOptions{Checkpoint: "63"}).View().Checkpoints
		if len(points) != 64 || points[0].Name != "1" || points[63].Name != "fork-start" {
			r.Errorf("the fork has %d, from %q to %q", len(points), points[0].Name, points[len(points)-1].Name)
		}
		if after := r.Manager.StorageBytes(kernelstest.Tenant); before == 0 || after != before {
			r.Errorf("the tenant's storage went from %d to %d bytes", before, after)
		}
	})
}

func TestAForkInheritsOnlyTheErasuresInItsPast(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		parent := r.Create()
		r.Print(parent, "set key secret")
		_, err := parent.Checkpoint(r.Context(), "early")
		r.Check(err)
		r.Print(parent, "set later secret")
		r.Check(errors.Join(parent.Erase(r.Context(), 1, ""), parent.Erase(r.Context(), 2, "")))
		fork := forkOne(r, parent, kernels.ForkOptions{Checkpoint: "early"})
		r.Print(fork, "set own 1")
		_, err = fork.Checkpoint(r.Context(), "")
		r.Check(errors.Join(err, fork.Rollback(r.Context(), "")))
		expectText(r, table(r, fork), "key=(erased)@1 own=1@2")
		r.Check(fork.Rollback(r.Context(), "early"))
		expectText(r, table(r, fork), "key=(erased)@1")
	})
}

func TestAForksLabelsAndLifetime(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		parent, err := r.Manager.Create(r.Context(), kernels.Options{
			Tenant: kernelstest.Tenant, Labels: map[string]string{"kept": "1", "set": "old"}, Lifetime: 50 * time.Minute, Limits: session.Limits{LifetimeSeconds: 3600},
		})
		r.Check(err)
		time.Sleep(30 * time.Minute)
		began := parent.View().Created
		for lifetime, end := range map[*time.Duration]time.Duration{nil: 50 * time.Minute, new(time.Minute): 31 * time.Minute, new(time.Duration): time.Hour} {
			view := forkOne(r, parent, kernels.ForkOptions{Labels: map[string]string{"set": "new"}, Lifetime: lifetime}).View()
			if got := view.Expires.Sub(began).Round(time.Minute); got != end || fmt.Sprint(view.Labels) != "map[kept:1 set:new]" {
				r.Errorf("a fork has %v, and ends after %v and not %v", view.Labels, got, end)
			}
		}
		_, err = parent.Submit(kernels.Submission{Code: "sleep 10m"})
		r.Check(err)
		for _, o := range []kernels.ForkOptions{
			{Count: 1, Lifetime: new(31 * time.Minute)}, {Count: 1, Labels: map[string]string{"": "x"}},
			{Count: 1, Labels: map[string]string{"long": strings.Repeat("x", 8180)}}, {Count: 1, Checkpoint: "a", Before: 1},
		} {
			asked := time.Now()
			if _, err := parent.Fork(r.Context(), o); !errors.Is(err, kernels.ErrInvalid) || time.Since(asked) > 0 {
				r.Errorf("it gave %v after %v", err, time.Since(asked))
			}
		}
		expectText(r, parent.View().Labels["set"], "old")
	})
}

func TestASessionFromAPublicationIsNoFork(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		teacher := r.Create()
		_, err := teacher.Publish(r.Context(), "lesson", kernels.PublishOptions{})
		r.Check(err)
		pupil, err := r.Manager.Create(r.Context(), kernels.Options{Tenant: kernelstest.Tenant, Name: "lesson"})
		r.Check(err)
		fork := forkOne(r, pupil, kernels.ForkOptions{})
		if views := r.Manager.Select(kernelstest.Tenant, kernels.Selector{Parent: teacher.ID()}); len(views) > 0 {
			r.Error("deleting the publisher's forks would take it")
		}
		if err := take(r.Context(), teacher, pupil); !errors.Is(err, kernels.ErrConflict) {
			r.Errorf("taking its state gave %v", err)
		}
		r.Check(take(r.Context(), pupil, fork))
	})
}
