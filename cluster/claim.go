package cluster

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"sync"

	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/session"
)

const claimVersion = 1

// A claim says who owns a session. It is in the bucket, where a conditional write
// lets only one node change it, and where no failover forgets it. A session that
// has never changed hands has none, and belongs to the node that made it.
type claim struct {
	Version int    `json:"version"`
	Node    string `json:"node"`
	Fence   uint64 `json:"fence"`
	// Nonce makes each write change the object's version.
	Nonce string `json:"nonce"`
	// Record is how the last owner that handed the session over left it.
	Record *session.Record `json:"record,omitempty"`

	stored blob.Version
}

func claimKey(id string) string { return session.SharedPrefix(id) + "owner" }

func (n *Node) readClaim(ctx context.Context, record session.Record) (claim, error) {
	data, version, err := n.cfg.Bucket.Read(ctx, claimKey(record.ID))
	c := claim{Node: record.Node, Fence: record.Fence(), stored: version}
	if err == nil && version != "" {
		err = json.Unmarshal(data, &c)
	}
	if err == nil && c.Version > claimVersion {
		err = fmt.Errorf("the session belongs to a newer Cellblock (version %d of its claim)", c.Version)
	}
	return c, err
}

// writeClaim fails if the claim has been written since it was read.
func (n *Node) writeClaim(ctx context.Context, id string, c claim) error {
	c.Version, c.Nonce = claimVersion, rand.Text()
	data, err := json.Marshal(c)
	if err != nil {
		return err
	}
	return n.cfg.Bucket.Swap(ctx, claimKey(id), c.stored, data)
}

// sessionLocks are a lock for each session, whose wait ends with a context.
type sessionLocks struct {
	mu   sync.Mutex
	held map[string]chan struct{}
}

func (l *sessionLocks) lock(ctx context.Context, id string) (unlock func(), err error) {
	for ctx.Err() == nil {
		l.mu.Lock()
		released, isHeld := l.held[id]
		if !isHeld {
			if released = make(chan struct{}); l.held == nil {
				l.held = map[string]chan struct{}{}
			}
			l.held[id] = released
			l.mu.Unlock()
			return sync.OnceFunc(func() {
				l.mu.Lock()
				defer l.mu.Unlock()
				delete(l.held, id)
				close(released)
			}), nil
		}
		l.mu.Unlock()
		select {
		case <-released:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}
