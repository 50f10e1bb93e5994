package guest

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

const (
	ownDir = "/.cellblock"
	// privateDir has the link's folder, and any host folders on their way to their places.
	privateDir = ownDir + "/host"
)

// standApart puts the guest out of root's reach, and must come before any other process. It gives the
// guest's own folders to an id that no account has. That shuts the guest out too, so that root can't
// lead it there by a symbolic link, and it keeps the link's folder open. A link can lead to that
// descriptor, so the guest dials no path that could be one.
func (g *guest) standApart() error {
	folder, err := unix.Open(privateDir+"/link", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open the link's folder: %w", err)
	}
	g.dialer.path = fmt.Sprintf("/proc/self/fd/%d/%s", folder, link.SocketName)
	private, err := os.ReadDir(privateDir)
	if err = errors.Join(err, g.offerSudo(), os.Symlink(privateDir+"/link", ownDir+"/link"),
		os.Chown(privateDir, abi.GuestID, abi.GuestID), os.Chown(ownDir, abi.GuestID, abi.GuestID)); err != nil {
		return fmt.Errorf("prepare %s: %w", ownDir, err)
	}
	hasHostFolders := uintptr(min(len(private)-1, 1))
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_PRCTL, abi.StandApart, hasHostFolders, 0); errno != 0 {
		return fmt.Errorf("stand apart from root: %w", errno)
	}
	return nil
}
