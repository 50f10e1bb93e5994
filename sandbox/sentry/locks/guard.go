package locks

// These guards keep a file from use until the locks that it had at a checkpoint are back.

import (
	"path"
	"strings"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/cellblock/cellblock/sandbox/sentry"
)

// fileArguments gives the calls that use a file's contents, and which arguments name files.
var fileArguments = map[uintptr][]int{
	unix.SYS_READ: {0}, unix.SYS_READV: {0}, unix.SYS_PREAD64: {0}, unix.SYS_PREADV: {0}, unix.SYS_PREADV2: {0},
	unix.SYS_WRITE: {0}, unix.SYS_WRITEV: {0}, unix.SYS_PWRITE64: {0}, unix.SYS_PWRITEV: {0}, unix.SYS_PWRITEV2: {0},
	unix.SYS_FTRUNCATE: {0}, unix.SYS_FALLOCATE: {0}, unix.SYS_MMAP: {4},
	unix.SYS_SENDFILE: {0, 1}, unix.SYS_SPLICE: {0, 2}, unix.SYS_COPY_FILE_RANGE: {0, 2},
	// SQLite would roll back from a journal that seems empty, and then delete whatever has its name.
	unix.SYS_FSTAT: {0}, unix.SYS_NEWFSTATAT: {0}, unix.SYS_STATX: {0},
}

// nameArguments gives the calls that can change a file by its name. Not all machines have each.
var nameArguments = map[string][]int{
	"open": {0}, "openat": {1}, "unlink": {0}, "unlinkat": {1}, "rename": {0, 1}, "renameat": {1, 3}, "renameat2": {1, 3},
}

func installGuards() {
	for number, positions := range fileArguments {
		guard(number, positions, func(t *kernel.Task, args arch.SyscallArguments, at int) error {
			if number == unix.SYS_MMAP && args[3].Int()&linux.MAP_ANONYMOUS != 0 {
				return nil
			}
			file := t.GetFile(args[at].Int())
			if file == nil {
				return nil
			}
			defer file.DecRef(t)
			return admit(t, file)
		})
	}
	calls, _ := kernel.LookupSyscallTable(abi.Linux, arch.Host)
	for call, positions := range nameArguments {
		if number, err := calls.LookupNo(call); err == nil {
			guard(number, positions, func(t *kernel.Task, args arch.SyscallArguments, at int) error {
				if strings.HasPrefix(call, "open") && args[at+1].Int()&linux.O_ACCMODE == linux.O_RDONLY {
					return nil
				}
				name, _ := t.CopyInString(args[at].Pointer(), linux.PATH_MAX) // the call itself will say
				return admitName(t, path.Base(name))
			})
		}
	}
}

func guard(number uintptr, positions []int, check func(t *kernel.Task, args arch.SyscallArguments, at int) error) {
	sentry.Wrap(number, func(next kernel.SyscallFn) kernel.SyscallFn {
		return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
			if hasClaims.Load() {
				for _, at := range positions {
					if err := check(t, args, at); err != nil {
						return 0, nil, err
					}
				}
			}
			return next(t, number, args)
		}
	})
}

// admit gives ESTALE for a file whose locks were lost.
func admit(t *kernel.Task, file *vfs.FileDescription) error {
	if !hasClaims.Load() {
		return nil
	}
	mu.Lock()
	c := claims[file]
	for other := range claims { // one at random, so that the guard ends after the last close
		if isClosed(other) {
			delete(claims, other)
		}
		break
	}
	hasClaims.Store(len(claims) > 0)
	mu.Unlock()
	if err := c.await(t); err != nil || c == nil || !c.isLost {
		return err
	}
	return linuxerr.ESTALE
}

// admitName keeps a process that has such a file open from its companions. SQLite would
// otherwise write old pages to another connection's journal, or delete that.
func admitName(t *kernel.Task, name string) error {
	heads := map[*vfs.FileDescription]bool{}
	mu.Lock()
	for file, c := range claims {
		if rest, isLonger := strings.CutPrefix(name, path.Base(c.path)); isLonger && strings.IndexAny(rest, separators) == 0 {
			heads[file] = true
		}
	}
	mu.Unlock()
	var held *vfs.FileDescription
	if len(heads) > 0 {
		t.FDTable().ForEach(t, func(_ int32, file *vfs.FileDescription, _ kernel.FDFlags) bool {
			if heads[file] {
				held = file
			}
			return held == nil
		})
	}
	return admit(t, held)
}
