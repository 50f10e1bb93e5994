package kernels

import (
	"log/slog"
	"time"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/internal/workspace"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox/egress"
	"github.com/cellblock/cellblock/session"
)

// Config is what a Manager is built from.
type Config struct {
	// Node names this gateway among those that share a store.
	Node      string
	Cluster   Cluster
	Machines  machine.Provider
	Snapshots machine.Snapshots
	Images    Images
	// OwnImages are those that tenants have built. It may be nil.
	OwnImages *images.Owned
	Book      *session.Book
	Log       *slog.Logger

	// Memory measures the node's memory. Nil gives zeros, which never count as short.
	Memory func() (available, total int64)
	// Warm counts the kernels that Machines has ready, and PruneRuntimes removes its old
	// runtimes that nothing needs. Each may be nil.
	Warm          func() int
	PruneRuntimes func()

	Profiles       map[string]Profile
	DefaultProfile string
	// Quota, Audit and Workspaces may be nil.
	Quota      func(tenant string) Quota
	Audit      *audit.Log
	Workspaces Workspaces
	// DataSets are host folders by name.
	DataSets map[string]string

	Upstream      egress.Upstream
	Authority     *egress.Authority
	RecordingsDir string
	// PortURL gives a port's address, without its secret. If it is nil, cells are not told of their servers.
	PortURL func(session string, port uint16) string

	// DataDir is the gateway's data folder.
	DataDir string
	// IsStoreAccepted says that the operator wants this store, whatever it has forgotten.
	IsStoreAccepted bool

	// HistoryOutputBytes is how much of one execution's output is recorded.
	HistoryOutputBytes int64
	// MaxSessions bounds sessions, sleeping ones included.
	MaxSessions int

	// Each of these is off at zero.
	HibernateAfter      time.Duration
	AutoCheckpointAfter time.Duration
	Retention           time.Duration
	// LiveMemoryBytes is how much all sandboxes may use before idle ones sleep.
	LiveMemoryBytes int64

	onTransition func(from, to phase) // for tests
}

// Images are what sessions start from.
type Images interface {
	Get(name string) (images.Image, error)
	ByID(id string) (images.Image, error)
	List() ([]images.Image, error)
	// Resource reads a file of an image's kernel spec, such as its logo.
	Resource(image images.Image, file string) ([]byte, error)
}

// Workspaces are the tenants' named folders, which outlive sessions.
type Workspaces interface {
	// Path is a workspace's folder on the host.
	Path(tenant, name string) (string, error)
	// Files opens a workspace.
	Files(tenant, name string) (*workspace.Files, error)
	// OverQuota is called under a session's lock, so it answers from memory.
	OverQuota(tenant, name string) (limit, used int64, over bool)
	// Bytes is the size of all of a tenant's workspaces, from memory too.
	Bytes(tenant string) int64
}
