package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"time"

	"github.com/cellblock/cellblock/internal/version"
	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/kernels"
)

const (
	beatsPerLease = 6
	// heldShare of a lease is what its holder uses. The rest is for pausing
	// sandboxes, and for clocks that run at different rates.
	heldShare = 0.8
)

var errTwin = errors.New("another gateway has this node's name; was a data folder copied? Remove the file `node` from one of them")

func (n *Node) interval() time.Duration { return n.cfg.Lease / beatsPerLease }

func (n *Node) describe(beat uint64) Member {
	host, _ := os.Hostname() // it is only a label
	return Member{
		Name: n.cfg.Name, Host: host, Address: n.cfg.Address, Version: version.Number, Load: n.kernels.Load(),
		IsDraining: n.IsDraining(), LeaseSeconds: n.cfg.Lease.Seconds(), HandoffVersion: kernels.HandoffVersion, Run: n.run, Beat: beat,
	}
}

// Members describes the nodes as of the last beat, this one first.
func (n *Node) Members() []Member {
	members := []Member{n.describe(0)}
	if n.IsAlone() {
		return members
	}
	for _, peer := range n.roster.all() {
		members = append(members, peer.Member)
	}
	return members
}

func (n *Node) beatOften() {
	var failure error
	for beat, last := uint64(1), uint64(0); n.ctx.Err() == nil; beat++ {
		next, err := time.After(n.interval()), n.beat(beat, last)
		switch {
		case n.ctx.Err() != nil:
		case err != nil && failure == nil:
			n.cfg.Log.Warn("the lease is not renewed", "error", err)
		case err == nil && failure != nil:
			n.cfg.Log.Info("the lease is renewed again")
		}
		if failure = err; err != nil {
			n.roster.loseTouch()
		} else {
			last = beat
		}
		select {
		case <-next:
		case <-n.beatNow:
		case <-n.ctx.Done():
		}
	}
}

// beat renews this node's lease, and strikes the nodes whose leases have run out.
// last is the number of the last beat that Redis took, or 0.
func (n *Node) beat(number, last uint64) error {
	ctx, cancel := context.WithTimeout(n.ctx, 2*n.interval())
	defer cancel()
	if !n.HoldsLease() { // a node that can write, and yet gets no lease, must not look alive
		if _, err := n.cfg.Redis.Roster(ctx); err != nil {
			return err
		}
	}
	entry, err := json.Marshal(n.describe(number))
	if err != nil {
		return err
	}
	sent := time.Now()
	seen, err := n.cfg.Redis.Enrol(ctx, n.cfg.Name, string(entry))
	if err != nil {
		return err
	}
	var before Member
	_ = json.Unmarshal([]byte(seen.Entries[n.cfg.Name]), &before) // there may be none
	if last > 0 && (before.Run != n.run || before.Beat < last) {
		// Redis may have gone back without a restart. Then a node that it lacks is not lost.
		n.roster.loseTouch()
		n.kernels.Book().Recheck()
	}
	if last > 0 && before.Run != n.run {
		n.lease.set(time.Time{}) // it was struck, whatever its own clock says
		if before.Run != "" {
			return errTwin
		}
	}
	news := n.roster.observe(seen, time.Now())
	n.lease.set(sent.Add(time.Duration(heldShare * float64(n.cfg.Lease))))
	if news.isNewServer {
		n.kernels.Book().Recheck()
	}
	for name, entry := range news.silent {
		n.cfg.Log.Warn("a node's lease has run out", "node", name)
		if n.cfg.Redis.Strike(ctx, name, entry) == nil { // else the next beat tries again
			wait.Wake(n.beatNow)
		}
	}
	if news.mayHaveOrphans {
		wait.Wake(n.sweepNow)
	}
	return nil
}
