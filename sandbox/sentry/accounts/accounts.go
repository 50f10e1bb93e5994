// Package accounts gives a sandbox a root that can't reach its guest, pass a limit, or do more
// to a host folder than the user can.
//
// The guest is in a user namespace beneath gVisor's, and all other processes are in one beneath
// that. Both keep every ordinary id as it is, so an image's owners hold, and both leave out the
// guest's own id and the host's. A capability counts only for the processes and ids of its
// namespace, and raising a limit takes one in gVisor's.
//
// All that a checkpoint must save is in gVisor's own credentials.
package accounts

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/nsfs"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/mm"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/cellblock/cellblock/sandbox/sentry"
	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

const nobodyID = 65534

var rootCapabilities = auth.CapabilitySetOfMany([]linux.Capability{
	linux.CAP_CHOWN, linux.CAP_DAC_OVERRIDE, linux.CAP_DAC_READ_SEARCH, linux.CAP_FOWNER, linux.CAP_FSETID, linux.CAP_KILL,
	linux.CAP_SETGID, linux.CAP_SETUID, linux.CAP_SETPCAP, linux.CAP_NET_BIND_SERVICE, linux.CAP_IPC_OWNER, linux.CAP_SYS_CHROOT,
	linux.CAP_SYS_PTRACE, linux.CAP_SYS_NICE, linux.CAP_AUDIT_WRITE,
})

// Install must come before the Sentry starts.
func Install() {
	sentry.Wrap(unix.SYS_PRCTL, answering)
	sentry.Wrap(unix.SYS_SETUID, leavingTheGuest)
	sentry.Wrap(unix.SYS_SETRESUID, notForTheGuest)
	sentry.Wrap(unix.SYS_SETREUID, notForTheGuest)
	installProcesses()
	installFolders()
}

func answering(next kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		switch option := args[0].Int(); {
		case option == abi.StandApart && sentry.IsGuest(t) && isOutermost(t):
			return 0, nil, standApart(t, args[1].Int() == 1)
		case option == abi.OfferRoot && sentry.IsGuest(t):
			return tickets.offer(), nil, nil
		case option == abi.TakeRoot:
			return 0, nil, takeRoot(t, args[1].Value)
		}
		return next(t, number, args)
	}
}

// isOutermost holds for the guest as it starts, and for all of an image's build, which has no guest.
func isOutermost(t *kernel.Task) bool { return t.UserNamespace() == t.Kernel().RootUserNamespace() }

// namespaces are those that this Sentry has made or found.
var namespaces struct {
	sync.Mutex
	guest, inner *auth.UserNamespace
}

func standApart(t *kernel.Task, hasHostFolders bool) (err error) {
	ids := []auth.IDMapEntry{{Length: abi.HostIDs - 1}}
	if hasHostFolders { // the gofer shows as nobody's the files of any owner that it can't name
		const above = nobodyID + 1
		ids = []auth.IDMapEntry{
			{Length: nobodyID},
			{FirstID: nobodyID, FirstParentID: abi.HostIDs - 1, Length: 1},
			{FirstID: above, FirstParentID: above, Length: abi.HostIDs - 1 - above},
		}
	}
	namespaces.Lock()
	defer namespaces.Unlock()
	if namespaces.guest == nil {
		if namespaces.guest, err = newNamespace(t, ids); err != nil {
			return err
		}
		nameCounters(t.Kernel())
	}
	creds := t.Credentials().Fork()
	creds.UserNamespace = namespaces.guest
	// These decide who may signal it. To files it is still root, and no more than root.
	creds.RealKUID, creds.SavedKUID, creds.RealKGID, creds.SavedKGID = abi.GuestID, abi.GuestID, abi.GuestID, abi.GuestID
	become(t, creds)
	return nil
}

func hasHostFolders(creds *auth.Credentials) bool {
	return creds.UserNamespace.MapToKUID(nobodyID) == abi.HostIDs-1
}

// newNamespace makes a child of the task's, with a reference that is never dropped.
func newNamespace(t *kernel.Task, ids []auth.IDMapEntry) (*auth.UserNamespace, error) {
	maker := t.Credentials().Fork()
	maker.EffectiveKUID, maker.EffectiveKGID, maker.EffectiveCaps = auth.RootKUID, auth.RootKGID, auth.AllCapabilities
	made, err := maker.NewChildUserNamespace()
	if err != nil {
		return nil, err
	}
	made.SetInode(nsfs.NewInode(t, *sentry.Field[*vfs.Mount](t.Kernel(), "nsfsMount"), made))
	ctx := auth.ContextWithCredentials(t, maker)
	if err := errors.Join(made.SetUIDMap(ctx, ids), made.SetGIDMap(ctx, ids)); err != nil {
		return nil, linuxerr.EINVAL
	}
	return made, nil
}

// innerNamespace is called by a child of the guest. After a restore, only the processes that are in it know it.
func innerNamespace(t *kernel.Task) (_ *auth.UserNamespace, err error) {
	namespaces.Lock()
	defer namespaces.Unlock()
	if namespaces.inner != nil {
		return namespaces.inner, nil
	}
	for _, other := range t.Kernel().RootPIDNamespace().Tasks() {
		if found := other.UserNamespace(); found != t.UserNamespace() && !isOutermost(other) {
			namespaces.inner = found
			return found, nil
		}
	}
	namespaces.inner, err = newNamespace(t, []auth.IDMapEntry{{Length: abi.HostIDs - 1}})
	return namespaces.inner, err
}

// leavingTheGuest acts between the guest's fork and its exec, so no program ever runs as the guest.
func leavingTheGuest(next kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		if t.Credentials().RealKUID != abi.GuestID || isOutermost(t) {
			return next(t, number, args)
		}
		id := args[0].Uint()
		if sentry.IsGuest(t) || (id != 0 && id != abi.UserID) {
			return 0, nil, linuxerr.EPERM
		}
		inner, err := innerNamespace(t)
		if err == nil {
			become(t, credentialsOf(id, inner))
		}
		return 0, nil, err
	}
}

// notForTheGuest keeps a thread of the guest from taking an id by which others could signal it.
func notForTheGuest(next kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		if t.Credentials().RealKUID == abi.GuestID && !isOutermost(t) {
			return 0, nil, linuxerr.EPERM
		}
		return next(t, number, args)
	}
}

func credentialsOf(id uint32, in *auth.UserNamespace) *auth.Credentials {
	capabilities := &auth.TaskCapabilities{BoundingCaps: rootCapabilities}
	if id == 0 {
		capabilities.PermittedCaps, capabilities.EffectiveCaps = rootCapabilities, rootCapabilities
	}
	return auth.NewUserCredentials(auth.KUID(id), auth.KGID(id), nil, capabilities, in)
}

// become changes a task's credentials for good. Until its exec, the task shares its memory with
// others, so that is closed to tracers first.
func become(t *kernel.Task, creds *auth.Credentials) {
	t.MemoryManager().SetDumpability(mm.NotDumpable)
	old := t.UserNamespace()
	creds.UserNamespace.IncRef()
	setCredentials(t, creds)
	old.DecRef(t)
}

func setCredentials(t *kernel.Task, creds *auth.Credentials) {
	sentry.Field[auth.AtomicPtrCredentials](t, "creds").Store(creds)
}

// borrow changes a task's credentials within its namespace, for the length of a system call.
func borrow(t *kernel.Task, change func(*auth.Credentials)) (giveBack func()) {
	own := t.Credentials()
	borrowed := own.Fork()
	change(borrowed)
	setCredentials(t, borrowed)
	return func() { setCredentials(t, own) }
}
