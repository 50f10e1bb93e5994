// Package procfiles answers for files that gVisor's /proc lacks, and that programs which watch
// the machine, such as psutil, take for granted. They can be opened, and are not listed.
package procfiles

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/tmpfs"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"

	"github.com/cellblock/cellblock/sandbox/sentry"
)

// A sandbox has no swap.
var contents = map[string]string{
	"/proc/vmstat": "pgpgin 0\npgpgout 0\npswpin 0\npswpout 0\n",
	"/proc/swaps":  "Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority\n",
}

const maxNameBytes = 16

// Install must come before the Sentry starts.
func Install() {
	sentry.Wrap(unix.SYS_OPENAT, func(next kernel.SyscallFn) kernel.SyscallFn {
		return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
			result, control, err := next(t, number, args)
			flags := args[2].Uint()
			if err == nil || !linuxerr.Equals(linuxerr.ENOENT, err) || flags&(linux.O_ACCMODE|linux.O_DIRECTORY) != linux.O_RDONLY {
				return result, control, err
			}
			if name, nameErr := t.CopyInString(args[1].Pointer(), maxNameBytes); nameErr == nil && contents[name] != "" {
				result, err = openCopy(t, name, flags)
			}
			return result, control, err
		}
	})
}

// openCopy gives the task no more than memfd_create would.
func openCopy(t *kernel.Task, name string, flags uint32) (uintptr, error) {
	file, err := tmpfs.NewMemfd(t, t.Credentials(), t.Kernel().ShmMount(), false, name[1:])
	if err != nil {
		return 0, err
	}
	defer file.DecRef(t)
	if _, err := file.PWrite(t, usermem.BytesIOSequence([]byte(contents[name])), 0, vfs.WriteOptions{}); err != nil {
		return 0, err
	}
	descriptor, err := t.NewFDFrom(0, file, kernel.FDFlags{CloseOnExec: flags&linux.O_CLOEXEC != 0})
	return uintptr(descriptor), err
}
