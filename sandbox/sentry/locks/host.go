package locks

import (
	"cmp"
	"crypto/rand"
	"errors"
	"hash/fnv"
	"os"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/lock"
)

// A span is a locked range of bytes.
type span struct {
	lock.LockRange
	isWrite bool
}

var wholeFile = lock.LockRange{End: lock.LockEOF}

// without gives the parts of some spans that others don't cover. Both are in order.
func without(spans, others []span) (rest []lock.LockRange) {
	for _, s := range spans {
		for len(others) > 0 && others[0].Start < s.End {
			if others[0].Start > s.Start {
				rest = append(rest, lock.LockRange{Start: s.Start, End: others[0].Start})
			}
			if s.Start = max(s.Start, others[0].End); s.Start >= s.End {
				break
			}
			others = others[1:]
		}
		if s.Start < s.End {
			rest = append(rest, s.LockRange)
		}
	}
	return rest
}

// SQLite's WAL mode shares memory through a mapped file, which works only within one
// machine. So whoever locks that file also holds a byte that stands for its machine,
// far past any that SQLite uses, and gives up if another machine's byte is held.
const firstMachineByte = 1 << 62

var (
	thisMachine     uint64
	errOtherMachine = errors.New("another machine has the file")
)

// findMachine leaves the host's boot id in the environment, since the Sentry executes itself again in an empty root.
func findMachine() {
	const variable = "CELLBLOCK_BOOT_ID"
	read, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without one, the sandbox is a machine by itself
	id := cmp.Or(os.Getenv(variable), string(read), rand.Text())
	_ = os.Setenv(variable, id)
	sum := fnv.New64a()
	sum.Write([]byte(id))
	thisMachine = firstMachineByte + 1 + sum.Sum64()>>3
}

// A hostFile is an open file of the host's that serves only to hold locks of one kind.
type hostFile struct {
	fd      int
	isFlock bool
	machine uint64 // the byte to hold, or 0 if any machine may share the file
}

// lock gives EAGAIN if someone else is in the way. A flock that fails also loses the one that it had.
func (h hostFile) lock(s span, isFirst bool) error {
	if h.machine != 0 && isFirst {
		if err := h.claimMachine(); err != nil {
			return err
		}
	}
	return h.set(s.LockRange, s.kind())
}

func (h hostFile) unlock(r lock.LockRange) { _ = h.set(r, unix.F_UNLCK) } // at worst it is held until the close

func (h hostFile) unlockAll() {
	h.machine = 0
	h.unlock(wholeFile)
}

func (h hostFile) claimMachine() error {
	if _, err := h.fcntl(unix.F_OFD_SETLK, lock.LockRange{Start: h.machine, End: h.machine + 1}, unix.F_RDLCK); err != nil {
		return err
	}
	for _, others := range []lock.LockRange{{Start: firstMachineByte, End: h.machine}, {Start: h.machine + 1, End: lock.LockEOF}} {
		if found, err := h.fcntl(unix.F_OFD_GETLK, others, unix.F_WRLCK); err != nil || found.Type != unix.F_UNLCK {
			return cmp.Or(err, errOtherMachine)
		}
	}
	return nil
}

func (h hostFile) set(r lock.LockRange, kind int16) (err error) {
	if h.isFlock {
		operation := [...]int{unix.F_RDLCK: unix.LOCK_SH, unix.F_WRLCK: unix.LOCK_EX, unix.F_UNLCK: unix.LOCK_UN}[kind]
		return uninterrupted(func() error { return unix.Flock(h.fd, operation|unix.LOCK_NB) })
	}
	if h.machine != 0 {
		r.End = min(r.End, firstMachineByte)
	}
	if r.Start < r.End {
		_, err = h.fcntl(unix.F_OFD_SETLK, r, kind)
	}
	return err
}

func (h hostFile) fcntl(command int, r lock.LockRange, kind int16) (unix.Flock_t, error) {
	l := unix.Flock_t{Type: kind, Start: int64(r.Start)}
	if r.End < lock.LockEOF {
		l.Len = int64(r.Length())
	}
	err := uninterrupted(func() error { return unix.FcntlFlock(uintptr(h.fd), command, &l) })
	if errors.Is(err, unix.EACCES) { // some file systems' word for it
		err = unix.EAGAIN
	}
	return l, err
}

func uninterrupted(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func (s span) kind() int16 {
	if s.isWrite {
		return unix.F_WRLCK
	}
	return unix.F_RDLCK
}
