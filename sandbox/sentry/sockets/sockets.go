// Package sockets tells the guest who is behind a look-up or a connection, and which port was
// wanted, so that a refusal reaches the process that met it. A checkpoint need save nothing of it.
package sockets

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/socket"
	"gvisor.dev/gvisor/pkg/sentry/socket/netstack"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"

	"github.com/cellblock/cellblock/sandbox/sentry"
	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

const maxDetours = 256

var standIns = netip.MustParsePrefix(abi.StandIns)

// A detour is a socket that was led to abi.OtherPorts.
type detour struct {
	file   *vfs.FileDescription
	wanted uint16
	// from is its local port, once it has one. It may be closed before the guest asks.
	from uint16
}

var detours struct {
	sync.Mutex
	latest []*detour
}

// Install must come before the Sentry starts.
func Install() {
	sentry.Wrap(unix.SYS_PRCTL, answering)
	sentry.Wrap(unix.SYS_CONNECT, detouring)
}

func answering(next kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		option := args[0].Int()
		if (option != abi.SocketOwner && option != abi.WantedPort) || !sentry.IsGuest(t) {
			return next(t, number, args)
		}
		port := uint16(args[2].Uint())
		owner, file := find(t, linux.SockType(args[1].Int()), port)
		if option == abi.SocketOwner {
			return uintptr(owner), nil, nil
		}
		detours.Lock()
		defer detours.Unlock()
		for _, d := range slices.Backward(detours.latest) {
			if d.file == file || d.from == port {
				return uintptr(d.wanted), nil, nil
			}
		}
		return 0, nil, nil
	}
}

// find looks among all processes but the guest.
func find(guest *kernel.Task, kind linux.SockType, port uint16) (owner kernel.ThreadID, found *vfs.FileDescription) {
	pids, seen := guest.PIDNamespace(), map[*kernel.FDTable]bool{nil: true, guest.FDTable(): true}
	for _, task := range pids.Tasks() {
		var table *kernel.FDTable
		task.WithMuLocked(func(t *kernel.Task) { table = t.FDTable() })
		if seen[table] {
			continue
		}
		seen[table] = true
		table.ForEach(guest, func(_ int32, file *vfs.FileDescription, _ kernel.FDFlags) bool {
			if localPort(guest, file, kind) == port {
				found = file
			}
			return found == nil
		})
		if found != nil {
			return pids.IDOfThreadGroup(task.ThreadGroup()), found
		}
	}
	return 0, nil
}

func asInternet(file *vfs.FileDescription, kind linux.SockType) (socket.Socket, bool) {
	s, isSocket := file.Impl().(socket.Socket)
	if !isSocket {
		return nil, false
	}
	family, itsKind, _ := s.Type()
	return s, itsKind == kind && (family == linux.AF_INET || family == linux.AF_INET6)
}

func localPort(t *kernel.Task, file *vfs.FileDescription, kind linux.SockType) uint16 {
	if s, isInternet := asInternet(file, kind); isInternet {
		return sentry.LocalPort(t, s)
	}
	return 0
}

// detouring leads a connection to a closed port of a stand-in to the guest, which can then say why it fails.
func detouring(next kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		raw := make([]byte, unix.SizeofSockaddrInet4)
		if _, err := t.CopyInBytes(args[1].Pointer(), raw); err != nil || int(args[2].Uint()) < len(raw) || binary.NativeEndian.Uint16(raw) != linux.AF_INET {
			return next(t, number, args)
		}
		address, wanted := [4]byte(raw[4:8]), binary.BigEndian.Uint16(raw[2:])
		if !standIns.Contains(netip.AddrFrom4(address)) || isListening(t, address, wanted) || !isListening(t, address, abi.OtherPorts) {
			return next(t, number, args)
		}
		file := t.GetFile(args[0].Int())
		if file == nil {
			return next(t, number, args)
		}
		defer file.DecRef(t)
		s, isTCP := asInternet(file, linux.SOCK_STREAM)
		if !isTCP {
			return next(t, number, args)
		}
		d := &detour{file: file, wanted: wanted}
		detours.Lock()
		detours.latest = append(detours.latest[max(0, len(detours.latest)+1-maxDetours):], d)
		detours.Unlock()
		binary.BigEndian.PutUint16(raw[2:], abi.OtherPorts)
		err := s.Connect(t, raw, file.StatusFlags()&linux.SOCK_NONBLOCK == 0).ToError()
		from := localPort(t, file, linux.SOCK_STREAM)
		detours.Lock()
		defer detours.Unlock()
		d.from = from
		return 0, nil, linuxerr.ConvertIntr(err, linuxerr.ERESTARTSYS)
	}
}

func isListening(t *kernel.Task, address [4]byte, port uint16) bool {
	const loopback = 1
	network, isNetstack := t.NetworkContext().(*netstack.Stack)
	id := stack.TransportEndpointID{LocalAddress: tcpip.AddrFrom4(address), LocalPort: port}
	return isNetstack && network.Stack.FindTransportEndpoint(header.IPv4ProtocolNumber, header.TCPProtocolNumber, id, loopback) != nil
}
