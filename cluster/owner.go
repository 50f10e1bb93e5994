package cluster

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"slices"
	"time"

	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

var (
	errStopping  = kernels.Refuse(kernels.ErrBusy, "this node is stopping")
	errUndecided = errors.New("its node is silent, and may still have a lease")
)

// resolve finds out who owns a session, and acts on it. It resumes or receives one
// that is this node's, drops one that isn't, and takes over a lost node's. It gives
// the node to ask, or nil for this one. The end of ctx ends only the wait.
func (n *Node) resolve(ctx context.Context, id string) (*Peer, error) {
	unlock, err := n.sessions.lock(ctx, id)
	if err != nil {
		return nil, err
	}
	var owner *Peer
	ended := make(chan error, 1)
	go func() {
		defer unlock()
		var err error
		owner, err = n.resolveLocked(id)
		ended <- err
	}()
	select {
	case err := <-ended:
		return owner, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// The order matters. A taker reads the claim, then sees that its holder has no
// lease, and then writes. A holder that comes back gets a lease, and then writes.
// So either the taker sees that lease, or one of the two writes fails.
func (n *Node) resolveLocked(id string) (*Peer, error) {
	n.receiving.RLock()
	defer n.receiving.RUnlock()
	term := n.lease.current()
	switch {
	case term == nil:
		return nil, kernels.ErrNoLease
	case n.kernels.Has(id):
		return nil, nil
	case n.isStopping:
		return nil, errStopping
	}
	parked, isParked := n.kernels.Parked(id)
	record := parked.Record
	var err error
	if !isParked {
		if record, err = n.readRecord(term, id); err != nil {
			return nil, err
		}
	}
	c, err := n.readClaim(term, record)
	if err != nil {
		return nil, err
	}
	if isParked && c.Node == n.cfg.Name && c.Fence == record.Fence() {
		if err := n.writeClaim(term, id, c); err != nil {
			return nil, err
		}
		return nil, n.dropClaimIfGone(term, id, n.mover.Resume(term, id))
	}
	n.kernels.Disown(id)
	isTakeover := c.Node != n.cfg.Name
	if isTakeover {
		if peer, err := n.ownerOrHeir(term, c.Node, id); peer != nil || err != nil {
			return peer, err
		}
		c.Node, c.Fence = n.cfg.Name, c.Fence+1
	}
	// Before the claim, since no sweep comes back for a session whose last node has a lease again.
	if _, err := n.mover.firstOfBatch(term, record); err != nil {
		return nil, err
	}
	if err := n.writeClaim(term, id, c); err != nil {
		return nil, err
	}
	// Only now does the record hold all that its last owner has acknowledged.
	if record, err = n.readRecord(term, id); err != nil {
		return nil, n.dropClaimIfGone(term, id, err)
	}
	if c.Record != nil && c.Record.Epoch > record.Epoch {
		record = *c.Record
	}
	if c.Record == nil || isTakeover { // else its last owner has just handed it over
		shared, err := n.mover.sharedRecord(term, id)
		if err == nil {
			record, err = n.mover.recall(term, record, shared)
		}
		if err != nil {
			return nil, err
		}
	}
	if err = n.mover.Receive(term, record, c.Fence); err == nil && isTakeover {
		n.takenOver.Add(1)
	}
	return nil, err
}

func (n *Node) readRecord(ctx context.Context, id string) (session.Record, error) {
	if err := n.kernels.Book().WaitStored(ctx); err != nil {
		return session.Record{}, err
	}
	record, err := n.kernels.Book().Record(ctx, id)
	if errors.Is(err, session.ErrNotFound) || !record.IsSession() {
		err = errGone
	}
	return record, err
}

// dropClaimIfGone undoes the claiming of a session that another node has deleted.
func (n *Node) dropClaimIfGone(ctx context.Context, id string, err error) error {
	if errors.Is(err, kernels.ErrNotFound) {
		n.kernels.Disown(id)
		_ = n.cfg.Bucket.Delete(ctx, claimKey(id)) // it is small, and nothing reads it
	}
	return err
}

// ownerOrHeir gives the owner if it has a lease, and otherwise the node that is to
// take over, or nil if that is this one.
func (n *Node) ownerOrHeir(ctx context.Context, owner, id string) (*Peer, error) {
	seen, err := n.cfg.Redis.Roster(ctx)
	if err != nil {
		return nil, err
	}
	switch peer, isLost := n.roster.judge(seen, owner, time.Now()); {
	case peer != nil:
		return peer, nil
	case !isLost:
		return nil, errUndecided
	}
	others := slices.DeleteFunc(n.roster.all(), func(p *Peer) bool { return seen.Entries[p.Name] == "" })
	return heirOf(id, n.describe(0), others), nil
}

// heirOf spreads a lost node's sessions so that all nodes agree without talking.
// It gives nil for self.
func heirOf(id string, self Member, others []*Peer) (heir *Peer) {
	rank := func(m Member) []byte {
		sum := sha256.Sum256([]byte(id + "/" + m.Name))
		fitness := map[bool]byte{true: 1}
		return append([]byte{fitness[!m.IsDraining], fitness[!m.IsFull]}, sum[:]...)
	}
	best := rank(self)
	for _, peer := range others {
		if r := rank(peer.Member); bytes.Compare(r, best) > 0 {
			heir, best = peer, r
		}
	}
	return heir
}
