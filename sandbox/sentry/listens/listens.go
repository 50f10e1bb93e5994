// Package listens tells the guest whose a port is, and when a program begins to listen on one, so that
// it needn't look after each cell. A checkpoint forgets what the guest has yet to ask for.
package listens

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/socket"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/cellblock/cellblock/sandbox/sentry"
	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

var untold = make(chan uintptr, 16)

// Install must come before the Sentry starts.
func Install() {
	sentry.Wrap(unix.SYS_LISTEN, func(next kernel.SyscallFn) kernel.SyscallFn {
		return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
			result, control, err := next(t, number, args)
			if err == nil {
				note(t, portOf(t, t.GetFile(args[0].Int())))
			}
			return result, control, err
		}
	})
	sentry.Wrap(unix.SYS_PRCTL, func(next kernel.SyscallFn) kernel.SyscallFn {
		return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
			option := args[0].Int()
			if (option != abi.NextListen && option != abi.HasPort) || !sentry.IsGuest(t) {
				return next(t, number, args)
			}
			if option == abi.HasPort {
				return hasPort(t, kernel.ThreadID(args[1].Int()), uint16(args[2].Uint())), nil, nil
			}
			select {
			case listen := <-untold:
				return listen, nil, nil
			default:
				return 0, nil, nil
			}
		}
	})
}

func note(t *kernel.Task, port uint16) {
	k := t.Kernel()
	if port == 0 || port >= abi.FirstEphemeralPort || sentry.IsGuest(t) {
		return
	}
	select {
	case untold <- uintptr(k.RootPIDNamespace().IDOfThreadGroup(t.ThreadGroup()))<<16 | uintptr(port):
		_ = k.RootPIDNamespace().ThreadGroupWithID(1).SendSignal(kernel.SignalInfoPriv(abi.ListenSignal)) // it fails only as the sandbox ends
	default:
	}
}

func hasPort(t *kernel.Task, pid kernel.ThreadID, port uint16) (found uintptr) {
	holder := t.Kernel().RootPIDNamespace().TaskWithID(pid)
	if holder == nil {
		return 0
	}
	var files []*vfs.FileDescription
	holder.WithMuLocked(func(holder *kernel.Task) {
		if table := holder.FDTable(); table != nil {
			for _, descriptor := range table.GetFDs(t) {
				file, _ := table.Get(descriptor)
				files = append(files, file)
			}
		}
	})
	for _, file := range files {
		if portOf(t, file) == port {
			found = 1
		}
	}
	return found
}

// portOf gives up a reference to a file, which may be nil. It is 0 for one that has no port.
func portOf(t *kernel.Task, file *vfs.FileDescription) uint16 {
	if file == nil {
		return 0
	}
	defer file.DecRef(t)
	s, isSocket := file.Impl().(socket.Socket)
	if !isSocket {
		return 0
	}
	return sentry.LocalPort(t, s)
}
