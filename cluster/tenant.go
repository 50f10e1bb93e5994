package cluster

import (
	"context"
	"errors"

	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

// TenantOf finds whose a session on any node is, for a request that has no token.
func (n *Node) TenantOf(ctx context.Context, id string) (string, error) {
	if tenant, isHere := n.kernels.TenantOf(id); isHere {
		return tenant, nil
	}
	if !n.IsAlone() {
		if record, err := n.kernels.Book().Record(ctx, id); err == nil {
			return record.Tenant, nil
		} else if !errors.Is(err, session.ErrNotFound) || !n.isStoreWhole(ctx) {
			return "", ErrNotHere
		}
	}
	return "", kernels.ErrNotFound
}
