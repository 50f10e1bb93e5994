package cluster

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

const (
	maxResolving = 16
	// sweepEvery is a backstop. A sweep follows each loss of a node by itself.
	sweepEvery = 10 * time.Minute
)

// keepSessions runs this node's sessions in each term of its lease, and pauses them between.
func (n *Node) keepSessions() {
	for term := n.lease.begin(n.ctx); term != nil; term = n.lease.begin(n.ctx) {
		tended := make(chan struct{})
		go func() {
			defer close(tended)
			n.tend(term)
		}()
		<-term.Done()
		if n.ctx.Err() == nil {
			n.cfg.Log.Warn("the lease has ended, so this node's sessions are paused")
			n.kernels.Pause()
		}
		<-tended
	}
}

// tend resolves the sessions that are parked here, and those that lost nodes have left.
func (n *Node) tend(term context.Context) {
	backstop := time.NewTicker(sweepEvery)
	defer backstop.Stop()
	for isSweepDue := false; term.Err() == nil; {
		_, parked := n.kernels.IDs()
		err := n.resolveAll(term, parked)
		if isSweepDue {
			sweepErr := n.sweep(term)
			isSweepDue, err = sweepErr != nil, errors.Join(err, sweepErr)
		}
		if err != nil && term.Err() == nil {
			n.cfg.Log.Warn("some sessions are still without an owner", "error", err)
		}
		select {
		case <-n.sweepNow:
			isSweepDue = true
		case <-backstop.C:
			isSweepDue = true
		case <-time.After(n.interval()):
		case <-term.Done():
		}
	}
}

func (n *Node) sweep(term context.Context) error {
	records, err := n.kernels.Book().Records(term)
	if err != nil {
		return err
	}
	var orphans []string
	self, others := n.describe(0), n.roster.all()
	recalled, err := n.recallForgotten(term, records, func(id string) bool { return heirOf(id, self, others) == nil })
	for _, record := range append(records, recalled...) {
		switch {
		case record.Node == self.Name && record.IsUnborn(): // it may be a publication in the making
		case record.Fence() == 0 || !record.IsSession() || n.roster.find(record.Node) != nil:
		case record.Node == self.Name || heirOf(record.ID, self, others) == nil:
			orphans = append(orphans, record.ID)
		}
	}
	return errors.Join(err, n.resolveAll(term, orphans))
}

// recallForgotten puts back what only the bucket still knows of, of that which is this
// node's to inherit. Redis refuses what has been deleted.
func (n *Node) recallForgotten(term context.Context, known []session.Record, isHeir func(id string) bool) (recalled []session.Record, failures error) {
	ids, failures := n.cfg.Bucket.Folders(term, session.SharedRoot)
	stored := map[string]session.Record{}
	for _, record := range known {
		stored[record.ID] = record
	}
	for _, id := range ids {
		if !stored[id].IsUnborn() || !isHeir(id) || n.kernels.Has(id) {
			continue
		}
		record, err := n.mover.sharedRecord(term, id)
		if err == nil && record.ID == id && record.Node != n.cfg.Name && n.roster.find(record.Node) == nil {
			if record, err = n.mover.recall(term, stored[id], record); err == nil {
				recalled = append(recalled, record)
			}
		}
		failures = cmp.Or(failures, err)
	}
	return recalled, failures
}

// resolveAll returns one of the failures.
func (n *Node) resolveAll(ctx context.Context, ids []string) error {
	var group errgroup.Group
	group.SetLimit(maxResolving)
	for _, id := range ids {
		group.Go(func() error {
			owner, err := n.resolve(ctx, id)
			if owner != nil { // it may not know yet
				_, _ = owner.ask(ctx, resolveCall, question{Session: id}) // the first request for it does the same
			}
			if errors.Is(err, kernels.ErrNotFound) {
				return nil
			}
			return err
		})
	}
	return group.Wait()
}
