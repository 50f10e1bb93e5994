package workspace

import (
	"fmt"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// localLockOptions are those of NFS, SMB and Lustre that keep file locks on one machine.
var localLockOptions = []string{"nolock", "local_lock=all", "local_lock=posix", "local_lock=flock", "nobrl", "localflock"}

// checkLocks refuses a shared folder where two nodes would each get the same lock.
func checkLocks(dir string) error {
	var stat unix.Stat_t
	if err := unix.Stat(dir, &stat); err != nil {
		return err
	}
	mounts, err := mountinfo.GetMounts(nil)
	if option := localLockOption(mounts, stat.Dev); option != "" {
		return fmt.Errorf("%s is mounted with %s, so sessions on two nodes could overwrite each other's data; mount it without that option", dir, option)
	}
	return err
}

func localLockOption(mounts []*mountinfo.Info, device uint64) string {
	for _, mount := range mounts {
		if unix.Mkdev(uint32(mount.Major), uint32(mount.Minor)) == device {
			for option := range strings.SplitSeq(mount.VFSOptions, ",") {
				if slices.Contains(localLockOptions, option) {
					return option
				}
			}
		}
	}
	return ""
}
