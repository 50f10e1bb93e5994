package cluster

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/cellblock/cellblock/kernels"
)

const maxDeleting = 8

// A Deletion is what came of deleting one session.
type Deletion struct {
	Session string
	Err     error
}

// DeleteSelected deletes a tenant's sessions that a selector picks, on every node. It goes on
// past one that fails, and leaves out any that went, or ceased to match, before their turn.
func (n *Node) DeleteSelected(ctx context.Context, tenant string, s kernels.Selector) ([]Deletion, error) {
	if err := s.CheckForDeletion(); err != nil {
		return nil, err
	}
	if !n.HoldsLease() { // its list would lack some
		return nil, kernels.ErrNoLease
	}
	views := n.kernels.Select(tenant, s)
	deletions := make([]Deletion, len(views))
	var group errgroup.Group
	group.SetLimit(maxDeleting)
	for i, view := range views {
		group.Go(func() error {
			_, err := n.askOwner(ctx, deleteCall, question{Tenant: tenant, Session: view.ID, Selector: s})
			deletions[i] = Deletion{view.ID, err}
			return nil
		})
	}
	_ = group.Wait() // each has its own error
	return slices.DeleteFunc(deletions, func(d Deletion) bool { return errors.Is(d.Err, kernels.ErrNotFound) }), nil
}
