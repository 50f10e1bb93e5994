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

// A space is the memory of a process.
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

func (p piece) addresses() hostarch.AddrRange {
	return hostarch.AddrRange{Start: p.address, End: p.address + hostarch.Addr(p.Length())}
}

// fields are the ways into an exported pma, which are too slow to look up each time.
var fields = struct{ start, end, offset, private, needsCopy, isWritable, isUnmarked []int }{
	fieldPath("Start"), fieldPath("End"), fieldPath("Value", "off"), fieldPath("Value", "private"), fieldPath("Value", "needCOW"),
	fieldPath("Value", "effectivePerms", "Write"), fieldPath("Value", "maxPerms", "Execute"),
}

func fieldPath(names ...string) (path []int) {
	within := space{new(mm.MemoryManager)}.pmas("ExportSlice").Type().Out(0).Elem()
	for _, name := range names {
		field, _ := within.FieldByName(name)
		path, within = append(path, field.Index[0]), field.Type
	}
	return path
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

// private calls do with each private pma, and a way to read its fields.
func (s space) private(do func(p piece, flag func(path []int) bool)) {
	defer s.lock()()
	segments := s.pmas("ExportSlice").Call(nil)[0]
	var segment reflect.Value
	flag := func(path []int) bool { return segment.FieldByIndex(path).Bool() }
	for i := range segments.Len() {
		if segment = segments.Index(i); flag(fields.private) {
			address, at := segment.FieldByIndex(fields.start).Uint(), segment.FieldByIndex(fields.offset).Uint()
			do(piece{memmap.FileRange{Start: at, End: at + segment.FieldByIndex(fields.end).Uint() - address}, hostarch.Addr(address)}, flag)
		}
	}
}

func (s space) pieces() (all []piece) {
	s.private(func(p piece, _ func([]int) bool) { all = append(all, p) })
	return all
}

// unmarked gives the pieces that may not be written, and lack the mark of that.
func (s space) unmarked() (all []hostarch.AddrRange) {
	s.private(func(p piece, flag func([]int) bool) {
		if !flag(fields.needsCopy) && !flag(fields.isWritable) && flag(fields.isUnmarked) {
			all = append(all, p.addresses())
		}
	})
	return all
}

// mark takes away, or gives back, the right to execute when permissions are ignored, which nothing asks for.
func (s space) mark(addresses hostarch.AddrRange, isReadOnly bool) {
	defer s.lock()()
	find := s.pmas("LowerBoundSegment")
	for at := addresses.Start; at < addresses.End; {
		segment := find.Call([]reflect.Value{reflect.ValueOf(at)})[0]
		if !segment.MethodByName("Ok").Call(nil)[0].Bool() {
			return
		}
		found := segment.MethodByName("Range").Call(nil)[0].Interface().(hostarch.AddrRange)
		if pma := pmaOf(segment); found.Overlaps(addresses) && *sentry.Field[bool](pma, "private") && mostAccess(pma).Execute == isReadOnly {
			mostAccess(s.isolate(segment, addresses)).Execute = !isReadOnly
		}
		at = found.End
	}
}

func pmaOf(segment reflect.Value) any {
	return segment.MethodByName("ValuePtr").Call(nil)[0].Interface()
}

func mostAccess(pma any) *hostarch.AccessType {
	return sentry.Field[hostarch.AccessType](pma, "maxPerms")
}

func (s space) isolate(segment reflect.Value, addresses hostarch.AddrRange) (pma any) {
	return pmaOf(s.pmas("Isolate").Call([]reflect.Value{segment, reflect.ValueOf(addresses)})[0])
}

// protect makes a part of one piece copy-on-write, as a fork does, and maps it anew.
func (s space) protect(p piece) {
	defer s.lock()()
	pma := s.isolate(s.pmas("FindSegment").Call([]reflect.Value{reflect.ValueOf(p.address)})[0], p.addresses())
	access, needsCopy := sentry.Field[hostarch.AccessType](pma, "effectivePerms"), sentry.Field[bool](pma, "needCOW")
	if !*needsCopy && !access.Write {
		mostAccess(pma).Execute = false // the mark
	}
	*needsCopy, access.Write, mostAccess(pma).Write = true, false, false
	// Mapping it now spares the program a fault.
	if !access.Any() || s.AddressSpace().MapFile(p.address, only.kernel.MemoryFile(), p.FileRange, *access, false) != nil {
		s.AddressSpace().Unmap(p.address, p.Length())
	}
}
