package locks

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/lock"
)

// Places in SQLite's WAL index, from https://sqlite.org/walformat.html.
const (
	frameCountAt = 16
	presenceByte = 128 // every connection holds it, and an idle one no other
)

func isWALIndex(path string) bool { return strings.HasSuffix(path, "-shm") }

// isIdleWAL reports whether the claim is only for SQLite connections in WAL mode that are between
// transactions. Those expect others' changes, and find them by comparing the index's header.
func (c *claim) isIdleWAL() bool {
	isPresent := false
	for _, m := range c.mirrors {
		if m.host.isFlock || slices.ContainsFunc(m.spans, func(s span) bool { return s.isWrite }) {
			return false
		}
		if m.host.machine != 0 {
			isPresent = slices.Equal(m.spans, []span{{LockRange: lock.LockRange{Start: presenceByte, End: presenceByte + 1}}})
		}
	}
	return isPresent && !slices.ContainsFunc(c.files, func(f claimedFile) bool {
		var now unix.Stat_t
		if unix.Fstat(f.fd, &now) != nil || now.Nlink == 0 {
			return true
		}
		if f.path != c.path+"-shm" {
			return f.path != c.path && f.path != c.path+"-wal"
		}
		// The index must show the change, and have all that is mapped. The header of an empty log can recur.
		var mapped int64
		var frames [4]byte
		_, err := fmt.Sscan(f.mark, &mapped)
		_, _ = unix.Pread(f.fd, frames[:], frameCountAt) // else there are none
		return err != nil || markOf(f.fd) == f.mark || now.Size < mapped || binary.NativeEndian.Uint32(frames[:]) == 0
	})
}
