package accounts

import (
	"maps"
	"path"
	"strings"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/gofer"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/cellblock/cellblock/sandbox/sentry"
	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

// The maps of ids are what keeps root from a host folder's other owners. This file makes what root
// creates there the user's, and keeps it from giving files away.

const none = -1

// placeArguments says which of a call's arguments name its file.
type placeArguments struct {
	folder, path int
	// follows is nil for a call that never follows a last symbolic link.
	follows func(arch.SyscallArguments) bool
}

func always(arch.SyscallArguments) bool { return true }

func unless(argument int, flag int32) func(arch.SyscallArguments) bool {
	return func(args arch.SyscallArguments) bool { return args[argument].Int()&flag == 0 }
}

// installFolders leaves out openat2 and fchmodat2, which a sandbox with host folders lacks.
func installFolders() {
	ownerCalls := map[uintptr]placeArguments{
		unix.SYS_OPENAT:    {folder: 0, path: 1, follows: unless(2, unix.O_NOFOLLOW)},
		unix.SYS_FCHOWNAT:  {folder: 0, path: 1, follows: unless(4, unix.AT_SYMLINK_NOFOLLOW)},
		unix.SYS_FCHOWN:    {folder: 0, path: none},
		unix.SYS_MKDIRAT:   {folder: 0, path: 1},
		unix.SYS_MKNODAT:   {folder: 0, path: 1},
		unix.SYS_SYMLINKAT: {folder: 1, path: 2},
	}
	maps.Copy(ownerCalls, olderOwnerCalls)
	for number, place := range ownerCalls {
		sentry.Wrap(number, asTheUserOnTheHost(place))
	}
	modeCalls := map[uintptr]int{unix.SYS_FCHMOD: 1, unix.SYS_FCHMODAT: 2}
	maps.Copy(modeCalls, olderModeCalls)
	for number, mode := range modeCalls {
		sentry.Wrap(number, withoutSetID(mode))
	}
}

func isTheUser(c *auth.Credentials) bool {
	return c.FilesystemKUID == abi.UserID && c.FilesystemKGID == abi.UserID && c.EffectiveCaps == 0
}

func asTheUserOnTheHost(place placeArguments) func(kernel.SyscallFn) kernel.SyscallFn {
	return func(next kernel.SyscallFn) kernel.SyscallFn {
		return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
			if c := t.Credentials(); !isTheUser(c) && hasHostFolders(c) && place.isOnHost(t, args) {
				defer borrow(t, func(c *auth.Credentials) {
					c.FilesystemKUID, c.FilesystemKGID, c.ExtraKGIDs, c.EffectiveCaps = abi.UserID, abi.UserID, nil, 0
				})()
			}
			return next(t, number, args)
		}
	}
}

// withoutSetID keeps setuid and setgid bits out of host folders, by keeping them out of the sandbox. Packages
// set them as they are installed, and no_new_privs voids them anyway, so only the user is refused.
func withoutSetID(mode int) func(kernel.SyscallFn) kernel.SyscallFn {
	const bits = linux.S_ISUID | linux.S_ISGID
	return func(next kernel.SyscallFn) kernel.SyscallFn {
		return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
			if c := t.Credentials(); args[mode].Value&bits != 0 && hasHostFolders(c) {
				if isTheUser(c) {
					return 0, nil, linuxerr.EPERM
				}
				args[mode].Value &^= bits
			}
			return next(t, number, args)
		}
	}
}

// isOnHost is false for arguments that the call itself will refuse.
func (p placeArguments) isOnHost(t *kernel.Task, args arch.SyscallArguments) bool {
	name := ""
	if p.path != none {
		var err error
		if name, err = t.CopyInString(args[p.path].Pointer(), linux.PATH_MAX); err != nil {
			return false
		}
	}
	if p.folder == none || args[p.folder].Int() == linux.AT_FDCWD || path.IsAbs(name) {
		start := t.FSContext().WorkingDirectory()
		defer start.DecRef(t)
		return leadsToHost(t, start, name, p.follows != nil && p.follows(args), linux.MaxSymlinkTraversals)
	}
	file := t.GetFile(args[p.folder].Int())
	if file == nil {
		return false
	}
	defer file.DecRef(t)
	return leadsToHost(t, file.VirtualDentry(), name, p.follows != nil && p.follows(args), linux.MaxSymlinkTraversals)
}

// leadsToHost reports whether a file is in a host folder, or would be made in one.
func leadsToHost(t *kernel.Task, start vfs.VirtualDentry, name string, follows bool, linksLeft int) bool {
	if name == "" {
		return isHosts(start)
	}
	files, creds, root := t.Kernel().VFS(), t.Credentials(), t.FSContext().RootDirectory()
	defer root.DecRef(t)
	at := func(name string, follows bool) *vfs.PathOperation {
		if path.IsAbs(name) {
			return &vfs.PathOperation{Root: root, Start: root, Path: fspath.Parse(name), FollowFinalSymlink: follows}
		}
		return &vfs.PathOperation{Root: root, Start: start, Path: fspath.Parse(name), FollowFinalSymlink: follows}
	}
	if found, err := files.GetDentryAt(t, creds, at(name, follows), &vfs.GetDentryOptions{}); err == nil {
		defer found.DecRef(t)
		return isHosts(found)
	}
	// Up to the nearest folder that root can find, since the user may find more.
	name = strings.TrimRight(name, "/")
	for above := name; ; {
		above, _ = path.Split(strings.TrimRight(above, "/"))
		folder, err := files.GetDentryAt(t, creds, at(above+".", true), &vfs.GetDentryOptions{})
		if err != nil && strings.Trim(above, "/") != "" {
			continue
		} else if err != nil {
			return !path.IsAbs(name) && isHosts(start)
		}
		defer folder.DecRef(t)
		if target, err := files.ReadlinkAt(t, creds, at(name, false)); err == nil && follows && linksLeft > 0 {
			return leadsToHost(t, folder, target, true, linksLeft-1)
		}
		return isHosts(folder)
	}
}

func isHosts(place vfs.VirtualDentry) bool {
	return place.Mount().Filesystem().FilesystemType().Name() == gofer.Name
}
