package kernels

import (
	"log/slog"
	"time"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/sandbox"
	"github.com/cellblock/cellblock/sandbox/snapshot"
	"github.com/cellblock/cellblock/session"
)

// Config is what a Manager is built from.
type Config struct {
	// Node names this gateway among those that share a store.
	Node      string
	Host      *sandbox.Host
	Snapshots *snapshot.Store
	Images    *images.Store
	Book      *session.Book
	Log       *slog.Logger

	// Limits are each session's default, and the most that it may ask for.
	Limits session.Limits
	// ExecutionTimeout, if set, bounds every cell.
	ExecutionTimeout time.Duration
	// HistoryOutputBytes is how much of one execution's output is recorded.
	HistoryOutputBytes int64
	// MaxSessions bounds sessions, sleeping ones included.
	MaxSessions int

	// PoolSize is how many warm kernels of the default image are always kept.
	// Demand adds to it, within PoolMemoryBytes; zero bytes turns the pool off.
	PoolSize        int
	PoolMemoryBytes int64

	// Each of these is off at zero.
	HibernateAfter      time.Duration
	AutoCheckpointAfter time.Duration
	Retention           time.Duration
	// LiveMemoryBytes is how much all sandboxes may use before idle ones sleep.
	LiveMemoryBytes int64
}
