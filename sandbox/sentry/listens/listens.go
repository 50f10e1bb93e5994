// Package listens tells the guest when a program begins to listen on a port, so that it needn't
// look after each cell. A checkpoint forgets what the guest has yet to ask for.
package listens

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/socket"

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
				note(t, portOf(t, args[0].Int()))
			}
			return result, control, err
		}
	})
	sentry.Wrap(unix.SYS_PRCTL, func(next kernel.SyscallFn) kernel.SyscallFn {
		return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
			if args[0].Int() != abi.NextListen || t.ThreadGroup() != t.Kernel().GlobalInit() {
				return next(t, number, args)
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
	if port == 0 || port >= abi.FirstEphemeralPort || t.ThreadGroup() == k.GlobalInit() {
		return
	}
	select {
	case untold <- uintptr(k.RootPIDNamespace().IDOfThreadGroup(t.ThreadGroup()))<<16 | uintptr(port):
		_ = k.GlobalInit().SendSignal(kernel.SignalInfoPriv(abi.ListenSignal)) // it fails only as the sandbox ends
	default:
	}
}

// portOf is 0 for a socket that has none.
func portOf(t *kernel.Task, descriptor int32) uint16 {
	file := t.GetFile(descriptor)
	if file == nil {
		return 0
	}
	defer file.DecRef(t)
	s, isSocket := file.Impl().(socket.Socket)
	if !isSocket {
		return 0
	}
	switch address, _, _ := s.GetSockName(t); address := address.(type) {
	case *linux.SockAddrInet:
		return socket.Ntohs(address.Port)
	case *linux.SockAddrInet6:
		return socket.Ntohs(address.Port)
	}
	return 0
}
