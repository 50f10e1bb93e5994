// Package sandbox runs, limits, checkpoints and restores gVisor sandboxes by
// driving the runsc binary. Sandboxes outlive the process that started them.
// It is the server's own package.
package sandbox

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"

	"github.com/cellblock/cellblock/sandbox/cgroup"
)

var (
	// ErrNotFound means that nothing is left of a sandbox.
	ErrNotFound = errors.New("no such sandbox")
	// ErrExists means that the id is taken until Destroy or Remove.
	ErrExists = errors.New("a sandbox with this id exists")
	// ErrClosed means that the Host was closed.
	ErrClosed = errors.New("the sandbox host is closed")
)

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}$`)

// Config says where a Host keeps and finds things.
type Config struct {
	DataDir     string
	Libexec     string // holds runsc, gvisor-bin/ and cellblock-guest
	KernelFiles fs.FS  // shown at /.cellblock/guest/python
	Log         *slog.Logger
}

// Host is the sandboxes of one data dir. It is safe for concurrent use, but
// calls that name the same id must not overlap.
type Host struct {
	dataDir       string
	gvisor, guest string
	cgroups       *cgroup.Parent
	disk          string // the data dir's, as "major:minor"
	noDisk        error  // why that isn't known
	shortfalls    []Shortfall
	log           *slog.Logger

	// runtimesInUse is read-held from a spec's validation until it is recorded.
	runtimesInUse sync.RWMutex
	downloading   sync.Mutex
	writable      sync.Map // what writableIn found, by image

	mu      sync.Mutex
	watched map[string]*Sandbox // nil once closed
}

// Open prepares the data dir, and copies gVisor and the guest into it so that
// snapshots still restore after an upgrade. It fails on a fatal Shortfall. It may move the
// process to another cgroup, so call it before starting other processes.
func Open(c Config) (*Host, error) {
	dataDir, err := filepath.Abs(c.DataDir)
	if err != nil {
		return nil, err
	}
	h := &Host{dataDir: dataDir, log: c.Log, watched: map[string]*Sandbox{}}
	if h.log == nil {
		h.log = slog.New(slog.DiscardHandler)
	}
	for _, dir := range []string{h.sandboxDir(""), h.runtimeDir("")} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, fmt.Errorf("prepare the data dir: %w", err)
		}
	}
	h.cgroups = cgroup.Claim(fmt.Sprintf("cellblock-%.6x", sha256.Sum256([]byte(dataDir))))
	h.disk, h.noDisk = cgroup.DiskOf(dataDir)
	h.shortfalls = slices.Concat(checkMachine(c.Libexec, h.cgroups), CheckDataDir(dataDir))
	var fatal []error
	for _, s := range h.shortfalls {
		if s.Fatal {
			fatal = append(fatal, fmt.Errorf("%s. %s", s.What, s.Fix))
		}
	}
	if len(fatal) > 0 {
		return nil, errors.Join(fatal...)
	}
	if err := h.installRuntimes(c.Libexec, c.KernelFiles); err != nil {
		return nil, fmt.Errorf("copy gVisor and the guest to the data dir: %w", err)
	}
	return h, nil
}

// Shortfalls lists the limits that this user can't have, and how to get them.
func (h *Host) Shortfalls() []Shortfall { return slices.Clone(h.shortfalls) }

// Unenforced lists the limits of a spec that this machine or user can't enforce.
func (h *Host) Unenforced(s Spec) []Shortfall {
	shortfalls := checkCgroups(h.cgroups.Missing, os.Geteuid() == 0)
	const what = "Sandboxes can't have a disk I/O limit: %v"
	switch missing := h.cgroups.Missing[cgroup.Disk]; {
	case s.Limits.DiskBytesPerSecond == 0:
	case missing != nil:
		shortfalls = append(shortfalls, Shortfall{
			What: fmt.Sprintf(what, missing), Fix: "Delegate the io controller (blkio on cgroup v1) to Cellblock's cgroup."})
	case h.noDisk != nil:
		shortfalls = append(shortfalls, Shortfall{
			What: fmt.Sprintf(what, h.noDisk), Fix: "Choose a --data-dir on ext4 or XFS."})
	}
	return shortfalls
}

// List gives the id of every sandbox of which anything is left.
func (h *Host) List() ([]string, error) {
	entries, err := os.ReadDir(h.sandboxDir(""))
	if err != nil {
		return nil, err
	}
	var ids []string
	for _, entry := range entries {
		if entry.IsDir() && validName.MatchString(entry.Name()) {
			ids = append(ids, entry.Name())
		}
	}
	return ids, nil
}

// Close releases every sandbox and leaves it running.
func (h *Host) Close() error {
	h.mu.Lock()
	sandboxes := slices.Collect(maps.Values(h.watched))
	h.watched = nil
	h.mu.Unlock()
	for _, s := range sandboxes {
		s.Release()
	}
	return nil
}

func (h *Host) sandboxDir(id string) string   { return filepath.Join(h.dataDir, "sandboxes", id) }
func (h *Host) runtimeDir(name string) string { return filepath.Join(h.dataDir, "runtimes", name) }

func checkID(id string) error {
	if !validName.MatchString(id) {
		return fmt.Errorf("the sandbox id %q is not 1 to 128 letters, digits, dots, dashes and underscores", id)
	}
	return nil
}
