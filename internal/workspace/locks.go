package workspace

import (
	"fmt"
	"os"
	"slices"
	"strings"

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
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	if option := localLockOption(string(mounts), stat.Dev); option != "" {
		return fmt.Errorf("%s is mounted with %s, so sessions on two nodes could overwrite each other's data; mount it without that option", dir, option)
	}
	return err
}

func localLockOption(mountinfo string, device uint64) string {
	for line := range strings.Lines(mountinfo) {
		if fields := strings.Fields(line); len(fields) > 2 && fields[2] == fmt.Sprintf("%d:%d", unix.Major(device), unix.Minor(device)) {
			for option := range strings.SplitSeq(fields[len(fields)-1], ",") {
				if slices.Contains(localLockOptions, option) {
					return option
				}
			}
		}
	}
	return ""
}
