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
	errGone      = kernels.Refuse(kernels.ErrNotFound, "the session is deleted")
	errStopping  = kernels.Refuse(kernels.ErrBusy, "this node is stopping")
	errUndecided = errors.New("its node is silent, and may still have a lease")
)

// settle finds out who owns a session, and acts on it. It resumes or receives one
// that is this node's, drops one that isn't, and takes over a lost node's. It gives
// the node to ask, or nil for this one. The end of ctx ends only the wait.
func (n *Node) settle(ctx context.Context, id string) (*Peer, error) {
	unlock, err := n.sessions.lock(ctx, id)
	if err != nil {
		return nil, err
	}
	var owner *Peer
	ended := make(chan error, 1)
	go func() {
		defer unlock()
		var err error
		owner, err = n.settleLocked(id)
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
func (n *Node) settleLocked(id string) (*Peer, error) {
	n.settling.RLock()
	defer n.settling.RUnlock()
	term := n.lease.current()
	switch {
	case term == nil:
		return nil, kernels.ErrNoLease
	case n.kernels.Has(id):
		return nil, nil
	case n.isStopping:
		return nil, errStopping
	}
	record, isParked := n.kernels.Parked(id)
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
		return nil, n.resume(term, record, c)
	}
	n.kernels.Disown(id)
	isTakeover := c.Node != n.cfg.Name
	if isTakeover {
		if peer, err := n.ownerOrHeir(term, c.Node, id); peer != nil || err != nil {
			return peer, err
		}
		c.Node, c.Fence = n.cfg.Name, c.Fence+1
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
		shared, err := n.kernels.SharedRecord(term, id)
		if err == nil {
			record, err = n.kernels.Recall(term, record, shared)
		}
		if err != nil {
			return nil, err
		}
	}
	if err = n.kernels.Receive(term, record, c.Fence); err == nil && isTakeover {
		n.takenOver.Add(1)
	}
	return nil, err
}

func (n *Node) resume(term context.Context, record session.Record, c claim) error {
	if err := n.writeClaim(term, record.ID, c); err != nil {
		return err
	}
	if err := n.kernels.Assert(term, record); err != nil { // Redis may have lost it
		return n.dropClaimIfGone(term, record.ID, err)
	}
	return n.kernels.Resume(term, record.ID)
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
