package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session/redisstore"
)

// A Member is what a node says of itself, at each beat.
type Member struct {
	Name    string `json:"name"`
	Host    string `json:"host"`
	Address string `json:"address"`
	Version string `json:"version"`
	kernels.Load
	IsDraining   bool    `json:"draining"`
	LeaseSeconds float64 `json:"lease_seconds"`
	// HandoffVersion is the latest that the node reads. One that reads only the first doesn't say.
	HandoffVersion int `json:"handoff_version"`
	// Run and Beat make each entry differ from all before it.
	Run  string `json:"run"`
	Beat uint64 `json:"beat"`
}

func (m Member) hasRoom() bool { return !m.IsDraining && !m.IsFull }

func (m Member) canAdopt() bool { return !m.IsDraining && m.HandoffVersion >= kernels.HandoffVersion }

// A roster is this node's view of the others. It judges their leases by its own
// clock alone: an entry that it has seen unchanged for a whole lease, while in
// touch with one and the same Redis, is that of a node that has stopped.
type roster struct {
	ctx   context.Context
	self  string
	lease time.Duration
	wires *wires

	mu      sync.Mutex
	server  string
	inTouch time.Time // since when; zero while out of touch
	isSwept bool      // a sweep has been asked for since then
	others  map[string]*watched
}

type watched struct {
	peer      Peer
	lose      context.CancelFunc
	entry     string
	since     time.Time
	newcomers int // sessions sent there since its entry
}

// news is what a look at Redis calls for.
type news struct {
	isNewServer, mayHaveOrphans bool
	silent                      map[string]string // entries by name
}

func newRoster(ctx context.Context, self string, lease time.Duration, wires *wires) *roster {
	return &roster{ctx: ctx, self: self, lease: lease, wires: wires, others: map[string]*watched{}}
}

func (r *roster) loseTouch() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inTouch = time.Time{}
}

// observe takes a roster that Redis gave no later than now.
func (r *roster) observe(seen redisstore.Roster, now time.Time) news {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := news{isNewServer: seen.Server != r.server, silent: map[string]string{}}
	if n.isNewServer || r.inTouch.IsZero() {
		r.server, r.inTouch, r.isSwept = seen.Server, now, false
	}
	for name, entry := range seen.Entries {
		w := r.learnLocked(name, entry, now)
		if w == nil {
			continue
		}
		lease := max(r.lease, time.Duration(w.peer.LeaseSeconds*float64(time.Second)))
		if min(now.Sub(w.since), now.Sub(r.inTouch)) >= lease {
			n.silent[name] = entry
		}
	}
	if now.Sub(r.inTouch) < r.lease {
		return n
	}
	n.mayHaveOrphans, r.isSwept = !r.isSwept, true
	for name, w := range r.others {
		// One that was learnt of just now may be newer than this roster.
		if seen.Entries[name] == "" && now.Sub(w.since) >= r.lease/beatsPerLease {
			w.lose()
			delete(r.others, name)
			n.mayHaveOrphans = true
		}
	}
	return n
}

func (r *roster) learnLocked(name, entry string, now time.Time) *watched {
	if name == r.self {
		return nil
	}
	w := r.others[name]
	if w == nil {
		w = &watched{peer: Peer{wires: r.wires}}
		w.peer.present, w.lose = context.WithCancel(r.ctx)
		r.others[name] = w
	}
	if w.entry != entry {
		w.entry, w.since, w.newcomers, w.peer.Member = entry, now, 0, Member{}
		_ = json.Unmarshal([]byte(entry), &w.peer.Member) // a damaged entry still has its lease
		w.peer.Name = name
	}
	return w
}

// judge says what a fresh roster means for one node. It may be neither present nor lost.
func (r *roster) judge(seen redisstore.Roster, name string, now time.Time) (peer *Peer, isLost bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if entry := seen.Entries[name]; entry != "" {
		if w := r.others[name]; w != nil {
			return new(w.peer), false
		}
		return new(r.learnLocked(name, entry, now).peer), false
	}
	return nil, seen.Entries[r.self] != "" && seen.Server == r.server && !r.inTouch.IsZero() && now.Sub(r.inTouch) >= r.lease
}

// isStoreWhole says that every node has had time to repeat what Redis may have forgotten.
func (n *Node) isStoreWhole(ctx context.Context) bool {
	return n.roster.isInTouchFor(2*n.interval()) && n.kernels.Book().IsSteady(ctx, 2*n.interval())
}

func (r *roster) isInTouchFor(period time.Duration) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.inTouch.IsZero() && time.Since(r.inTouch) >= period
}

func (r *roster) find(name string) *Peer {
	r.mu.Lock()
	defer r.mu.Unlock()
	if w := r.others[name]; w != nil {
		return new(w.peer)
	}
	return nil
}

// all lists the other nodes by name.
func (r *roster) all() (peers []*Peer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, w := range r.others {
		peers = append(peers, new(w.peer))
	}
	slices.SortFunc(peers, func(a, b *Peer) int { return cmp.Compare(a.Name, b.Name) })
	return peers
}

// emptiest picks the node that would be least full with one more session, if that
// is under share, and counts the session there.
func (r *roster) emptiest(share float64, isFit func(Member) bool) *Peer {
	r.mu.Lock()
	defer r.mu.Unlock()
	var best *watched
	for _, w := range r.others {
		if next := w.peer.Share(w.newcomers + 1); isFit(w.peer.Member) && next < share {
			best, share = w, next
		}
	}
	if best == nil {
		return nil
	}
	best.newcomers++
	return new(best.peer)
}

// A RosterStore keeps the nodes' entries, as a redisstore.Store does. With that type here, every
// package above this one would compile go-redis's generic code again, at seconds apiece.
type RosterStore interface {
	Roster(ctx context.Context) (redisstore.Roster, error)
	Enrol(ctx context.Context, node, entry string) (redisstore.Roster, error)
	Strike(ctx context.Context, node, entry string) error
}
