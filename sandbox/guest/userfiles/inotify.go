package userfiles

import (
	"bytes"
	"encoding/binary"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// maxNotices is how far a watch may fall behind.
const maxNotices = 16384

// A notice is one event as inotify tells it.
type notice struct {
	folder       int
	mask, cookie uint32
	name         string
}

// An inbox takes inotify's events as fast as they come, since gVisor's own queue has no bound.
// When it is full, one notice of an overflow stands for all that come until that is taken.
type inbox struct {
	fd         int
	file       *os.File
	notices    chan notice
	isDropping atomic.Bool
}

func openInbox() (*inbox, error) {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	b := &inbox{fd: fd, file: os.NewFile(uintptr(fd), "inotify"), notices: make(chan notice, maxNotices+1)}
	go b.fill()
	return b, nil
}

// fill runs until the file is closed.
func (b *inbox) fill() {
	defer close(b.notices)
	for buffer := make([]byte, 64<<10); ; {
		n, err := b.file.Read(buffer)
		if err != nil {
			return
		}
		for rest := buffer[:n]; len(rest) >= unix.SizeofInotifyEvent; {
			word := func(i int) uint32 { return binary.NativeEndian.Uint32(rest[4*i:]) }
			end := unix.SizeofInotifyEvent + int(word(3))
			b.put(notice{int(int32(word(0))), word(1), word(2), string(bytes.TrimRight(rest[unix.SizeofInotifyEvent:end], "\x00"))})
			rest = rest[end:]
		}
	}
}

func (b *inbox) put(n notice) {
	switch {
	case b.isDropping.Load():
	case len(b.notices) < maxNotices && n.mask&unix.IN_Q_OVERFLOW == 0:
		b.notices <- n
	default:
		b.isDropping.Store(true)
		b.notices <- notice{mask: unix.IN_Q_OVERFLOW}
	}
}

// take waits for a notice, and reports false once the inbox is closed and empty.
func (b *inbox) take() (notice, bool) {
	n, isOpen := <-b.notices
	if n.mask&unix.IN_Q_OVERFLOW != 0 {
		b.isDropping.Store(false)
	}
	return n, isOpen
}
