package cluster

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

const (
	firstRetry = 20 * time.Millisecond
	lastRetry  = 500 * time.Millisecond
	// moveTime is what a request allows for a session's snapshot to be taken and stored.
	moveTime = 30 * time.Second
)

// ErrNotHere says that a request was not acted on, and can go to another node.
var ErrNotHere = kernels.Refuse(kernels.ErrBusy, "the session's node can't be reached just now")

// Reach calls here or there, depending on where a tenant's session is. While they
// fail with ErrNotHere it looks again, for as long as a move or a takeover takes.
func (n *Node) Reach(ctx context.Context, tenant, id string, here func(*kernels.Kernel) error, there func(*Peer) error) error {
	return n.reach(ctx, tenant, id, false, here, there)
}

// ReachHere is Reach for a request that has been relayed once, and must not be again.
func (n *Node) ReachHere(ctx context.Context, tenant, id string, here func(*kernels.Kernel) error) error {
	errElsewhere := errors.New("elsewhere")
	err := n.reach(ctx, tenant, id, true, here, func(*Peer) error { return errElsewhere })
	if errors.Is(err, errElsewhere) {
		return ErrNotHere
	}
	return err
}

func (n *Node) reach(ctx context.Context, tenant, id string, isRelayed bool, here func(*kernels.Kernel) error, there func(*Peer) error) error {
	deadline := time.Now().Add(2*n.cfg.Lease + n.cfg.DrainGrace + moveTime)
	for delay, trustsRecord := firstRetry, !isRelayed; ; delay, trustsRecord = min(2*delay, lastRetry), false {
		if isPaused := !n.HoldsLease(); isPaused && isRelayed {
			return ErrNotHere
		} else if isPaused {
			return kernels.ErrNoLease
		}
		k, err := n.kernels.Get(tenant, id)
		var owner *Peer
		if err != nil && !n.IsAlone() {
			if owner, err = n.locate(ctx, deadline, tenant, id, trustsRecord); err == nil && owner == nil {
				k, err = n.kernels.Get(tenant, id)
			}
		}
		switch {
		case owner != nil:
			err = there(owner)
		case err == nil:
			err = here(k)
		case errors.Is(err, kernels.ErrMoved):
			err = ErrNotHere
		}
		if !errors.Is(err, ErrNotHere) || time.Now().After(deadline) || !wait.Sleep(ctx, delay) {
			return err
		}
	}
}

// locate gives no peer if the session is here by now, or is nowhere.
func (n *Node) locate(ctx context.Context, deadline time.Time, tenant, id string, trustsRecord bool) (*Peer, error) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	parked, isParked := n.kernels.Parked(id)
	record := parked.Record
	var err error
	if !isParked {
		record, err = n.kernels.Book().Record(ctx, id)
	}
	if err == nil && (record.Tenant != tenant || !record.IsSession() || record.Fence() == 0) {
		err = session.ErrNotFound
	}
	switch {
	case errors.Is(err, session.ErrNotFound) && n.isStoreWhole(ctx):
		return nil, nil
	case err != nil:
		return nil, errors.Join(ErrNotHere, err)
	case trustsRecord && n.roster.find(record.Node) != nil:
		return n.roster.find(record.Node), nil
	}
	owner, err := n.resolve(ctx, id)
	if err != nil && !errors.Is(err, kernels.ErrNotFound) {
		return nil, kernels.Refuse(ErrNotHere, "%v: %v", ErrNotHere, err)
	}
	return owner, nil
}

// Place calls here or there for the node that has most room for a new session,
// and tries the next while they fail with ErrNotHere.
func (n *Node) Place(here func() error, there func(*Peer) error) error {
	for tried := []string{}; !n.IsAlone() && n.HoldsLease(); {
		share := math.Inf(1)
		if own := n.describe(0); own.hasRoom() {
			share = own.Share(0) // a session's worth of difference is not worth a relay
		}
		peer := n.roster.emptiest(share, func(m Member) bool { return m.hasRoom() && !slices.Contains(tried, m.Name) })
		if peer == nil {
			break
		}
		if err := there(peer); !errors.Is(err, ErrNotHere) {
			return err
		}
		tried = append(tried, peer.Name)
	}
	return here()
}

// AwaitLease returns once this node has a lease, or ctx has ended.
func (n *Node) AwaitLease(ctx context.Context) {
	for !n.HoldsLease() && wait.Sleep(ctx, firstRetry) {
	}
}

// Peer finds another node by its name, or gives nil.
func (n *Node) Peer(name string) *Peer {
	if n.IsAlone() {
		return nil
	}
	return n.roster.find(name)
}
