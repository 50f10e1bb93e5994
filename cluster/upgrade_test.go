package cluster

import (
	"encoding/json"
	"errors"
	"testing"
	"time"

	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

// These tests are of a rolling upgrade, in which some nodes know only version 1 of each format.

// versionOf gives that of an object in the session's part of the bucket, or 0 if there is none.
func (n *testNode) versionOf(k *kernels.Kernel, name string) int {
	content, err := n.Blobs.Open(n.Context(), sharedKey(k.ID(), name))
	if err != nil {
		return 0
	}
	defer content.Close()
	var object struct{ Version int }
	n.Check(json.NewDecoder(content).Decode(&object))
	return object.Version
}

func (n *testNode) stored(k *kernels.Kernel) session.Record {
	n.Helper()
	record, err := n.Book.Record(n.Context(), k.ID())
	n.Check(err)
	return record
}

func (n *testNode) submit(k *kernels.Kernel, s kernels.Submission) {
	n.Helper()
	w, err := k.Submit(s)
	n.Check(err)
	n.Check(w.Stored(n.Context()))
}

func (n *testNode) rollBackOften(k *kernels.Kernel) {
	for range 12 {
		n.Execute(k, kernels.Submission{Code: "fail", Atomic: true})
		n.Print(k, "set x 1")
	}
}

func TestAnOlderNodeRefusesWhatItWouldLose(t *testing.T) {
	for name, c := range map[string]struct {
		prepare func(*testNode, *kernels.Kernel)
		handoff int
	}{
		"a plain session": {func(a *testNode, k *kernels.Kernel) { a.Print(k, "set x 1") }, 0},
		"many rollbacks":  {(*testNode).rollBackOften, 4},
		"a queue": {func(a *testNode, k *kernels.Kernel) {
			a.submit(k, kernels.Submission{Code: "sleep 1h"})
			a.submit(k, kernels.Submission{Code: "set x 1"})
		}, 4},
	} {
		t.Run(name, func(t *testing.T) {
			onTwoNodes(t, func(a, b *testNode) {
				k := a.Create()
				c.prepare(a, k)
				a.Check(a.Stop(true))
				if record, handoff := b.versionOf(k, recordName), b.versionOf(k, b.stored(k).Handoff); record != 4 || handoff != c.handoff {
					b.Errorf("the record has version %d, and the handoff %d", record, handoff)
				}
				b.Check(b.takeOver(k.ID()))
			})
		})
	}
}

func TestAPublicationIsStoredWholeForAnyNodeToStartFrom(t *testing.T) {
	onTwoNodes(t, func(a, _ *testNode) {
		k := a.Create()
		a.rollBackOften(k)
		published, err := k.Publish(a.Context(), "lesson", kernels.PublishOptions{})
		a.Check(err)
		raw, err := a.Node.Store.Record(a.Context(), published.ID)
		a.Check(err)
		var stored session.Record
		if a.Check(json.Unmarshal(raw[0], &stored)); len(stored.Timeline.Undone) != 12 {
			a.Errorf("the store has the marks %v", stored.Timeline.Undone)
		}
	})
}

func TestADrainPassesOverANodeThatWouldRefuseTheSession(t *testing.T) {
	r := &roster{others: map[string]*watched{"old": {peer: Peer{Member: Member{Name: "old", HandoffVersion: 2}}}}}
	if _, err := r.heir(); !errors.Is(err, errOnlyOlder) {
		t.Errorf("with only an older node: %v", err)
	}
	r.others["new"] = &watched{peer: Peer{Member: Member{Name: "new", HandoffVersion: kernels.HandoffVersion, Load: kernels.Load{IsFull: true}}}}
	if heir, err := r.heir(); err != nil || heir.Name != "new" {
		t.Errorf("it goes to %v: %v", heir, err)
	}
}

// An older heir drops the fields that it doesn't know, and leaves the tables as they are.
func TestNothingRunsTwiceAfterAStayOnAnOlderNode(t *testing.T) {
	t.Run("a queued cell", func(t *testing.T) {
		onTwoNodes(t, func(a, b *testNode) {
			k := a.Create()
			a.submit(k, kernels.Submission{Code: "sleep 1h"})
			a.submit(k, kernels.Submission{Code: "effect retried"})
			time.Sleep(time.Second)
			a.Kill()
			record := b.stored(k)
			record.HasQueue, record.Running = false, []byte(`[{"message_id": "m", "number": 1}]`)
			b.Check(b.mover.Receive(b.Context(), record, record.Fence()+1))
			if b.Print(b.Find(k), "set x 1"); b.World.Effects("retried") != 0 {
				b.Error("a cell ran that the older node had disowned")
			}
		})
	})
	t.Run("a key", func(t *testing.T) {
		onTwoNodes(t, func(a, b *testNode) {
			k, there := a.Create(), kernels.Submission{Code: "effect keyed", Key: "there"}
			a.Execute(k, kernels.Submission{Code: "set x 1", Key: "here"})
			keys, err := a.Book.Keys(a.Context(), k.ID())
			a.Check(err)
			a.Execute(k, there)
			record, err := a.mover.Depart(a.Context(), k.ID(), time.Second)
			a.Check(err)
			a.Manager.Disown(k.ID())
			record.Keys, keys[0].Serial = 0, 2 // which overwrites the second key
			b.Book.Append(session.Change{Record: record, Keys: keys})
			b.Check(b.Book.WaitStored(b.Context()))
			b.Check(b.mover.Receive(b.Context(), record, record.Fence()+1))
			if b.Execute(b.Find(k), there); b.World.Effects("keyed") != 1 {
				b.Error("a retry ran again")
			}
		})
	})
}
