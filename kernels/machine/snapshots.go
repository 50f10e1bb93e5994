package machine

import (
	"encoding/json"

	"github.com/cellblock/cellblock/session"
)

// LayerPrefix begins the name of every layer, and the id of no snapshot.
const LayerPrefix = "layer."

// RoutineHeadroom is how much of a disk routine saves leave free. It is more than sessions can write between two looks at it.
func RoutineHeadroom(totalBytes int64) int64 { return min(4<<30, totalBytes/4) }

// Snapshots are those that a Provider's machines have saved. It is safe for concurrent use.
type Snapshots interface {
	// List describes them all, damaged ones too.
	List() []Snapshot
	// Get describes one. For one that is missing, Err says so.
	Get(id string) Snapshot
	// Variables gives the table that was saved with one.
	Variables(id string) ([]session.Variable, error)
	// Remove deletes one, if it is there. One that the provider is using, such as a template,
	// stays without an error, and a later Remove finishes.
	Remove(id string) error
	// Bytes is the space that counts against the quota of them all.
	Bytes() int64
	// Disk measures the disk that holds them, and gives zeros if it can't.
	Disk() (free, total int64)
}

// A Draft is what a session says about its new snapshot.
type Draft struct {
	ID string
	// Session is the same for snapshots that are likely to have the same files.
	Session string
	Spec    Spec
	// IsRoutine marks one of the many that no one waits for. It takes longer, but writes less to
	// the disk, and slows the machine's next work less. Like Prepare, it fails with ErrDiskFull
	// rather than go into RoutineHeadroom.
	IsRoutine bool
	// OnTaken, if set, is called once the machine's state is captured, and what it does next is not
	// in the snapshot. Save then goes on to make that durable, and may still fail.
	OnTaken func()
	// KernelInfo, KernelSession and Variables answer a client while the session sleeps.
	KernelInfo    json.RawMessage
	KernelSession string
	Variables     []session.Variable
}

// A Snapshot describes a saved machine.
type Snapshot struct {
	ID string
	// Bytes is the disk space that it alone takes now.
	Bytes int64
	// Layers has the size of each further file that it needs, and may share with others, by name.
	// Templates' are left out.
	Layers map[string]int64
	// Err says that it is missing, or that the rest could not be read.
	Err error

	Setup Setup
	// IsTemplate marks one of the provider's own, which holds nothing of any session.
	IsTemplate    bool
	KernelInfo    json.RawMessage
	KernelSession string
}
