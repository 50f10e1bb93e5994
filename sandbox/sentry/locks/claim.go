package locks

import (
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// A claim is tried for a while, because after a rollback the sandbox that is
// being replaced has the locks until this one has answered.
const claimTime, claimPause = 10 * time.Second, 25 * time.Millisecond

var (
	// claims has the files that are waiting for their locks, or have lost them.
	claims    = map[*vfs.FileDescription]*claim{}
	hasClaims atomic.Bool

	errChanged = errors.New("the file has changed")
)

// A claim is to the locks that a file and its companions had at a checkpoint.
// All of them come back, with all of the files as they were, or none does.
type claim struct {
	path    string
	files   []claimedFile
	mirrors []*mirror
	decided chan struct{}
	isLost  bool // set before decided is closed
	// isVoid is set once a lost claim's locks are out of gVisor's tables.
	isVoid bool
}

type claimedFile struct {
	file *vfs.FileDescription // not referenced
	fd   int                  // the host's, until the claim is decided
	path string
	mark string
}

// markOf tells versions of a file apart, and begins with its size. Writes through a mapping may
// leave its time alone, and programs that make them keep their counters at the file's start.
func markOf(fd int) string {
	var stat unix.Stat_t
	start := make([]byte, 4096)
	n, err := unix.Pread(fd, start, 0)
	if errors.Join(err, unix.Fstat(fd, &stat)) != nil {
		return unreadable
	}
	return fmt.Sprint(stat.Size, stat.Nlink > 0, stat.Mtim.Nano(), crc32.ChecksumIEEE(start[:n]))
}

func (c *claim) canGoOn() bool {
	if slices.ContainsFunc(c.files, func(f claimedFile) bool { return f.mark == unreadable }) {
		return false
	}
	return !slices.ContainsFunc(c.files, func(f claimedFile) bool { return f.mark != deleted && f.mark != markOf(f.fd) }) || c.isIdleWAL()
}

// try reports whether the claim is decided. It touches nothing that gVisor saves.
func (c *claim) try(isLast bool) bool {
	mu.Lock()
	defer mu.Unlock()
	err := c.regain()
	if err != nil {
		for _, m := range c.mirrors {
			if len(m.spans) > 0 {
				m.host.unlockAll()
			}
		}
		if !isLast && !errors.Is(err, errChanged) {
			return false
		}
		c.isLost = true
		report("lost", c.path)
	} else {
		c.leaveMirrors()
		maps.DeleteFunc(claims, func(_ *vfs.FileDescription, of *claim) bool { return of == c })
		hasClaims.Store(len(claims) > 0)
	}
	for _, f := range c.files {
		_ = unix.Close(f.fd)
	}
	close(c.decided)
	return true
}

func (c *claim) regain() error {
	if !c.canGoOn() {
		return errChanged
	}
	for _, m := range c.mirrors {
		for i, s := range m.spans {
			if err := m.host.lock(s, i == 0); err != nil {
				return err
			}
		}
	}
	if !c.canGoOn() {
		return errChanged
	}
	return nil
}

func (c *claim) keepTrying() {
	for end := time.Now().Add(claimTime); !c.try(time.Now().After(end)); {
		time.Sleep(claimPause)
	}
}

func (c *claim) leaveMirrors() {
	for _, m := range c.mirrors {
		m.claim = nil
	}
}

// await returns once the claim, which may be nil, is out of the way of new locks.
func (c *claim) await(t *kernel.Task) error {
	if c == nil {
		return nil
	}
	if t.Block(c.decided) != nil {
		return linuxerr.ERESTARTSYS
	}
	if c.isLost {
		c.void()
	}
	return nil
}

// void lets a file be locked again once it is opened again. Only a task may call it, so that no checkpoint is under way.
func (c *claim) void() {
	taking.Lock()
	defer taking.Unlock()
	if c.isVoid {
		return
	}
	for _, m := range c.mirrors {
		empty(m.table)
	}
	mu.Lock()
	defer mu.Unlock()
	c.leaveMirrors()
	c.isVoid = true
}
