package accounts

import (
	"reflect"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"

	"github.com/cellblock/cellblock/sandbox/sentry"
	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

func installProcesses() {
	for _, number := range forkCalls {
		sentry.Wrap(number, countingAsTheUser)
	}
	sentry.Wrap(unix.SYS_FCNTL, owningPlainly(linux.F_SETOWN, linux.F_SETOWN_EX))
	sentry.Wrap(unix.SYS_IOCTL, owningPlainly(linux.FIOSETOWN, linux.SIOCSPGRP))
	sentry.Wrap(unix.SYS_KILL, reachingSudo(isKillTarget))
	sentry.Wrap(unix.SYS_PIDFD_SEND_SIGNAL, reachingSudo(func(_, _ *kernel.Task, _ arch.SyscallArguments) bool { return true }))
}

// nameCounters says whose two counts of processes are. gVisor leaves each as uid 0's, and so would let
// root's children stay in the guest's count.
func nameCounters(k *kernel.Kernel) {
	for _, id := range []auth.KUID{abi.GuestID, abi.UserID} {
		*sentry.Field[auth.KUID](k.GetUserCounters(id), "uid") = id
	}
}

// countingAsTheUser gives every uid the user's count of processes, or root could have the limit once for each.
func countingAsTheUser(next kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		if id := t.Credentials().RealKUID; id != abi.UserID && id != abi.GuestID && !isOutermost(t) {
			k := t.Kernel()
			shared, lock := k.GetUserCounters(abi.UserID), sentry.Value(k, "userCountersMapMu").Addr().Interface().(sync.Locker)
			lock.Lock()
			sentry.Value(k, "userCountersMap").SetMapIndex(reflect.ValueOf(id), reflect.ValueOf(shared))
			lock.Unlock()
		}
		return next(t, number, args)
	}
}

// owningPlainly guards the requests that choose who gets a file's SIGIO, or any signal in its place.
// gVisor lets an effective uid of 0 choose any process, whatever its namespace.
func owningPlainly(requests ...int32) func(kernel.SyscallFn) kernel.SyscallFn {
	return func(next kernel.SyscallFn) kernel.SyscallFn {
		return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
			if slices.Contains(requests, args[1].Int()) && t.Credentials().EffectiveKUID == auth.RootKUID && !isOutermost(t) {
				defer borrow(t, func(c *auth.Credentials) { c.EffectiveKUID = auth.NoID })()
			}
			return next(t, number, args)
		}
	}
}

// reachingSudo lets the user signal what sudo has started, as timeout and Popen.kill must.
// No sudo stays behind to pass signals on, since it becomes its command.
func reachingSudo(isTarget func(t, other *kernel.Task, args arch.SyscallArguments) bool) func(kernel.SyscallFn) kernel.SyscallFn {
	return func(next kernel.SyscallFn) kernel.SyscallFn {
		return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
			if t.Credentials().RealKUID == abi.UserID && slices.ContainsFunc(t.PIDNamespace().Tasks(), func(other *kernel.Task) bool {
				return other.Credentials().InheritableCaps&sudoMark != 0 && isTarget(t, other, args)
			}) {
				defer borrow(t, func(c *auth.Credentials) { c.EffectiveCaps |= auth.CapabilitySetOf(linux.CAP_KILL) })()
			}
			return next(t, number, args)
		}
	}
}

func isKillTarget(t, other *kernel.Task, args arch.SyscallArguments) bool {
	switch pid, group := args[0].Int(), other.ThreadGroup(); {
	case pid > 0:
		return t.PIDNamespace().IDOfThreadGroup(group) == kernel.ThreadID(pid)
	case pid == 0:
		return group.ProcessGroup() == t.ThreadGroup().ProcessGroup()
	default:
		return pid != -1 && t.PIDNamespace().IDOfProcessGroup(group.ProcessGroup()) == kernel.ProcessGroupID(-pid)
	}
}
