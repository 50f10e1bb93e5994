package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/kernelstest"
	"github.com/cellblock/cellblock/kernels/machine/fake"
	"github.com/cellblock/cellblock/session"
)

// A testNode is a rig whose gateways have a Mover.
type testNode struct {
	*kernelstest.Rig
	Peers
	mover      *Mover
	hasNoLease atomic.Bool
	gateways   []*kernelstest.Gateway
}

func (n *testNode) HoldsLease() bool              { return !n.hasNoLease.Load() }
func (*testNode) Elsewhere(string) []kernels.View { return nil }

func (n *testNode) configure(g *kernelstest.Gateway, cfg *kernels.Config) (cleanUp func()) {
	n.mover = NewMover(MoverConfig{
		Node: cfg.Node, Book: g.Book, Blobs: g.Blobs, Snapshots: fake.Transfers{Host: n.Node.Host, Bucket: g.Blobs},
		Lease: n, Peers: n, Log: cfg.Log,
	})
	cfg.Cluster, n.gateways = n.mover, append(n.gateways, g)
	return n.mover.Close
}

// onTwoNodes runs a test on nodes that share a store, a bucket and faults.
func onTwoNodes(t *testing.T, test func(a, b *testNode)) {
	kernelstest.Run(t, func(shared *kernelstest.Rig) {
		shared.Check(shared.Stop(false))
		var nodes []*testNode
		for _, name := range []string{"a", "b"} {
			n := &testNode{Rig: &kernelstest.Rig{T: shared.T, World: shared.World, Faults: shared.Faults}}
			n.Node = &kernelstest.Node{
				Name: name, Host: shared.World.NewHost(), Store: shared.Node.Store, Blobs: shared.Node.Blobs, Gate: shared.Faults.Gate,
				Dir: filepath.Join(shared.Node.Dir, name), Log: slog.New(slog.DiscardHandler), Configure: n.configure,
			}
			n.Check(os.Mkdir(n.Node.Dir, 0o700))
			defer n.end()
			n.Start()
			nodes = append(nodes, n)
		}
		test(nodes[0], nodes[1])
	})
}

func (n *testNode) end() {
	n.Kill()
	for _, g := range n.gateways {
		_ = g.Wait() // a killed gateway's stop fails
	}
}

func (n *testNode) records() []session.Record {
	n.Helper()
	records, err := n.Book.Records(n.Context())
	n.Check(err)
	return records
}

// takeOver is what an heir does once it has written the claim.
func (n *testNode) takeOver(id string) error {
	record, err := n.Book.Record(n.Context(), id)
	n.Check(err)
	return n.mover.Receive(n.Context(), record, record.Fence()+1)
}

func (n *testNode) moveTo(heir *testNode, k *kernels.Kernel) *kernels.Kernel {
	n.Helper()
	record, err := n.mover.Depart(n.Context(), k.ID(), time.Second)
	n.Check(err)
	n.Manager.Disown(k.ID())
	n.Check(heir.mover.Receive(n.Context(), record, record.Fence()+1))
	return heir.Find(k)
}

// leaveUnread has a notebook send a cell that prints "done", and go away before it does.
func (n *testNode) leaveUnread(k *kernels.Kernel) {
	n.Helper()
	client, err := k.Attach("notebook", "")
	n.Check(err)
	n.Check(client.Send(wire.New(wire.Shell, "execute_request", "notebook", nil, map[string]any{"code": "sleep 1s; set x 1; print done"})))
	client.Detach()
	time.Sleep(2 * time.Second)
}

func (n *testNode) expectUnread(k *kernels.Kernel) {
	n.Helper()
	client, err := k.Attach("notebook", "")
	n.Check(err)
	defer client.Detach()
	ctx, cancel := context.WithTimeout(n.Context(), time.Minute)
	defer cancel()
	var types []string
	for m, _, err := client.Next(ctx); err == nil; m, _, err = client.Next(ctx) {
		if m.Type == "stream" || m.Type == "execute_reply" {
			types = append(types, m.Type)
		}
	}
	if slices.Sort(types); !slices.Equal(types, []string{"execute_reply", "stream"}) {
		n.Fatalf("the notebook got %v", types)
	}
}

func TestEveryHandoffKeepsVariablesAndUnreadMessages(t *testing.T) {
	for name, handOff := range map[string]func(a, b *testNode, k *kernels.Kernel) *testNode{
		"a move":        func(a, b *testNode, k *kernels.Kernel) *testNode { a.moveTo(b, k); return b },
		"a move, twice": func(a, b *testNode, k *kernels.Kernel) *testNode { b.moveTo(a, a.moveTo(b, k)); return a },
		"a pause": func(a, _ *testNode, k *kernels.Kernel) *testNode {
			a.Manager.Pause()
			a.Check(a.mover.Resume(a.Context(), k.ID()))
			return a
		},
		"a restart": func(a, _ *testNode, k *kernels.Kernel) *testNode {
			a.Check(a.Stop(false))
			a.Start()
			a.Check(a.mover.Resume(a.Context(), k.ID()))
			return a
		},
		"a stop, and a takeover": func(a, b *testNode, k *kernels.Kernel) *testNode {
			if a.Check(a.Stop(true)); !a.mover.isEmpty() {
				a.Error("others would wait for the lease of a node that has nothing left")
			}
			b.Check(b.takeOver(k.ID()))
			return b
		},
		"a departure, and a kill": func(a, _ *testNode, k *kernels.Kernel) *testNode {
			_, err := a.mover.Depart(a.Context(), k.ID(), time.Second)
			a.Check(err)
			a.KillAndStart()
			a.Check(a.mover.Resume(a.Context(), k.ID()))
			return a
		},
		"a handoff that the bucket refuses": func(a, _ *testNode, k *kernels.Kernel) *testNode {
			a.Check(k.Hibernate(a.Context()))
			outage := a.Faults.Fail(fake.Call{Op: kernelstest.WriteBlob})
			if _, err := a.mover.Depart(a.Context(), k.ID(), time.Second); err == nil {
				a.Fatal("it departed without its messages")
			}
			outage.Lift()
			a.Check(a.mover.Resume(a.Context(), k.ID()))
			return a
		},
		"a snapshot that the bucket refuses": func(a, _ *testNode, k *kernels.Kernel) *testNode {
			defer a.Faults.Fail(fake.Call{Op: kernelstest.WriteBlob}).Lift()
			if _, err := a.mover.Depart(a.Context(), k.ID(), time.Second); !errors.Is(err, kernels.ErrBusy) {
				a.Fatalf("the departure gave %v", err)
			}
			return a
		},
	} {
		t.Run(name, func(t *testing.T) {
			onTwoNodes(t, func(a, b *testNode) {
				k := a.Create()
				a.leaveUnread(k)
				owner := handOff(a, b, k)
				k = owner.Find(k)
				if owner.expectUnread(k); owner.Print(k, "print $x") != "1" {
					owner.Fatal("the variable is lost")
				}
				owner.Await("the bucket is rid of the handoff", func() bool {
					return !slices.ContainsFunc(owner.Node.Blobs.Keys(), func(key string) bool { return strings.Contains(key, "handoff-") })
				})
			})
		})
	}
}

func TestAStartSweepsBeforeADepartedSessionHasArrived(t *testing.T) {
	onTwoNodes(t, func(a, b *testNode) {
		k := a.moveTo(b, a.Create())
		b.Print(k, "set x 1")
		b.Faults.Fail(fake.Call{Op: fake.Destroy}).Once()
		_, err := b.mover.Depart(b.Context(), k.ID(), time.Second)
		b.Check(err)
		b.Manager.Disown(k.ID())
		b.Check(b.Stop(false))
		b.Start()
		if left := b.Node.Host.Sandboxes(); len(left) > 0 {
			b.Errorf("%s is left", left[0].ID())
		}
	})
}

func TestAHandoffOfVersion1IsAdopted(t *testing.T) {
	handoff, err := os.ReadFile("testdata/handoff-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	onTwoNodes(t, func(a, b *testNode) {
		k := a.Create()
		a.Print(k, "set x 1")
		record, err := a.mover.Depart(a.Context(), k.ID(), time.Second)
		a.Check(err)
		a.Manager.Disown(k.ID())
		a.Check(json.Unmarshal([]byte(`{"luggage": "luggage-1"}`), &record))
		a.Check(a.Blobs.Put(a.Context(), "sessions/v1/"+k.ID()+"/luggage-1", bytes.NewReader(handoff)))
		b.Check(b.mover.Receive(b.Context(), record, record.Fence()+1))
		k = b.Find(k)
		if b.expectUnread(k); b.Print(k, "print $x") != "2" {
			b.Error("the queued cell did not run once")
		}
	})
}

func TestALostSessionReturnsToWhatTheBucketHas(t *testing.T) {
	onTwoNodes(t, func(a, b *testNode) {
		k := a.Create()
		a.Print(k, "set x 1")
		_, err := k.Checkpoint(a.Context(), "shared")
		a.Check(err)
		a.Print(k, "set x 2")
		outage := a.Faults.Fail(fake.Call{Op: kernelstest.WriteBlob})
		if _, err := k.Checkpoint(a.Context(), "stranded"); !errors.Is(err, kernels.ErrBusy) {
			a.Fatalf("a checkpoint that is not in the bucket gave %v", err)
		}
		a.Kill()
		outage.Lift()
		b.Check(b.takeOver(k.ID()))
		k = b.Find(k)
		if view := k.View(); len(view.Checkpoints) != 1 || !strings.Contains(view.Notice, "stranded") || b.Print(k, "print $x") != "1" {
			b.Fatalf("it has %v, and says %q", view.Checkpoints, view.Notice)
		}
	})
}

func TestADrainWaitsForATemporarySessionAndAnHeirDeletesIt(t *testing.T) {
	onTwoNodes(t, func(a, b *testNode) {
		k, err := a.Manager.Create(a.Context(), kernels.Options{Tenant: kernelstest.Tenant, IsTemporary: true})
		a.Check(err)
		if _, err := a.mover.Depart(a.Context(), k.ID(), time.Second); !errors.Is(err, kernels.ErrPinned) {
			a.Errorf("its departure gave %v", err)
		}
		a.Kill()
		if err := b.takeOver(k.ID()); !errors.Is(err, kernels.ErrNotFound) || len(b.records()) > 0 {
			b.Errorf("its takeover gave %v", err)
		}
	})
}

// The store has each prefix of the forking node's writes in turn, and its journal may have more.
// An heir takes some of the sessions, the node comes back for the rest, and so both have a say.
func TestForksAreAllOrNoneWheneverTheirNodeIsLost(t *testing.T) {
	const count = 3
	outcomes, waits := map[int]bool{}, 0
	for turn := range 2 * (count + 1) {
		taken, isFirstTakenLast := turn/2, turn%2 == 0
		for writes, isHit := 0, true; isHit && !t.Failed(); writes++ {
			onTwoNodes(t, func(a, b *testNode) {
				parent := a.Create()
				cut := a.Faults.Hold(fake.Call{Node: "a", Op: kernelstest.WriteStore}).After(writes)
				ctx := a.Gateway.Context()
				go func() { _, _ = parent.Fork(ctx, kernels.ForkOptions{Count: count}) }()
				time.Sleep(100 * time.Millisecond)
				synctest.Wait()
				isHit = cut.Hits() > 0
				a.Kill()
				cut.Lift()
				expect := func(err error) {
					if errors.Is(err, errBatchUndecided) {
						waits++
					} else if !errors.Is(err, kernels.ErrNotFound) {
						a.Check(err)
					}
				}
				forks := slices.DeleteFunc(b.records(), func(r session.Record) bool { return r.ID == parent.ID() })
				if at := slices.IndexFunc(forks, func(r session.Record) bool { return r.Batch == r.ID }); at >= 0 {
					forks[0], forks[at] = forks[at], forks[0]
				}
				if isFirstTakenLast {
					slices.Reverse(forks)
				}
				for _, fork := range forks[:min(taken, len(forks))] {
					expect(b.takeOver(fork.ID))
				}
				a.Start()
				for range 2 { // the first of the batch may come last
					_, parked := a.Manager.IDs()
					for _, id := range parked {
						expect(a.mover.Resume(a.Context(), id))
					}
				}
				kept := len(a.Manager.List(kernelstest.Tenant)) + len(b.Manager.List(kernelstest.Tenant)) - 1
				if outcomes[kept] = true; (kept != 0 && kept != count) || len(a.records()) != 1+kept {
					a.Fatalf("after %d writes, with %d taken over: %d forks live on, and there are %d records", writes, taken, kept, len(a.records()))
				}
			})
		}
	}
	if !outcomes[0] || !outcomes[count] || waits == 0 {
		t.Errorf("the only outcomes were %v, and %d forks waited", outcomes, waits)
	}
}

func TestAPauseEndsForksThatAreNotListedYet(t *testing.T) {
	onTwoNodes(t, func(a, _ *testNode) {
		parent, failure := a.Create(), make(chan error)
		last := a.Faults.Hold(fake.Call{Op: fake.Restore}).After(1)
		go func() {
			_, err := parent.Fork(context.Background(), kernels.ForkOptions{Count: 2})
			failure <- err
		}()
		a.AwaitHit(last)
		a.hasNoLease.Store(true)
		if a.Manager.Pause(); !errors.Is(<-failure, kernels.ErrNoLease) {
			a.Error("the caller was not told of the pause")
		}
		a.hasNoLease.Store(false)
		if a.Check(a.mover.Resume(a.Context(), parent.ID())); len(a.records()) != 1 || len(a.Node.Host.Sandboxes()) != 1 {
			a.Errorf("%d records and %d sandboxes are left", len(a.records()), len(a.Node.Host.Sandboxes()))
		}
	})
}
