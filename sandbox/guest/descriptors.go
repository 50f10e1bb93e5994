package guest

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"
)

// markType is the iopub message with which a kernel says: what was written to my
// descriptors belongs here, in this cell.
const markType = "cellblock_mark"

const (
	// maxHeldBytes is how much of a stream waits for a mark. Past it the writers wait,
	// and after markPatience the text goes without one.
	maxHeldBytes = 4 << 20
	markPatience = 500 * time.Millisecond
	// After a read below smallReadBytes, writes are left to pile up for smallReadPause.
	smallReadBytes = 8 << 10
	smallReadPause = time.Millisecond
)

// descriptors reads what C code and child processes write to a kernel's standard
// output and error. A reader inside the kernel would need the GIL, which the writer
// may hold. The text is held until the kernel marks its place among its own messages.
type descriptors struct {
	// publish sends text as a cell's output. A nil parent stands for the latest cell.
	publish   func(name string, text, parent []byte)
	lastWords io.Writer
	pipes     []*heldPipe
	readers   sync.WaitGroup

	mu sync.Mutex
	// bell and answer are event counters that the kernel polls. The bell is set from
	// before text leaves a pipe until its mark, and each mark is answered.
	bell, answer *os.File
	isRung       bool
	isOverdue    bool          // the kernel has let markPatience pass
	marked       chan struct{} // closed and replaced at each mark
}

type heldPipe struct {
	name string
	file *os.File
	held []byte
}

// offer serves the first connection, if one comes before the listener is closed.
func (d *descriptors) offer(alive context.Context, listener *net.UnixListener) {
	defer context.AfterFunc(alive, func() { _ = listener.Close() })()
	conn, err := listener.AcceptUnix()
	_ = listener.Close()
	if err != nil {
		return
	}
	defer conn.Close()
	writers, err := d.open(alive)
	var fds []int
	for _, file := range slices.Concat(writers, d.files()) {
		err = errors.Join(err, control(file, func(fd int) error {
			fds = append(fds, fd)
			return nil
		}))
	}
	if err == nil {
		_, _, _ = conn.WriteMsgUnix([]byte{1}, unix.UnixRights(fds...), nil) // without them it reads for itself
	}
	for _, writer := range writers {
		_ = writer.Close()
	}
}

// open starts reading, and returns the kernel's ends of the pipes.
func (d *descriptors) open(alive context.Context) (writers []*os.File, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.marked = make(chan struct{})
	for _, counter := range []**os.File{&d.bell, &d.answer} {
		fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
		if err != nil {
			return nil, err
		}
		*counter = os.NewFile(uintptr(fd), "counter")
	}
	for _, name := range []string{"stdout", "stderr"} {
		var ends [2]int // not os.Pipe's, whose write end would not block
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			return writers, err
		}
		err := unix.SetNonblock(ends[0], true)
		p := &heldPipe{name: name, file: os.NewFile(uintptr(ends[0]), name)}
		d.pipes, writers = append(d.pipes, p), append(writers, os.NewFile(uintptr(ends[1]), name))
		if err != nil {
			return writers, err
		}
		_ = p.file.Chown(userID, userID) // or /dev/stdout could not be opened
		d.readers.Go(func() { d.read(alive, p) })
	}
	return writers, nil
}

// files are in the order in which a kernel must poll them, to miss no text on its way.
func (d *descriptors) files() (files []*os.File) {
	for _, p := range d.pipes {
		files = append(files, p.file)
	}
	return slices.DeleteFunc(append(files, d.bell, d.answer), func(file *os.File) bool { return file == nil })
}

func waitingBytes(fd uintptr) int {
	count, _ := unix.IoctlGetUint32(int(fd), unix.TIOCINQ)
	return int(count)
}

func (d *descriptors) read(alive context.Context, p *heldPipe) {
	raw, err := p.file.SyscallConn()
	for err == nil && raw.Read(func(fd uintptr) bool { return waitingBytes(fd) > 0 }) == nil {
		d.mu.Lock()
		count := d.take(p)
		isFull, isOverdue, marked := len(p.held) >= maxHeldBytes, d.isOverdue, d.marked
		d.mu.Unlock()
		if !isFull {
			if count < smallReadBytes {
				time.Sleep(smallReadPause)
			}
			continue
		}
		if !isOverdue {
			select {
			case <-marked:
			case <-alive.Done():
				return
			case <-time.After(markPatience):
			}
		}
		d.mu.Lock()
		if d.marked == marked {
			d.isOverdue = true
			d.release(p, nil, false)
		}
		d.mu.Unlock()
	}
}

// take moves what is in the pipe now to held, and returns how much that was.
func (d *descriptors) take(p *heldPipe) (count int) {
	_ = control(p.file, func(fd int) error {
		waiting := waitingBytes(uintptr(fd))
		if waiting == 0 {
			return nil
		}
		if !d.isRung {
			d.isRung = true
			raise(d.bell)
		}
		p.held = slices.Grow(p.held, waiting)
		room := p.held[len(p.held):][:waiting]
		count, _ = syscall.Read(fd, room)
		count = max(count, 0)
		p.held = p.held[:len(p.held)+count]
		if p.name == "stderr" {
			_, _ = d.lastWords.Write(room[:count])
		}
		return nil
	})
	return count
}

// A counter is used without Go's poller, which would wait if the kernel had meddled with it.
func raise(counter *os.File) {
	_ = control(counter, func(fd int) error {
		_, err := syscall.Write(fd, binary.NativeEndian.AppendUint64(nil, 1))
		return err
	})
}

func lower(counter *os.File) {
	_ = control(counter, func(fd int) error {
		_, err := syscall.Read(fd, make([]byte, 8))
		return err
	})
}

// release publishes what is held. Unless isLast, the start of a character stays.
func (d *descriptors) release(p *heldPipe, parent []byte, isLast bool) {
	text := p.held
	for len(text) > 0 {
		piece := text[:min(len(text), mergedTextBytes)]
		if !isLast || len(piece) < len(text) {
			piece = wholeCharacters(piece)
		}
		if len(piece) == 0 {
			break
		}
		d.publish(p.name, piece, parent)
		text = text[len(piece):]
	}
	p.held = bytes.Clone(text)
}

// wholeCharacters leaves out a character that is cut off at the end.
func wholeCharacters(text []byte) []byte {
	for at := len(text) - 1; at >= 0 && at > len(text)-utf8.UTFMax; at-- {
		if !utf8.FullRune(text[at:]) {
			return text[:at]
		}
	}
	return text
}

// mark publishes all that has been written so far.
func (d *descriptors) mark(parent []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.answer == nil {
		return
	}
	for _, p := range d.pipes {
		d.take(p)
	}
	lower(d.bell)
	raise(d.answer)
	close(d.marked)
	d.isRung, d.isOverdue, d.marked = false, false, make(chan struct{})
	for _, p := range d.pipes {
		d.release(p, parent, false)
	}
}

// close publishes what a dead kernel left. The offer and all marks must have ended.
func (d *descriptors) close() {
	for _, p := range d.pipes {
		_ = p.file.SetReadDeadline(time.Now())
	}
	d.readers.Wait()
	for _, p := range d.pipes {
		d.take(p)
		d.release(p, nil, true)
	}
	for _, file := range d.files() {
		_ = file.Close()
	}
}
