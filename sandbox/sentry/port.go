package sentry

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/socket"
)

// LocalPort is 0 for a socket that has none.
func LocalPort(t *kernel.Task, s socket.Socket) uint16 {
	switch name, _, _ := s.GetSockName(t); name := name.(type) {
	case *linux.SockAddrInet:
		return socket.Ntohs(name.Port)
	case *linux.SockAddrInet6:
		return socket.Ntohs(name.Port)
	}
	return 0
}
