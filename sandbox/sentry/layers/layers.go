// Package layers keeps processes' memory in immutable host files, which a checkpoint leaves
// out and which many sandboxes can map at once. docs/internals/layers.md has the design.
//
// gVisor keeps all memory in one file. A layer takes the place of ranges of that file: they stay
// allocated, but are holes, and both the Sentry and the programs map the layer there. This
// package holds a reference to each such range, and the processes have it as copy-on-write. So
// to gVisor it is memory that is shared with a forked child, and no call that maps memory changes.
package layers

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/control/server"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/tmpfs"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/state"
	gvisorsync "gvisor.dev/gvisor/pkg/sync"

	"github.com/cellblock/cellblock/sandbox/sentry"
)

// A set is the layers of a sandbox. Changes to it are made under its savingLock.
type set struct {
	kernel *kernel.Kernel
	layers []*layer // oldest first
	tally  tally
}

var (
	only set
	// inForce is read at each page fault, so it is replaced and never changed.
	inForce atomic.Pointer[table]
)

// Install must come before the Sentry starts.
func Install() {
	inForce.Store(new(table))
	state.Register((*keeper)(nil))
	wrapPlatforms()
	sentry.Wrap(unix.SYS_SYSINFO, countingLayers)
	sentry.Wrap(unix.SYS_MPROTECT, markingProtection)
	sentry.Wrap(unix.SYS_CLONE, markingFork)
	// The guest dials the gateway after a start and after a restore, before the gateway calls.
	var serving sync.Once
	sentry.Wrap(unix.SYS_CONNECT, func(next kernel.SyscallFn) kernel.SyscallFn {
		return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
			serving.Do(func() { only.serve(t.Kernel()) })
			return next(t, number, args)
		}
	})
}

func (s *set) serve(k *kernel.Kernel) {
	if s.kernel == nil { // else a restore has brought the keeper
		s.kernel = k
		new(vfs.Filesystem).Init(k.VFS(), &tmpfs.FilesystemType{}, &keeper{kernel: k})
	}
	(*sentry.Field[*server.Server](k.Saver(), "ctrl", "srv")).Register(&Layers{s})
}

// savingLock is the lock that gVisor holds during a checkpoint.
func (s *set) savingLock() *gvisorsync.Mutex {
	return sentry.Field[gvisorsync.Mutex](s.kernel.Saver(), "saveMu")
}
