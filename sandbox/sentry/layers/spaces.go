package layers

import (
	"reflect"
	"slices"
	"sync"

	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/mm"

	"github.com/cellblock/cellblock/sandbox/sentry"
)

// This file is all that knows the insides of package mm, whose "pma" is a range of a file that a process has in place.

// A space is the memory of a process, whose tasks are stopped.
type space struct{ *mm.MemoryManager }

// A piece is a range of the memory file that a process has as its private memory.
type piece struct {
	memmap.FileRange
	address hostarch.Addr
}

func (p piece) within(part memmap.FileRange) piece {
	part = part.Intersect(p.FileRange)
	return piece{part, p.address + hostarch.Addr(part.Start-p.Start)}
}

func spacesOf(k *kernel.Kernel) (all []space) {
	seen := map[*mm.MemoryManager]bool{nil: true}
	for _, task := range k.TaskSet().Root.Tasks() { // not only leaders, which may have exited
		task.WithMuLocked(func(t *kernel.Task) {
			if memory := t.MemoryManager(); !seen[memory] {
				seen[memory] = true
				all = append(all, space{memory})
			}
		})
	}
	return slices.Clip(all)
}

func (s space) lock() (unlock func()) {
	mutex := sentry.Value(s.MemoryManager, "activeMu").Addr().Interface().(sync.Locker)
	mutex.Lock()
	return mutex.Unlock
}

func (s space) pmas(method string) reflect.Value {
	return sentry.Value(s.MemoryManager, "pmas").Addr().MethodByName(method)
}

// hasPinned says that a device may write some of the pages, which must then stay where they are.
func (s space) hasPinned() bool {
	defer s.lock()()
	return *sentry.Field[bool](s.MemoryManager, "hasPinned")
}

func (s space) pieces() (all []piece) {
	defer s.lock()()
	segments := s.pmas("ExportSlice").Call(nil)[0]
	index := func(names ...string) (path []int) {
		for within := segments.Type().Elem(); len(names) > 0; names = names[1:] {
			field, _ := within.FieldByName(names[0])
			path, within = append(path, field.Index[0]), field.Type
		}
		return path
	}
	start, end, offset, private := index("Start"), index("End"), index("Value", "off"), index("Value", "private")
	for i := range segments.Len() {
		if segment := segments.Index(i); segment.FieldByIndex(private).Bool() {
			address, at := segment.FieldByIndex(start).Uint(), segment.FieldByIndex(offset).Uint()
			all = append(all, piece{memmap.FileRange{Start: at, End: at + segment.FieldByIndex(end).Uint() - address}, hostarch.Addr(address)})
		}
	}
	return all
}

// protect makes a part of one piece copy-on-write, as a fork does, and maps it anew.
func (s space) protect(p piece) {
	defer s.lock()()
	addresses := hostarch.AddrRange{Start: p.address, End: p.address + hostarch.Addr(p.Length())}
	segment := s.pmas("FindSegment").Call([]reflect.Value{reflect.ValueOf(p.address)})[0]
	segment = s.pmas("Isolate").Call([]reflect.Value{segment, reflect.ValueOf(addresses)})[0]
	pma := segment.MethodByName("ValuePtr").Call(nil)[0].Interface()
	access := sentry.Field[hostarch.AccessType](pma, "effectivePerms")
	*sentry.Field[bool](pma, "needCOW") = true
	access.Write, sentry.Field[hostarch.AccessType](pma, "maxPerms").Write = false, false
	// Mapping it now spares the program a fault.
	if !access.Any() || s.AddressSpace().MapFile(p.address, only.kernel.MemoryFile(), p.FileRange, *access, false) != nil {
		s.AddressSpace().Unmap(p.address, p.Length())
	}
}
