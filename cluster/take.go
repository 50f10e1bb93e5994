package cluster

import (
	"context"
	"errors"

	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/kernels"
)

var errOfferGone = kernels.Refuse(kernels.ErrBusy, "the fork went on while its state was on the way from its node; ask again")

// TakeFork has a session on this node take the state of its fork, which may be on any.
func (n *Node) TakeFork(ctx context.Context, parent *kernels.Kernel, forkID, by string) error {
	ctx, cancel := context.WithCancel(ctx) // which ends the hold on the offer
	defer cancel()
	var offer kernels.View
	tenant := parent.View().Tenant
	err := n.Reach(ctx, tenant, forkID, func(fork *kernels.Kernel) error {
		return notHereIfMoved(whileHere(fork, func() (err error) {
			offer, err = fork.Offer(ctx, parent.ID())
			return err
		}))
	}, func(peer *Peer) error {
		views, err := peer.ask(ctx, offerCall, question{Tenant: tenant, Session: forkID, Taker: parent.ID()})
		if err == nil {
			offer = views[0]
		}
		return err
	})
	if err != nil {
		return err
	}
	if err = parent.Take(ctx, offer, by); errors.Is(err, blob.ErrNotFound) {
		return errOfferGone
	}
	return err
}

// ShareOffer is Kernel.Offer for a parent on another node. The bucket has the state until the fork's next snapshot.
func (m *Mover) ShareOffer(ctx context.Context, fork *kernels.Kernel, parentID string) (offer kernels.View, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	err = whileHere(fork, func() error {
		if offer, err = fork.Offer(ctx, parentID); err != nil {
			return err
		}
		return m.Share(ctx, fork)
	})
	return offer, err
}
