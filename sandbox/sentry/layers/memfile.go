package layers

import (
	"errors"
	"fmt"
	"iter"
	"unsafe"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/tmpfs"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
)

// A memoryFile is gVisor's, as the Sentry itself has it mapped.
type memoryFile struct{ *pgalloc.MemoryFile }

func (s *set) memory() memoryFile { return memoryFile{s.kernel.MemoryFile()} }

func (s *set) unfoldedBytes() (total uint64) {
	files := map[*pgalloc.MemoryFile]bool{s.kernel.MemoryFile(): true}
	for _, fs := range s.kernel.VFS().GetFilesystems() {
		files[tmpfs.MemoryFileOf(fs)] = true
		fs.DecRef(s.kernel.SupervisorContext())
	}
	delete(files, nil)
	for file := range files {
		bytes, _ := file.TotalUsage() // fstat of a descriptor that stays open
		total += bytes
	}
	return total
}

// each calls do with the Sentry's view of a range, which it has in several parts if it is large.
func (m memoryFile) each(whole memmap.FileRange, do func(part memmap.FileRange, pages []byte) error) error {
	blocks, err := m.MapInternal(whole, hostarch.Read)
	for at := whole.Start; err == nil && !blocks.IsEmpty(); blocks = blocks.Tail() {
		pages := blocks.Head().ToSlice()
		part := memmap.FileRange{Start: at, End: at + uint64(len(pages))}
		at, err = part.End, do(part, pages)
	}
	return err
}

// show makes the Sentry see an extent's layer in its place, or the memory file again if it has none.
func (m memoryFile) show(e extent) error {
	return m.each(e.FileRange, func(part memmap.FileRange, pages []byte) error {
		fd, offset, access := m.FD(), part.Start, unix.PROT_READ|unix.PROT_WRITE
		if e.layer != nil {
			fd, offset, access = e.layer.fd, e.within(part).offset, unix.PROT_READ
		}
		if _, err := unix.MmapPtr(fd, int64(offset), unsafe.Pointer(&pages[0]), uintptr(len(pages)), access, unix.MAP_SHARED|unix.MAP_FIXED); err != nil {
			return fmt.Errorf("map %v of the memory file: %w", part, err)
		}
		return nil
	})
}

// mustShow ends the sandbox on a failure, after which the Sentry might see other bytes than the
// programs. The bound on extents keeps the host from refusing.
func (m memoryFile) mustShow(e extent) {
	if err := m.show(e); err != nil {
		panic(err)
	}
}

// written gives the parts of sorted pieces that are no holes. Reading a hole would fill it.
func (m memoryFile) written(pieces []piece, failure *error) iter.Seq[piece] {
	return func(yield func(piece) bool) {
		var data memmap.FileRange
		for _, p := range pieces {
			for at := p.Start; at < p.End; at = data.End {
				if at >= data.End {
					start, err := unix.Seek(m.FD(), int64(at), unix.SEEK_DATA)
					if errors.Is(err, unix.ENXIO) {
						return
					}
					end, endErr := unix.Seek(m.FD(), start, unix.SEEK_HOLE)
					if *failure = errors.Join(err, endErr); *failure != nil {
						return
					}
					data = memmap.FileRange{Start: uint64(start), End: uint64(end)}
				}
				if data.Overlaps(p.FileRange) && !yield(p.within(data)) {
					return
				}
			}
		}
	}
}

// inUse gives the parts of an extent that some process still has.
func (m memoryFile) inUse(e extent) (parts table) {
	for rest := e.FileRange; rest.Length() > 0; {
		shared, found := m.FirstSharedRange(rest)
		if !found {
			break
		}
		parts, rest.Start = append(parts, e.within(shared)), shared.End
	}
	return parts
}
