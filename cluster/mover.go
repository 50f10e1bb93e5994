package cluster

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

const (
	lookUpTimeout     = 5 * time.Second
	retryConfirmAfter = 100 * time.Millisecond
)

// A Lease is a node's right to run its sessions.
type Lease interface {
	HoldsLease() bool
}

// Snapshots go between this node and the bucket.
type Snapshots interface {
	// Upload stores a snapshot under a key, and shares all else that restoring it needs. It gives
	// the sizes, by name, of the snapshot and of its layers, which are in the key's folder.
	// After an error, any of those layers may be there.
	Upload(ctx context.Context, id, key string) (sizes map[string]int64, err error)
	// LayersOf names the layers of an uploaded snapshot.
	LayersOf(ctx context.Context, key string) ([]string, error)
	// Delete removes what is under a key, but not its layers.
	Delete(ctx context.Context, key string) error
	// Download gets whatever this node lacks to restore a snapshot. With blob.ErrNotFound or
	// machine.ErrDamaged, trying again is of no use.
	Download(ctx context.Context, id, key string) error
	// PullImage brings an image here, if it isn't.
	PullImage(ctx context.Context, id string) error
}

// Peers are the other nodes, as a Mover needs them.
type Peers interface {
	// Elsewhere describes a tenant's sessions on other nodes. Some may be here too.
	Elsewhere(tenant string) []kernels.View
	// ShareRecording is Mover.ShareRecording for a session on any node.
	ShareRecording(ctx context.Context, tenant, id string) (kernels.View, error)
}

// MoverConfig is what a Mover is built from.
type MoverConfig struct {
	Node string
	// Book's store and Blobs are the same for all nodes.
	Book      *session.Book
	Blobs     blob.Store
	Snapshots Snapshots
	Lease     Lease
	Peers     Peers
	Log       *slog.Logger
}

// A Mover is a node's kernels.Cluster. It keeps sessions in the bucket, and takes them
// off this node and onto it. Who owns a session is for its caller to decide, who makes
// one call of Depart, Receive or Resume at a time for each. It is safe for concurrent use.
type Mover struct {
	cfg     MoverConfig
	kernels *kernels.Manager
	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	tasks   sync.WaitGroup

	uploads   chan struct{} // one token for each snapshot on its way to the bucket
	sharing   sessionLocks  // each on a session's part of the bucket
	scheduled sync.Map      // has each *kernels.Kernel that has a task to share it
	// hasLeftovers says that a stop left a session partly on this node.
	hasLeftovers atomic.Bool
}

// NewMover prepares a Mover, to which kernels.Open gives its sessions.
func NewMover(cfg MoverConfig) *Mover {
	m := &Mover{cfg: cfg, uploads: make(chan struct{}, maxUploads)}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	return m
}

// Close comes after the manager's.
func (m *Mover) Close() {
	m.cancel()
	m.tasks.Wait()
}

// Start implements kernels.Cluster. It parks the sessions, since another node may have taken them.
func (m *Mover) Start(_ context.Context, manager *kernels.Manager, records []session.Record) error {
	m.kernels = manager
	for _, record := range records {
		manager.Park(kernels.Handoff{Record: record})
	}
	return nil
}

// isEmpty says, once the manager has closed, that other nodes can go on with all that it had.
func (m *Mover) isEmpty() bool {
	_, parked := m.kernels.IDs()
	return len(parked) == 0 && !m.hasLeftovers.Load()
}

// FirstEpoch implements kernels.Cluster.
func (m *Mover) FirstEpoch() uint64 { return session.EpochOf(1) }

// HoldsLease implements kernels.Cluster.
func (m *Mover) HoldsLease() bool { return m.cfg.Lease.HoldsLease() }

// Confirm implements kernels.Cluster. It waits until the store has taken all that was
// appended, from a node that is still the rightful owner.
func (m *Mover) Confirm(ctx context.Context) error {
	for isStored := false; ; {
		switch {
		case !m.HoldsLease():
			return kernels.ErrNoLease
		case ctx.Err() != nil || isStored:
			return context.Cause(ctx)
		}
		if isStored = m.cfg.Book.WaitStored(ctx) == nil; !isStored {
			wait.Sleep(ctx, retryConfirmAfter)
		}
	}
}

// Elsewhere implements kernels.Cluster.
func (m *Mover) Elsewhere(tenant string) []kernels.View { return m.cfg.Peers.Elsewhere(tenant) }

// Publications implements kernels.Cluster.
func (m *Mover) Publications(tenant string) ([]session.Record, bool) {
	ctx, cancel := context.WithTimeout(m.ctx, lookUpTimeout)
	defer cancel()
	records, err := m.cfg.Book.Publications(ctx, tenant)
	return records, err == nil
}

// Expiries implements kernels.Cluster. The store has this node's too, unless another has shown them.
func (m *Mover) Expiries(tenant string, notebook session.Notebook, _ []session.Record) []session.Record {
	ctx, cancel := context.WithTimeout(m.ctx, lookUpTimeout)
	defer cancel()
	notes, _ := m.cfg.Book.Expiries(ctx, tenant, notebook) // else its next session is told
	return notes
}
