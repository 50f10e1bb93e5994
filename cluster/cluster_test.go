package cluster

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellblock/cellblock/session/redisstore"
)

// TestNoOneIsJudgedLostWhileItHoldsALease plays a holder and a watcher against a
// Redis that each of them loses touch with, and that fails over to an older state or is emptied.
func TestNoOneIsJudgedLostWhileItHoldsALease(t *testing.T) {
	const length = 6 * time.Second
	judgements := 0
	for seed := range uint64(300) {
		random, watcher := rand.New(rand.NewPCG(seed, 0)), newRoster(t.Context(), "watcher", length, nil)
		now, heldUntil := time.Now(), time.Time{}
		redis, replica := redisstore.Roster{Server: "0", Entries: map[string]string{}}, map[string]string{}
		holderIsCut, watcherIsCut := false, false
		for step := range 400 {
			now = now.Add(time.Duration(random.IntN(600)) * time.Millisecond)
			switch dice := random.IntN(100); {
			case dice < 4:
				holderIsCut = !holderIsCut
			case dice < 6:
				watcherIsCut = !watcherIsCut
			case dice < 8:
				redis = redisstore.Roster{Server: fmt.Sprint(step), Entries: maps.Clone(replica)}
			case dice < 9:
				clear(redis.Entries) // emptied, without a restart
			case dice < 12:
				replica = maps.Clone(redis.Entries)
			case dice < 50 && !holderIsCut:
				redis.Entries["holder"], heldUntil = fmt.Sprintf(`{"beat": %d}`, step), now.Add(length)
			case watcherIsCut:
				watcher.loseTouch()
			case dice < 90:
				if redis.Entries["watcher"] == "" { // as a beat does
					watcher.loseTouch()
				}
				redis.Entries["watcher"] = "{}"
				for name := range watcher.observe(redis, now).silent {
					delete(redis.Entries, name)
				}
			}
			if _, isLost := watcher.judge(redis, "holder", now); isLost && !watcherIsCut {
				if judgements++; now.Before(heldUntil) {
					t.Fatalf("seed %d, step %d: judged lost %v before its lease ends", seed, step, heldUntil.Sub(now))
				}
			}
		}
	}
	if judgements == 0 {
		t.Error("no holder was ever judged lost")
	}
}

func TestARenewalDoesNotReviveATerm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLease()
		l.set(time.Now().Add(time.Second))
		first := l.begin(t.Context())
		time.Sleep(900 * time.Millisecond)
		l.set(time.Now().Add(time.Second))
		time.Sleep(900 * time.Millisecond)
		if l.current() != first || first.Err() != nil {
			t.Fatal("a renewal in time did not keep the term")
		}
		<-first.Done()
		if l.set(time.Now().Add(time.Second)); l.current() != nil {
			t.Fatal("a late renewal gave a lease before the sessions were paused")
		}
		second := l.begin(t.Context())
		if l.set(time.Time{}); second.Err() == nil {
			t.Fatal("a node that was struck kept its term")
		}
	})
}

func TestAllNodesAgreeOnAnHeir(t *testing.T) {
	members := []Member{{Name: "a"}, {Name: "b"}, {Name: "c", IsDraining: true}}
	inherited := map[string]int{}
	for session := range 100 {
		chosen := map[string]bool{}
		for i, self := range members {
			heir := self.Name
			if peer := heirOf(fmt.Sprint(session), self, []*Peer{{Member: members[(i+1)%3]}, {Member: members[(i+2)%3]}}); peer != nil {
				heir = peer.Name
			}
			chosen[heir] = true
			inherited[heir]++
		}
		if len(chosen) != 1 {
			t.Fatalf("the heirs of session %d are %v", session, chosen)
		}
	}
	if inherited["a"] < 100 || inherited["b"] < 100 || inherited["c"] > 0 {
		t.Errorf("the shares are %v", inherited)
	}
}
