// Package sentry has what Cellblock's additions to gVisor's Sentry share. They run
// inside the security boundary, so they stay small, and only cmd/cellblock-sentry
// imports them.
package sentry

import (
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	_ "gvisor.dev/gvisor/pkg/sentry/syscalls/linux" // registers the tables
)

// Wrap puts around a system call, by its number on this machine, the function that
// wrapper makes of the present one. It must come before the Sentry starts.
func Wrap(number uintptr, wrapper func(next kernel.SyscallFn) kernel.SyscallFn) {
	for _, table := range kernel.SyscallTables() {
		if table.Arch == arch.Host {
			call := table.Table[number]
			call.Fn = wrapper(call.Fn)
			table.Table[number] = call
			table.Init()
		}
	}
}
