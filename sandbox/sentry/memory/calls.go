package memory

import (
	"math/bits"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/limits"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/cellblock/cellblock/sandbox/sentry"
	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

const (
	leastPoolBytes, mostPoolBytes = 32 << 20, 256 << 20
	// threadHeapBytes is the most that glibc adds to a heap with mprotect.
	threadHeapBytes = 64 << 20
	readSliceBytes  = 8 << 20
)

// Install wraps the system calls that bring in memory.
func Install() {
	sentry.Wrap(unix.SYS_MMAP, refusing(mmapGrowth))
	sentry.Wrap(unix.SYS_MREMAP, refusingMremap)
	sentry.Wrap(unix.SYS_MPROTECT, refusing(mprotectGrowth))
	sentry.Wrap(unix.SYS_BRK, refusingBrk)
	sentry.Wrap(unix.SYS_READ, inSlices)
	sentry.Wrap(unix.SYS_PREAD64, inSlices)
	sentry.Wrap(unix.SYS_PRCTL, answering)
}

func mmapGrowth(args arch.SyscallArguments) uint64 {
	size, prot, flags := args[1].Uint64(), args[2].Int(), args[3].Int()
	isReservation := prot&linux.PROT_WRITE == 0 || flags&(linux.MAP_NORESERVE|linux.MAP_FIXED|linux.MAP_STACK) != 0
	// OpenBLAS maps such a pool, touches little of it, and ends the process if it is
	// refused. No block of malloc's has a round size, because of its header.
	isPool := size >= leastPoolBytes && size <= mostPoolBytes && bits.OnesCount64(size) == 1
	if flags&linux.MAP_ANONYMOUS == 0 || isReservation || isPool {
		return 0
	}
	return size
}

func mprotectGrowth(args arch.SyscallArguments) uint64 {
	if size := args[1].Uint64(); args[2].Int() == linux.PROT_READ|linux.PROT_WRITE && size <= threadHeapBytes {
		return size
	}
	return 0
}

func refusing(growth func(arch.SyscallArguments) uint64) func(kernel.SyscallFn) kernel.SyscallFn {
	return func(next kernel.SyscallFn) kernel.SyscallFn {
		return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
			if gaugeOf(t).refuses(t, growth(args)) {
				return 0, nil, linuxerr.ENOMEM
			}
			return next(t, number, args)
		}
	}
}

func refusingMremap(next kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		before, after := args[1].Uint64(), args[2].Uint64()
		if after > before && gaugeOf(t).refuses(t, after-before) && !mapsAFile(t, args[0].Pointer()) {
			return 0, nil, linuxerr.ENOMEM
		}
		return next(t, number, args)
	}
}

func mapsAFile(t *kernel.Task, address hostarch.Addr) (isFile bool) {
	t.MemoryManager().ReadMapsDataInto(t, func(start, end hostarch.Addr, _ hostarch.AccessType, _ string, _ uint64, _, _ uint32, inode uint64, _ string) {
		isFile = isFile || (start <= address && address < end && inode != 0)
	})
	return isFile
}

// refusingBrk fails as brk does, by returning the present break.
func refusingBrk(next kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		present, _ := t.MemoryManager().Brk(t, 0)
		if wanted := args[0].Pointer(); wanted > present && gaugeOf(t).refuses(t, uint64(wanted-present)) {
			return uintptr(present), nil, nil
		}
		return next(t, number, args)
	}
}

func (g *gauge) refuses(t *kernel.Task, size uint64) bool {
	rlimit := t.Limits().Get(limits.Rss).Cur
	if size == 0 || rlimit == limits.Infinity {
		return false
	}
	level, applies := g.levels.ceiling(rlimit, size, t == t.ThreadGroup().Leader())
	if size > threadHeapBytes {
		_ = g.k.MemoryFile().AwaitLoadAll() // what a restore has yet to load counts too; its failure ends the sandbox
	}
	return applies && (size > level || g.exceeds(level-size))
}

// inSlices lets a large read of a file be stopped. In one piece it could fill the
// memory before the watcher's kill took effect.
func inSlices(next kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		g, size := gaugeOf(t), args[2].Value
		if int(size) <= readSliceBytes || g.used()+uint64(size) < g.levels.kill() || !isRegular(t, args[0].Int()) {
			return next(t, number, args)
		}
		var done uintptr
		for done < size && !t.Killed() {
			slice := args
			slice[1].Value, slice[2].Value, slice[3].Value = args[1].Value+done, min(size-done, readSliceBytes), args[3].Value+done
			n, _, err := next(t, number, slice)
			if err != nil && done == 0 {
				return 0, nil, err
			}
			if done += n; err != nil || n < slice[2].Value {
				break
			}
			if g.exceeds(g.levels.kill()) {
				g.killOne() // the watcher's pause would wait for this call
				g.awaitVictim(t)
			}
		}
		return done, nil, nil
	}
}

func isRegular(t *kernel.Task, fd int32) bool {
	file := t.GetFile(fd)
	if file == nil {
		return false
	}
	defer file.DecRef(t)
	stat, err := file.Stat(t, vfs.StatOptions{Mask: linux.STATX_TYPE})
	return err == nil && stat.Mode&linux.S_IFMT == linux.S_IFREG
}

func answering(next kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		switch g := gaugeOf(t); args[0].Int() {
		case abi.HoldBackMemory:
			rlimit, used := t.Limits().Get(limits.Rss), g.used()
			rlimit.Cur = min(g.levels.heldBack(used), rlimit.Max)
			t.Limits().SetUnchecked(limits.Rss, rlimit)
			return g.levels.fullness(used), nil, nil
		case abi.MemoryVictim:
			return uintptr(g.victims.lastOf(kernel.SessionID(args[1].Int()))), nil, nil
		}
		return next(t, number, args)
	}
}
