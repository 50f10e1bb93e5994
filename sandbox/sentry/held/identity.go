package held

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

// An identity tells a host file from another. It has no device, whose number changes between
// boots and machines.
type identity struct {
	kind           uint32 // S_IFREG and the like
	inode, size    uint64
	born, modified int64 // in nanoseconds; born is 0 where the file system doesn't say
	isUnlinked     bool
}

// isInode goes by the birth too, since a new file often gets the number of one just removed.
func (a identity) isInode(b identity) bool {
	return a.inode == b.inode && (a.born == b.born || a.born == 0 || b.born == 0)
}

// compare says how what now has a name differs from what had it, or "" if it doesn't.
// FileLost is for anything that must not be taken for it.
func compare(before, now identity, isCopy bool) abi.Change {
	// Inodes say nothing in a copy. File systems without births, such as FUSE's, may number them anew.
	canTell := !isCopy && before.born != 0 && now.born != 0
	isSame := !isCopy && before.isInode(now)
	switch {
	case before.kind != now.kind:
		return abi.FileLost
	case now.kind == unix.S_IFDIR && canTell && !isSame:
		return abi.FolderReplaced
	case now.kind != unix.S_IFREG:
		return ""
	case before.isUnlinked && !canTell:
		return abi.FileLost
	case isSame && (before.size != now.size || before.modified != now.modified):
		return abi.FileEdited
	case isSame:
		return ""
	case !canTell && before.size == now.size && before.modified/int64(time.Second) == now.modified/int64(time.Second): // as tar keeps it
		return ""
	}
	return abi.FileLost
}
