package locks

// This file has all that reaches past gVisor's exported names. A new gVisor that
// moves one of them fails the first lock of any test.

import (
	"reflect"
	"unsafe"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/lisafs"
	"gvisor.dev/gvisor/pkg/seccomp"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/gofer"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/lock"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/sync"
	"gvisor.dev/gvisor/pkg/waiter"
	_ "gvisor.dev/gvisor/runsc/boot/filter/config" // has hostCalls

	"github.com/cellblock/cellblock/sandbox/sentry"
)

//go:linkname hostCalls gvisor.dev/gvisor/runsc/boot/filter/config.allowedSyscalls
var hostCalls seccomp.SyscallRules

// allowHostLocks adds the calls that lock without blocking to the Sentry's own seccomp filter.
func allowHostLocks() {
	for number, commands := range map[uintptr][]uintptr{
		unix.SYS_FCNTL: {unix.F_OFD_GETLK, unix.F_OFD_SETLK},
		unix.SYS_FLOCK: {unix.LOCK_SH | unix.LOCK_NB, unix.LOCK_EX | unix.LOCK_NB, unix.LOCK_UN | unix.LOCK_NB},
	} {
		for _, command := range commands {
			hostCalls.Add(number, seccomp.PerArg{seccomp.NonNegativeFD{}, seccomp.EqualTo(command)})
		}
	}
}

type lockable interface{ Locks() *vfs.FileLocks }

// isShared is false for data sets too. Other tenants have those, and must not be kept waiting.
func isShared(file *vfs.FileDescription) bool {
	_, canLock := file.Impl().(lockable)
	return canLock && file.Mount().Filesystem().FilesystemType().Name() == gofer.Name && !file.Mount().ReadOnly()
}

func fileType(file *vfs.FileDescription) uint16 {
	stat, _ := file.Stat(context.Background(), vfs.StatOptions{Mask: linux.STATX_TYPE, Sync: linux.AT_STATX_DONT_SYNC})
	return stat.Mode & linux.S_IFMT
}

// pathOf is within the host folder.
func pathOf(file *vfs.FileDescription) string {
	var path fspath.Builder
	_ = file.Mount().Filesystem().Impl().PrependPath(context.Background(), vfs.VirtualDentry{}, file.VirtualDentry(), &path) // says only where it stopped
	return path.String()
}

// reopen asks the gofer for a host descriptor of a regular file. The one that gVisor
// has won't do: it is replaced, and its locks lost, when the file is opened for more.
func reopen(file *vfs.FileDescription, modes ...uint32) (fd int, err error) {
	ctx := context.Background()
	control := sentry.Field[lisafs.ClientFD](file.Dentry().Impl(), "inode", "impl", "controlFD")
	for _, mode := range modes {
		var gofersCopy lisafs.FDID
		if gofersCopy, fd, err = control.OpenAt(ctx, mode); err == nil {
			control.Client().CloseFD(ctx, gofersCopy, true)
			if fd < 0 {
				return -1, unix.ENOLCK
			}
			break
		}
	}
	return fd, err
}

// tableOf gives gVisor's table of a file's flock or fcntl locks. It is nil until the file's first lock.
func tableOf(file *vfs.FileDescription, isFlock bool) *lock.Locks {
	pointer := reflect.ValueOf(file.Impl().(lockable).Locks()).Elem().FieldByName("locks")
	both := reflect.NewAt(pointer.Type(), unsafe.Pointer(pointer.UnsafeAddr())).MethodByName("Load").Call(nil)[0]
	switch {
	case both.IsNil():
		return nil
	case isFlock:
		return sentry.Field[lock.Locks](both.Interface(), "bsd")
	}
	return sentry.Field[lock.Locks](both.Interface(), "posix")
}

// makeTables has gVisor allocate both of a file's tables, by locking no bytes.
func makeTables(file *vfs.FileDescription) error {
	return file.Impl().(lockable).Locks().LockPOSIX(context.Background(), file, 0, lock.ReadLock, lock.LockRange{}, false)
}

func mutexOf(table *lock.Locks) *sync.Mutex { return sentry.Field[sync.Mutex](table, "mu") }

// waitersOf is notified of every unlock, by a call, a close or an exit, under the table's mutex.
func waitersOf(table *lock.Locks) *waiter.Queue {
	return sentry.Field[waiter.Queue](table, "blockedQueue")
}

// spansOf gives, in order, all that anyone holds. It needs the table's mutex.
func spansOf(table *lock.Locks) (spans []span) {
	if set := *sentry.Field[*lock.LockSet](table, "locks"); set != nil {
		for segment := set.FirstSegment(); segment.Ok(); segment = segment.NextSegment() {
			spans = append(spans, span{segment.Range(), segment.Value().Writer != nil})
		}
	}
	return spans
}

// empty takes away everyone's locks.
func empty(table *lock.Locks) {
	mutexOf(table).Lock()
	defer mutexOf(table).Unlock()
	if set := *sentry.Field[*lock.LockSet](table, "locks"); set != nil {
		set.RemoveAll()
	}
	waitersOf(table).Notify(waiter.EventIn)
}
