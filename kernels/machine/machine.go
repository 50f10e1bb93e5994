// Package machine is how a session gets and saves its sandbox, whatever kind of sandbox
// that is. The package gvisor implements it. It is the server's own package, with no
// promise of stability.
package machine

import (
	"context"
	"errors"
	"time"

	"github.com/cellblock/cellblock/sandbox/link"
)

// Errors to match with errors.Is.
var (
	// ErrOutOfMemory is the Err of a machine that its memory limit ended.
	ErrOutOfMemory = errors.New("the sandbox ran out of memory")
	// ErrDamaged means that a snapshot will never restore.
	ErrDamaged = errors.New("the snapshot is damaged")
	// ErrDiskFull and ErrQuota mean that there was no room for a snapshot.
	ErrDiskFull = errors.New("the disk is full")
	ErrQuota    = errors.New("over the snapshot quota")
	// ErrStaleFile means that no snapshot can be taken until a process lets go of a file that the host removed.
	ErrStaleFile = errors.New("a file that is in use is gone from the host")
)

// A Provider has the machines of one node, which outlive the gateway. It is safe for
// concurrent use. A context bounds only the call, and after an error nothing is left.
type Provider interface {
	// Fresh gives a machine whose clean kernel has the spec's environment and working
	// directory. An *ExtensionError means that the kernel refused those.
	Fresh(ctx context.Context, spec Spec, folders []Folder) (Ready, error)
	// Empty gives a machine with no kernel yet, so that files can be put there first.
	Empty(ctx context.Context, spec Spec, folders []Folder) (Machine, error)
	// Restore gives a machine that goes on from a snapshot, under that one's Setup. notice,
	// unless empty, tells the user what the host has since done to files that were in use.
	// The machine gets newID, or if that is empty one of the provider's choosing.
	Restore(ctx context.Context, snapshot, newID string, folders []Folder) (m Machine, notice string, err error)
	// Adopt takes over a machine that was released or left by an earlier gateway, and resumes
	// it. One that has died comes back with Done closed.
	Adopt(id string) (Machine, error)
	// Remove is Destroy by id. An unknown id is no error.
	Remove(id string) error
	// List gives every machine of which anything is left.
	List() ([]Listed, error)

	// Setup is what a new machine of the spec would have.
	Setup(spec Spec) Setup
	// CheckLimits names a limit of the spec that this node can't enforce, and the cure.
	CheckLimits(spec Spec) error
	// Disk measures the disk that holds machines' files, quickly. It gives zeros if it can't.
	Disk() (free, total int64)
}

// A Machine is one sandbox with a guest in it. It is safe for concurrent use.
type Machine interface {
	ID() string
	Setup() Setup
	// Link is where the guest dials.
	Link() *link.Listener
	// Done is closed when the machine has died or is destroyed, but not by Release.
	Done() <-chan struct{}
	// Err is nil until Done is closed, and then says why.
	Err() error

	// Usage is what the machine has used since it was started or restored.
	Usage() (Usage, error)
	// Notices gives, once each, what the user should know. It never waits.
	Notices() []string
	// OnTrace has handle called for each event until Release, if the spec asks for tracing.
	OnTrace(handle func(TraceEvent))

	// Prepare moves a slice of changed memory to the disk, in about a tenth of a second, during which
	// the machine stands still. Once it has no more, a Save holds the machine up only briefly.
	Prepare(ctx context.Context) (hasMore bool, err error)
	// Shrink frees the memory that the machine has copied and not changed. Its next work is a little slower.
	Shrink(ctx context.Context) error
	// Save writes a durable snapshot, or else leaves none. The machine stays paused or running
	// as it was. Its link's streams go on if that Resumes, and otherwise are reset.
	Save(ctx context.Context, draft Draft) error
	// Pause stops everything in the machine, the guest too, until Resume or Adopt.
	Pause(ctx context.Context) error
	// Resume undoes Pause, if that was called.
	Resume() error
	// HasProcess looks from outside, so it works while the machine is paused.
	HasProcess(ctx context.Context, pid int) (bool, error)
	// Freeze stops the user's processes, so that the machine's own files hold still, until Thaw
	// or the link's StartKernel. It works without a kernel, and fails if the files are out of reach.
	Freeze(ctx context.Context) (Files, error)

	// Release closes the link, and leaves the machine running.
	Release()
	// Destroy leaves nothing of the machine. It can be repeated, and ends a Save in progress.
	Destroy() error
}

// Files are those of a frozen machine, without its host folders.
type Files interface {
	// Commands is the machine's table of commands, ended ones too.
	Commands() []link.Command
	// AreFresh is true only if a fresh machine would have all the same files.
	AreFresh(ctx context.Context) bool
	// CopyTo gives another machine of the provider these files in place of its own. That one may
	// be from a checkpoint: its commands that no longer run here are ended.
	CopyTo(ctx context.Context, to Machine, withSharedMemory bool) (Copied, error)
	// Thaw lets the machine go on after all, even if ctx has ended.
	Thaw(ctx context.Context)
}

// SharedMemory is the one place whose files count as memory.
const SharedMemory = "/dev/shm"

// Copied is what became of a machine that was given another's files.
type Copied struct {
	// Revived are the commands that run on in it.
	Revived []link.Command
	// IsInexact says that the source has the first release's guest, so files that were deleted
	// are back, and open ones must be opened again.
	IsInexact bool
}

// Ready is a machine whose kernel answers, if its image has one, with a stream for its messages.
type Ready struct {
	Machine    Machine
	Attachment *link.Attachment
	Cursor     link.Cursor
	// Notice is as Restore's.
	Notice string
	// HasStarted says that the image's start command is up, as its spec's Startup allowed.
	HasStarted bool
}

// Listed is a machine that need not be adopted.
type Listed struct {
	ID string
	// HasEnded says that it is known to be dead.
	HasEnded bool
}

// Usage is measured by the host.
type Usage struct {
	CPU time.Duration
	// MemoryBytes leaves out file cache, which PeakMemoryBytes may include.
	MemoryBytes, PeakMemoryBytes int64
	// LayerBytes is further memory of its processes, which is in files that it may share. It may lag by a call or two.
	LayerBytes int64
	// DiskBytes is what was read from and written to disks; 0 if that isn't known.
	DiskBytes int64
	// FileBytes is what its private files take.
	FileBytes int64
}

// A TraceEvent is something that code in a machine did. Its text is untrusted, and short.
type TraceEvent struct {
	Denied               bool
	Action, Path, Detail string
}
