package guest

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

const confineRole = "confine"

// confine is the first process of a sandbox that needs mounts which gVisor
// can't be told to make. It makes them, gives up the right to, and becomes the
// guest. Its arguments are triples: an action, a source and a destination.
func confine(args []string) error {
	if os.Getpid() != 1 || len(args)%3 != 0 {
		return errors.New("confine runs only as process 1, with triples as arguments")
	}
	runtime.LockOSThread() // credentials are a thread's, and this one's pass through exec
	for _, call := range []uintptr{unix.SYS_SETRESUID, unix.SYS_SETRESGID} {
		if _, _, errno := unix.RawSyscall(call, 0, 0, 0); errno != 0 {
			return fmt.Errorf("become root: %w", errno)
		}
	}
	for step := range slices.Chunk(args, 3) {
		if err := arrange(step[0], step[1], step[2]); err != nil {
			return fmt.Errorf("%s %s: %w", step[0], step[2], err)
		}
	}
	if err := dropCapabilities(unix.CAP_SYS_ADMIN, unix.CAP_SETPCAP); err != nil {
		return fmt.Errorf("drop capabilities: %w", err)
	}
	return syscall.Exec(selfPath, []string{selfPath}, os.Environ())
}

func arrange(action, source, destination string) error {
	if err := os.MkdirAll(destination, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(source, destination, "", unix.MS_BIND, ""); err != nil || action != "noexec" {
		return err
	}
	return unix.Mount("", destination, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_NOEXEC|unix.MS_NOSUID|unix.MS_NODEV, "")
}

// dropCapabilities also leaves none to be inherited.
func dropCapabilities(capabilities ...uintptr) error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	for _, capability := range capabilities {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); err != nil {
			return err
		}
		sets[0].Permitted &^= 1 << capability
	}
	sets[0].Effective, sets[0].Inheritable = sets[0].Permitted, 0
	return unix.Capset(&header, &sets[0])
}
