// Package locks makes file locks on a writable host folder hold outside the sandbox.
//
// gVisor still decides between the sandbox's own processes. For each file, the Sentry
// also holds the union of their locks on the host, where other sandboxes and the host's
// programs meet it. The host's kernel ends those locks with the Sentry, so the gateway
// has no part in them.
package locks

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/lock"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/cellblock/cellblock/sandbox/sentry"
)

// A wait polls, because a thread that blocks in the host can't be interrupted or saved.
const firstPoll, slowestPoll = 500 * time.Microsecond, 10 * time.Millisecond

// Install must come before the Sentry starts.
func Install() {
	allowHostLocks()
	findMachine()
	registerState()
	sentry.Wrap(unix.SYS_FCNTL, intercept(isLockCommand, fcntl))
	sentry.Wrap(unix.SYS_FLOCK, intercept(func(arch.SyscallArguments) bool { return true }, flock))
	installGuards()
}

// errNotOurs leaves a call to gVisor. That includes every unlock, which the mirror follows.
var errNotOurs = errors.New("left to gVisor")

func intercept(applies func(arch.SyscallArguments) bool, handle func(*kernel.Task, *vfs.FileDescription, arch.SyscallArguments) error) func(kernel.SyscallFn) kernel.SyscallFn {
	return func(next kernel.SyscallFn) kernel.SyscallFn {
		return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
			if !applies(args) {
				return next(t, number, args)
			}
			if file := t.GetFile(args[0].Int()); file != nil {
				defer file.DecRef(t)
				if isShared(file) {
					if err := handle(t, file, args); !errors.Is(err, errNotOurs) {
						return 0, nil, err
					}
				}
			}
			return next(t, number, args)
		}
	}
}

func isLockCommand(args arch.SyscallArguments) bool {
	switch args[1].Int() {
	case linux.F_GETLK, linux.F_SETLK, linux.F_SETLKW, linux.F_OFD_GETLK, linux.F_OFD_SETLK, linux.F_OFD_SETLKW:
		return true
	}
	return false
}

func fcntl(t *kernel.Task, file *vfs.FileDescription, args arch.SyscallArguments) error {
	var asked linux.Flock
	if _, err := asked.CopyIn(t, args[2].Pointer()); err != nil || fileType(file) != linux.S_IFREG {
		return errNotOurs
	}
	command := args[1].Int()
	r := request{file: file, owner: t.FDTable(), pid: int32(t.TGIDInRoot())}
	if command >= linux.F_OFD_GETLK {
		r.owner, r.pid = file, -1
	}
	var err error
	r.LockRange, err = file.ComputeLockRange(t, uint64(asked.Start), uint64(asked.Len), asked.Whence)
	if err != nil || (r.pid < 0 && asked.PID != 0) || (asked.Type != linux.F_RDLCK && asked.Type != linux.F_WRLCK) {
		return errNotOurs
	}
	if r.End > lock.LockEOF {
		r.End = lock.LockEOF
	}
	if r.Start >= r.End {
		return linuxerr.EOVERFLOW
	}
	r.isWrite = asked.Type == linux.F_WRLCK
	if command == linux.F_GETLK || command == linux.F_OFD_GETLK {
		found, err := r.test(t)
		if err != nil {
			return err
		}
		if found.Type == unix.F_UNLCK {
			return errNotOurs
		}
		// The holder has no process id in here.
		_, err = (&linux.Flock{Type: found.Type, Start: found.Start, Len: found.Len, PID: min(found.Pid, 0)}).CopyOut(t, args[2].Pointer())
		return err
	}
	if (r.isWrite && !file.IsWritable()) || (!r.isWrite && !file.IsReadable()) {
		return linuxerr.EBADF
	}
	return r.take(t, command == linux.F_SETLKW || command == linux.F_OFD_SETLKW)
}

func flock(t *kernel.Task, file *vfs.FileDescription, args arch.SyscallArguments) error {
	operation := args[1].Int() &^ linux.LOCK_NB
	switch kind := fileType(file); {
	case kind == linux.S_IFDIR && operation == linux.LOCK_EX:
		// The Sentry gets no host descriptor for a folder, and a lock that keeps no one out is worse than none.
		report("folder", pathOf(file))
		return linuxerr.ENOLCK
	case kind != linux.S_IFREG || (operation != linux.LOCK_SH && operation != linux.LOCK_EX):
		return errNotOurs
	}
	r := request{file: file, owner: file, pid: int32(t.TGIDInRoot()), isFlock: true, span: span{wholeFile, operation == linux.LOCK_EX}}
	return r.take(t, args[1].Int()&linux.LOCK_NB == 0)
}

// report is read from the Sentry's log by the gateway, which tells the user.
func report(what, path string) { log.Warningf("cellblock lock: %s %q", what, path) }
