// Package cluster makes several gateways one: who is there, who owns a session,
// and how a session changes hands. docs/internals/cluster.md explains why that is safe. It
// is the server's own package, with no promise of stability.
package cluster

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

// Config is what a Node is built from.
type Config struct {
	Name string
	// Address is where other nodes reach Listener.
	Address  string
	Listener net.Listener
	// Key is the secret that all nodes have.
	Key               string
	Lease, DrainGrace time.Duration

	Redis  RosterStore
	Bucket *blob.Bucket
	Log    *slog.Logger
}

// A Node is one gateway's part in a cluster. It is safe for concurrent use.
type Node struct {
	cfg     Config
	kernels *kernels.Manager
	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	tasks   sync.WaitGroup

	run      string // tells this process from another under the same name
	mover    *Mover
	lease    *lease
	roster   *roster
	wires    *wires
	server   *http.Server
	sessions sessionLocks
	// receiving is read-held while a session may be arriving, and guards isStopping.
	receiving  sync.RWMutex
	isStopping bool

	beatNow, sweepNow chan struct{}
	isDraining        atomic.Bool
	draining          singleflight.Group

	moved, takenOver, relayed atomic.Int64
}

// Alone is the node of a gateway that has no others.
func Alone() *Node { return &Node{} }

// IsAlone reports whether the node is one that Alone made.
func (n *Node) IsAlone() bool { return n.lease == nil }

// New prepares a node, which others see only from Join on.
func New(cfg Config) (*Node, error) {
	wires, err := newWires(cfg.Key, cfg.Lease)
	if err != nil {
		return nil, err
	}
	n := &Node{
		cfg: cfg, run: rand.Text(), lease: newLease(), wires: wires,
		beatNow: make(chan struct{}, 1), sweepNow: make(chan struct{}, 1),
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	n.roster = newRoster(n.ctx, cfg.Name, cfg.Lease, wires)
	return n, nil
}

// StartMover gives the Cluster to open the node's manager with. It is called once, before Join.
func (n *Node) StartMover(book *session.Book, snapshots Snapshots) *Mover {
	n.mover = NewMover(MoverConfig{Node: n.cfg.Name, Book: book, Blobs: n.cfg.Bucket, Snapshots: snapshots, Lease: n, Peers: n, Log: n.cfg.Log})
	return n.mover
}

// SetManager gives the node its sessions, before any other use.
func (n *Node) SetManager(manager *kernels.Manager) { n.kernels = manager }

// Join takes a lease, and from then on keeps the manager's sessions running only
// while they are this node's. gateway serves the requests that other nodes relay.
func (n *Node) Join(ctx context.Context, gateway http.Handler) error {
	if n.IsAlone() {
		return nil
	}
	if _, err := n.cfg.Redis.Roster(ctx); err != nil {
		return fmt.Errorf("join the cluster: %w", err)
	}
	n.serve(gateway)
	n.tasks.Go(n.beatOften)
	n.tasks.Go(n.keepSessions)
	n.AwaitLease(ctx)
	return ctx.Err()
}

// StopReceiving returns once no session is arriving, and none will.
func (n *Node) StopReceiving() {
	n.receiving.Lock()
	defer n.receiving.Unlock()
	n.isStopping = true
}

// Close ends the node's part, after its manager's. If all its sessions are wholly in the
// bucket, it leaves the roster too, so that no one waits for its lease to end.
func (n *Node) Close(ctx context.Context) {
	if n.IsAlone() {
		return
	}
	if n.server != nil {
		_ = n.server.Shutdown(ctx) // what is left is cut
		_ = n.server.Close()
	}
	n.cancel()
	n.tasks.Wait()
	n.mover.Close()
	n.wires.transport.CloseIdleConnections()
	if !n.mover.isEmpty() {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), n.interval())
	defer cancel()
	if roster, err := n.cfg.Redis.Roster(ctx); err == nil {
		_ = n.cfg.Redis.Strike(ctx, n.cfg.Name, roster.Entries[n.cfg.Name]) // else the others do it
	}
}

// Name is the node's own, which is empty if it is alone.
func (n *Node) Name() string { return n.cfg.Name }

// HoldsLease implements Lease. It is always true of a node that is alone.
func (n *Node) HoldsLease() bool { return n.IsAlone() || n.lease.current() != nil }

// IsDraining reports whether Drain has begun.
func (n *Node) IsDraining() bool { return n.isDraining.Load() }

// Counts are figures for monitoring, since the gateway started.
type Counts struct{ Moved, TakenOver, Relayed int64 }

// Counts gives this node's.
func (n *Node) Counts() Counts { return Counts{n.moved.Load(), n.takenOver.Load(), n.relayed.Load()} }
