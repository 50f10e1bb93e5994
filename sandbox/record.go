package sandbox

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/cgroup"
)

const recordVersion = 1

// What a sandbox's folder holds, besides runsc's own state.
const (
	recordFile   = "sandbox.json"
	readyFile    = "ready" // made once the sandbox runs under all its limits
	pausedFile   = "paused"
	launchedFile = "runsc.pid" // the latest runsc command
	emptyRootDir = "rootfs"    // runsc wants a folder even for an EROFS root
	linkDir      = "link"
	stdinFile    = "stdin"
	outputFIFO   = "output"
	sentryFIFO   = "sentry.log"
	panicLog     = "panic.log"
)

var errNoRecord = errors.New("the sandbox has no record")

// record is written before any process or cgroup is made, and never changes.
// It isn't synced, since nothing that it names survives a power cut.
type record struct {
	Version int  `json:"version"`
	Spec    Spec `json:"spec"`
	// Container is runsc's name for the sandbox. It is random and the last
	// argument of each of its processes, which tells them from a reused pid.
	Container string       `json:"container"`
	Cgroup    cgroup.Group `json:"cgroup"`
	// Folder tells the sandbox's folder from a copy, which owns none of this.
	Folder [2]uint64 `json:"folder"`
}

func (h *Host) newRecord(id string, s Spec) (record, error) {
	token := rand.Text()[:16]
	// gVisor's own floor is two CPUs: with one, the Sentry and the program take turns.
	cpus := min(max(int(math.Ceil(s.Limits.CPUs)), 2), runtime.NumCPU())
	folder, err := folderIdentity(h.sandboxDir(id))
	return record{
		Version:   recordVersion,
		Spec:      s,
		Container: fmt.Sprintf("%s-%d-%d", token, cpus, s.Limits.MemoryBytes), // as sizingScript reads it
		Cgroup:    h.cgroups.Group("cellblock-" + id + "-" + token),
		Folder:    folder,
	}, err
}

func readRecord(dir string) (record, error) {
	text, err := os.ReadFile(filepath.Join(dir, recordFile))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return record{}, err
	}
	var version struct{ Version int }
	if json.Unmarshal(text, &version) != nil {
		return record{}, errNoRecord // never written, or cut short by a crash
	}
	if version.Version > recordVersion {
		return record{}, fmt.Errorf("%s has version %d, and this Cellblock knows up to %d", recordFile, version.Version, recordVersion)
	}
	var r record
	if err := json.Unmarshal(text, &r); err != nil {
		return record{}, fmt.Errorf("%s: %w", recordFile, err)
	}
	folder, err := folderIdentity(dir)
	if folder != r.Folder {
		r.Container, r.Cgroup = "", cgroup.Group{}
	}
	return r, err
}

func folderIdentity(dir string) ([2]uint64, error) {
	var stat unix.Stat_t
	err := unix.Stat(dir, &stat)
	return [2]uint64{stat.Dev, stat.Ino}, err
}

func writeJSON(path string, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o600)
}
