package layers

import (
	"sort"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
)

// gVisor joins copy-on-write pieces that look alike, even if only one is in a writable mapping. A write
// to that one then makes both writable, and a program that counts on a fault misses it. So pieces
// that may not be written are given a mark, which keeps them apart, before anything can join them.

func markingProtection(next kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		length, _ := hostarch.Addr(args[1].Uint64()).RoundUp()
		if whole, isSound := args[0].Pointer().ToRange(uint64(length)); isSound && whole.IsPageAligned() && length > 0 {
			s := space{t.MemoryManager()}
			s.mark(s.mappedStart(whole), args[2].Int()&unix.PROT_WRITE == 0)
		}
		return next(t, number, args)
	}
}

// mappedStart is the part before the first gap, where mprotect stops.
func (s space) mappedStart(whole hostarch.AddrRange) hostarch.AddrRange {
	first := func(pages int) hostarch.AddrRange {
		return hostarch.AddrRange{Start: whole.Start, End: whole.Start + hostarch.Addr(pages*hostarch.PageSize)}
	}
	hasGap := func(part hostarch.AddrRange) bool { return s.VirtualMemorySizeRange(part) < uint64(part.Length()) }
	if !hasGap(whole) {
		return whole
	}
	return first(sort.Search(int(uint64(whole.Length())/uint64(hostarch.PageSize)), func(pages int) bool { return hasGap(first(pages + 1)) }))
}

// markingFork is for the pieces that were made after their mapping was protected.
func markingFork(next kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		if s := (space{t.MemoryManager()}); args[0].Uint64()&unix.CLONE_VM == 0 {
			for _, addresses := range s.unmarked() {
				s.mark(addresses, true)
			}
		}
		return next(t, number, args)
	}
}
