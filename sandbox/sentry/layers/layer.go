package layers

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/safemem"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/unet"

	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

// A layer is a host file of pages, as a memmap.File that a platform can map.
type layer struct {
	memmap.DefaultMemoryType
	memmap.NoBufferedIOFallback

	id   string
	size uint64
	// isKept keeps it even while no process has a page of it.
	isKept bool
	// origins, sorted by address, say where processes had the pages. They only guide the search for equal ones.
	origins []origin

	fd    int
	pages []byte
}

type origin struct{ Address, Length, Offset uint64 }

// borrowSocket leaves fd to its owner.
func borrowSocket(fd int) (*unet.Socket, error) {
	own, err := unix.Dup(fd)
	if err != nil {
		return nil, err
	}
	socket, err := unet.NewSocket(own)
	if err != nil {
		return nil, errors.Join(err, unix.Close(own))
	}
	return socket, nil
}

// receiveLayer reads one layer message.
func receiveLayer(from *unet.Socket) (id string, fd int, err error) {
	reader, text := from.Reader(true), make([]byte, abi.LayerIDBytes)
	reader.EnableFDs(1)
	n, err := reader.ReadVec([][]byte{text})
	if err != nil {
		return "", -1, fmt.Errorf("receive a layer: %w", err)
	}
	fds, err := reader.ExtractFDs()
	if err != nil || n != len(text) || len(fds) != 1 {
		reader.CloseFDs()
		return "", -1, errors.New("a layer came without its id or its descriptor")
	}
	return string(text), fds[0], nil
}

// open takes over fd, whatever happens.
func (l *layer) open(fd int) (err error) {
	var stat unix.Stat_t
	if err = unix.Fstat(fd, &stat); err == nil && uint64(stat.Size) != l.size {
		err = fmt.Errorf("it has %d bytes in place of %d", stat.Size, l.size)
	}
	if err == nil {
		l.pages, err = unix.Mmap(fd, 0, int(l.size), unix.PROT_READ, unix.MAP_SHARED)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("map the layer %s: %w", l.id, err), unix.Close(fd))
	}
	l.fd = fd
	return nil
}

func (l *layer) close() error { return errors.Join(unix.Munmap(l.pages), unix.Close(l.fd)) }

// IncRef and DecRef have nothing to count, since processes hold ranges of the memory file.
func (*layer) IncRef(memmap.FileRange, uint32) {}
func (*layer) DecRef(memmap.FileRange)         {}

func (l *layer) FD() int                              { return l.fd }
func (l *layer) DataFD(memmap.FileRange) (int, error) { return l.fd, nil }

func (l *layer) MapInternal(part memmap.FileRange, _ hostarch.AccessType) (safemem.BlockSeq, error) {
	return safemem.BlockSeqOf(safemem.BlockFromUnsafeSlice(l.pages[part.Start:part.End])), nil
}
