package layers

import (
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
)

// recountEvery keeps a program that maps and unmaps all the time from paying for a count at each call.
const recountEvery = 20 * time.Millisecond

var began = time.Now()

// A tally is how much of the layers is in use. gVisor doesn't say when a process lets go of a page, so it is counted anew.
type tally struct {
	bytes     atomic.Uint64
	countedAt atomic.Int64 // since began
	// doubts is how many more counts are due. The first may come between an unmapping and the release that follows.
	doubts atomic.Int32
}

func (t *tally) doubt() { t.doubts.Store(2) }

// Bytes is the memory that processes have in layers. It may still count some that they have just freed.
func Bytes() uint64 {
	t := &only.tally
	if now, last := int64(time.Since(began)), t.countedAt.Load(); t.doubts.Load() > 0 && now-last >= int64(recountEvery) && t.countedAt.CompareAndSwap(last, now) {
		t.doubts.Add(-1)
		Recount()
	}
	return t.bytes.Load()
}

// Recount makes Bytes exact, unless a fold or a checkpoint has stopped the tasks.
func Recount() {
	if len(*inForce.Load()) > 0 && only.savingLock().TryLock() {
		defer only.savingLock().Unlock()
		only.releaseUnused()
	}
}

func (s *set) recount() {
	var total uint64
	for _, e := range *inForce.Load() {
		total += s.memory().inUse(e).bytes()
	}
	s.tally.bytes.Store(total)
}

// releaseUnused gives gVisor back the ranges that no process has, and that none can get again. It also counts the rest.
func (s *set) releaseUnused() {
	memory, before := s.memory(), *inForce.Load()
	after := make(table, 0, len(before))
	var unused table
	var total uint64
	for i, e := range before {
		parts := memory.inUse(e)
		total += parts.bytes()
		if len(after)+len(parts)+len(before)-i-1 > maxExtents && len(parts) > 1 {
			parts = table{e}
		}
		after = append(after, parts...)
		for gap := range parts.split(e.FileRange) {
			if gap.layer == nil {
				unused = append(unused, gap)
			}
		}
	}
	s.tally.bytes.Store(total)
	inForce.Store(&after)
	for _, e := range unused {
		memory.mustShow(e)
		memory.DecRef(e.FileRange)
	}
}

// countingLayers corrects sysinfo, which goes by the size of the memory file.
func countingLayers(next kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		result, control, err := next(t, number, args)
		var info linux.Sysinfo
		if err == nil {
			_, err = info.CopyIn(t, args[0].Pointer())
		}
		if err == nil {
			info.FreeRAM -= min(info.FreeRAM, Bytes())
			_, err = info.CopyOut(t, args[0].Pointer())
		}
		return result, control, err
	}
}
