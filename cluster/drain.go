package cluster

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/kernels"
)

const (
	maxFailedRounds = 3
	maxHearing      = 10 * time.Second
	roundDelay      = 200 * time.Millisecond
)

var (
	errNowhere   = kernels.Refuse(kernels.ErrConflict, "there is no other node to take this one's sessions")
	errOnlyOlder = kernels.Refuse(kernels.ErrConflict, "the other nodes run an earlier release, which would lose part of the session; upgrade one")
)

// Drain moves every session to other nodes, and returns once none is left. From
// then on the node only relays. The end of ctx ends only the wait.
func (n *Node) Drain(ctx context.Context) error {
	if n.IsAlone() || !n.roster.hasHeir() {
		return errNowhere
	}
	select {
	case result := <-n.draining.DoChan("", func() (any, error) { return nil, n.drain() }):
		return result.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *roster) hasHeir() bool {
	return slices.ContainsFunc(r.all(), func(p *Peer) bool { return !p.IsDraining })
}

func (n *Node) drain() error {
	n.isDraining.Store(true)
	n.kernels.StopCreating()
	wait.Wake(n.beatNow)
	// Until then another node may not have heard, and may send a session here.
	heard := time.Now().Add(min(2*n.interval(), maxHearing))
	for failedRounds := 0; ; {
		present, parked := n.kernels.IDs()
		if len(present)+len(parked) == 0 && time.Now().After(heard) {
			return nil
		}
		var group errgroup.Group
		group.SetLimit(4 * runtime.NumCPU())
		for _, id := range slices.Concat(present, parked) {
			group.Go(func() error {
				// One that is being made or deleted, or is pinned, is waited for.
				if err := n.handOver(id); err != nil && !errors.Is(err, kernels.ErrPinned) && !errors.Is(err, kernels.ErrNotFound) {
					n.cfg.Log.Warn("a session has not moved", "session", id, "error", err)
					return fmt.Errorf("session %s has not moved: %w", id, err)
				}
				return nil
			})
		}
		delay := roundDelay
		if err := group.Wait(); err != nil {
			if failedRounds++; failedRounds == maxFailedRounds {
				return err
			}
			delay = n.interval()
		}
		if !wait.Sleep(n.ctx, delay) {
			return context.Cause(n.ctx)
		}
	}
}

// handOver gives a session to another node. If that fails, it goes on here.
func (n *Node) handOver(id string) error {
	unlock, err := n.sessions.lock(n.ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	owner, err := n.resolveLocked(id)
	if err == nil && owner == nil {
		err = n.giveAway(id)
		owner, _ = n.resolveLocked(id) // if it stays parked, tend sees to it
	}
	if unlock(); owner == nil {
		return err
	}
	n.moved.Add(1)
	if _, err := owner.ask(n.ctx, resolveCall, question{Session: id}); err != nil {
		n.cfg.Log.Warn("a session's new node will find it at its next use", "session", id, "error", err)
	}
	return nil
}

func (n *Node) giveAway(id string) error {
	term := n.lease.current()
	switch {
	case term == nil:
		return kernels.ErrNoLease
	case !n.roster.hasHeir():
		return errNowhere
	}
	record, err := n.mover.Depart(term, id, n.cfg.DrainGrace)
	if err != nil {
		return err
	}
	c, err := n.readClaim(term, record)
	if err != nil || c.Node != n.cfg.Name {
		return err
	}
	heir, err := n.roster.heir()
	if err != nil {
		return err
	}
	c.Node, c.Fence, c.Record = heir.Name, c.Fence+1, &record
	return n.writeClaim(term, id, c)
}

// heir chooses the node that a session moves to.
func (r *roster) heir() (*Peer, error) {
	heir := r.emptiest(math.Inf(1), func(m Member) bool { return m.canAdopt() && m.hasRoom() })
	if heir == nil { // on a full node it can still sleep
		heir = r.emptiest(math.Inf(1), Member.canAdopt)
	}
	switch {
	case heir != nil:
		return heir, nil
	case r.hasHeir():
		return nil, errOnlyOlder
	}
	return nil, errNowhere
}
