package cluster

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/kernelstest"
	"github.com/cellblock/cellblock/kernels/machine/fake"
)

func (n *testNode) fork(parent *kernels.Kernel, labels map[string]string) *kernels.Kernel {
	n.Helper()
	forks, err := parent.Fork(n.Context(), kernels.ForkOptions{Count: 1, Labels: labels})
	n.Check(err)
	return forks[0]
}

func (n *testNode) deleteWholly(k *kernels.Kernel) {
	n.Helper()
	n.Check(k.Delete())
	n.Await("the bucket is rid of the session", func() bool {
		return !slices.ContainsFunc(n.Node.Blobs.Keys(), func(key string) bool { return strings.Contains(key, k.ID()) })
	})
}

func TestAForkKeepsCheckpointsThatOnlyTheBucketHad(t *testing.T) {
	onTwoNodes(t, func(a, b *testNode) {
		parent := a.Create()
		a.Print(parent, "set x early")
		_, err := parent.Checkpoint(a.Context(), "early")
		a.Check(err)
		a.Print(parent, "set x start")
		parent = a.moveTo(b, parent)

		b.Print(parent, "print awake") // so that only the checkpoint is still to be read
		outage := b.Faults.Fail(fake.Call{Op: kernelstest.ReadBlob})
		if _, err := parent.Fork(b.Context(), kernels.ForkOptions{Count: 1}); !errors.Is(err, kernels.ErrBusy) {
			b.Fatalf("a fork that can't have its checkpoints gave %v", err)
		}
		outage.Lift()
		fork := b.fork(parent, nil)
		b.deleteWholly(parent)
		a.Await("the first node has no snapshot", func() bool { return len(a.Node.Host.Snapshots()) == 0 })
		fork = b.moveTo(a, fork)
		for name, want := range map[string]string{"early": "early", "fork-start": "start"} {
			if a.Check(fork.Rollback(a.Context(), name)); a.Print(fork, "print $x") != want {
				a.Errorf("the checkpoint %s has another state", name)
			}
		}
	})
}

func TestAStateTakenFromAnotherNodeOutlivesTheForkAndTheNode(t *testing.T) {
	onTwoNodes(t, func(a, b *testNode) {
		parent := a.Create()
		fork := a.moveTo(b, a.fork(parent, nil))
		a.Print(parent, "set x parent")
		b.Print(fork, "set x fork")
		offer, err := b.mover.ShareOffer(b.Context(), fork, parent.ID())
		b.Check(err)
		a.Check(parent.Take(a.Context(), offer, ""))
		a.Kill()
		b.deleteWholly(fork)
		b.Check(b.takeOver(parent.ID()))
		parent = b.Find(parent)
		if history := b.History(parent); len(history) != 2 || !history[0].Undone || history[1].Undone || b.Print(parent, "print $x") != "fork" {
			b.Fatalf("the history is %+v", history)
		}
	})
}

func TestDeletionKeepsToItsSelectorAndTenant(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		node, n, labels := Alone(), testNode{Rig: r}, map[string]string{"search": "a=b"}
		node.SetManager(r.Manager)
		parent := r.Create()
		picked, other := n.fork(parent, labels), n.fork(parent, map[string]string{"search": "other"})
		grandchild := n.fork(other, nil)
		stranger, err := r.Manager.Create(r.Context(), kernels.Options{Tenant: "stranger", Labels: labels})
		r.Check(err)
		for _, s := range []kernels.Selector{{}, {Labels: []string{""}}, {Labels: []string{"search", "=a"}}} {
			if _, err := node.DeleteSelected(r.Context(), kernelstest.Tenant, s); !errors.Is(err, kernels.ErrInvalid) {
				r.Errorf("%+v gave %v", s, err)
			}
		}
		if err := other.DeleteIfSelected(kernels.Selector{Labels: []string{"search=a=b"}}); !errors.Is(err, kernels.ErrNotFound) {
			r.Errorf("a session that no longer matches gave %v", err)
		}
		expect := func(s kernels.Selector, want ...Deletion) {
			r.Helper()
			if got, err := node.DeleteSelected(r.Context(), kernelstest.Tenant, s); err != nil || !slices.Equal(got, want) {
				r.Errorf("%+v deleted %v, %v", s, got, err)
			}
		}
		expect(kernels.Selector{Labels: []string{"search="}})
		expect(kernels.Selector{Labels: []string{"search=a=b"}}, Deletion{Session: picked.ID()})
		expect(kernels.Selector{Labels: []string{"search"}, Parent: parent.ID()}, Deletion{Session: other.ID()})
		r.Check(errors.Join(parent.Err(), grandchild.Err(), stranger.Err()))
		expect(kernels.Selector{Parent: other.ID()}, Deletion{Session: grandchild.ID()})
	})
}
