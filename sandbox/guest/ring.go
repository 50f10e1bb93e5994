package guest

import (
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The layout of the shared memory: three uint64 words, then the data.
const (
	writtenAt = 0 // bytes that the kernel has put in, ever
	takenAt   = 8
	asleepAt  = 16 // not 0 if the kernel must ring for any message
	dataAt    = 64
	ringBytes = 512 << 10
)

// How long a message may wait without the bell.
const (
	// requestLook lets a short cell end first, so that all it says is passed on at once.
	requestLook  = 20 * time.Millisecond
	printingLook = 2 * time.Millisecond
)

// A ring is shared memory that carries a tuned kernel's output. Writing to it
// takes no system call, and what is in it outlives a crash. The kernel can write
// anything there, so its count is checked, and bytes are copied out before use.
type ring struct {
	// beforeRead reports whether more is likely to come soon.
	beforeRead func() bool

	memory []byte
	bell   *os.File // a pipe, on which the kernel wakes the reader
	taken  uint64
	ended  bool
	left   int // what may still be read once ended
	rings  [256]byte

	mu     sync.Mutex // also keeps memory mapped for expect
	lookAt time.Time
}

// newRing also returns the kernel's descriptors, the bell and the memory, which
// the caller closes.
func newRing() (*ring, []*os.File, error) {
	fd, err := unix.MemfdCreate("output", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, nil, err
	}
	shared, r := os.NewFile(uintptr(fd), "output"), &ring{left: ringBytes}
	if err = shared.Truncate(dataAt + ringBytes); err == nil {
		// Were it shrunk, reading it would crash the guest.
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW)
	}
	if err == nil {
		r.memory, err = unix.Mmap(fd, 0, dataAt+ringBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		return nil, nil, errors.Join(err, shared.Close())
	}
	var writeEnd *os.File
	if r.bell, writeEnd, err = os.Pipe(); err != nil {
		return nil, nil, errors.Join(err, shared.Close(), unix.Munmap(r.memory))
	}
	return r, []*os.File{writeEnd, shared}, nil
}

func (r *ring) word(at int) *atomic.Uint64 { return (*atomic.Uint64)(unsafe.Pointer(&r.memory[at])) }

// expect promises to look again after a while, so the kernel needn't ring until then.
func (r *ring) expect(while time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.memory == nil {
		return
	}
	// A look that is due is put off only while nothing waits for it.
	isEmpty := r.word(writtenAt).Load() == r.word(takenAt).Load()
	if now := time.Now(); !now.Before(r.lookAt) || isEmpty || now.Add(while).Before(r.lookAt) {
		r.lookAt = now.Add(while)
		_ = r.bell.SetReadDeadline(r.lookAt)
		r.word(asleepAt).Store(0)
	}
}

// requestBell has the kernel ring for its next message, unless a look is still due.
func (r *ring) requestBell() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !time.Now().Before(r.lookAt) {
		_ = r.bell.SetReadDeadline(time.Time{})
		r.word(asleepAt).Store(1)
	}
}

func (r *ring) Read(into []byte) (int, error) {
	if r.beforeRead() {
		r.expect(printingLook)
		if r.word(writtenAt).Load()-r.taken < ringBytes/4 {
			r.wait() // so that prints pile up
		}
	}
	for {
		r.requestBell()
		waiting := r.word(writtenAt).Load() - r.taken
		if waiting > ringBytes || r.ended && (waiting == 0 || r.left <= 0) {
			return 0, io.EOF
		}
		if waiting == 0 {
			r.wait()
			continue
		}
		data := r.memory[dataAt+r.taken%ringBytes:]
		n := copy(into, data[:min(waiting, uint64(len(data)))])
		r.taken += uint64(n)
		r.word(takenAt).Store(r.taken)
		if r.ended {
			r.left -= n
		}
		return n, nil
	}
}

func (r *ring) wait() {
	if _, err := r.bell.Read(r.rings[:]); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		r.ended = true
	}
}

// end makes Read give what is left, and then io.EOF.
func (r *ring) end() { _ = r.bell.Close() }

// close is for the reader, once it has finished.
func (r *ring) close() {
	r.end()
	r.mu.Lock()
	defer r.mu.Unlock()
	_ = unix.Munmap(r.memory)
	r.memory = nil
}
