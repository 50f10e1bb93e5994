package debian

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Missing is a program or file that a build needs, and the Debian or Ubuntu package that has it.
type Missing struct{ Tool, Package string }

// MissingTools lists what this user must install before a build.
func MissingTools() []Missing {
	programs := []Missing{{"mmdebstrap", "mmdebstrap"}, {"mkfs.erofs", "erofs-utils"}}
	if os.Geteuid() != 0 {
		programs = append(programs, Missing{"newuidmap", "uidmap"})
	}
	var missing []Missing
	for _, program := range programs {
		if _, err := findTool(program.Tool); err != nil {
			missing = append(missing, program)
		}
	}
	if findKeyring() == "" {
		missing = append(missing, Missing{"Debian's archive keys", "debian-archive-keyring"})
	}
	return missing
}

// CheckHost says why this user can't build here, and how to put it right.
func CheckHost() error {
	if missing := MissingTools(); len(missing) > 0 {
		var tools, packages []string
		for _, m := range missing {
			tools, packages = append(tools, m.Tool), append(packages, m.Package)
		}
		return fmt.Errorf("this machine lacks %s; as root, run: apt-get install %s",
			strings.Join(tools, ", "), strings.Join(packages, " "))
	}
	if os.Geteuid() == 0 {
		return nil
	}
	caller, err := user.Current()
	if err != nil {
		return fmt.Errorf("a build without root needs an account with subordinate ids: %w", err)
	}
	return errors.Join(
		checkSubordinateIDs("/etc/subuid", "--add-subuids", caller.Username),
		checkSubordinateIDs("/etc/subgid", "--add-subgids", caller.Username))
}

const (
	idsNeeded          = 65536 // Debian's packages use ids up to nobody's
	firstSubordinateID = 100000
)

// checkSubordinateIDs looks at the user's first range in file, which is the one mmdebstrap maps.
func checkSubordinateIDs(file, usermodFlag, name string) error {
	table, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	free := uint64(firstSubordinateID)
	for line := range strings.Lines(string(table)) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) != 3 {
			continue
		}
		first, firstErr := strconv.ParseUint(fields[1], 10, 32)
		count, countErr := strconv.ParseUint(fields[2], 10, 32)
		switch {
		case firstErr != nil || countErr != nil:
		case fields[0] != name:
			free = max(free, first+count)
		case count < idsNeeded:
			return fmt.Errorf("a build without root needs %d ids, and the first range of %s in %s has %d; as root, widen it",
				idsNeeded, name, file, count)
		default:
			return nil
		}
	}
	return fmt.Errorf("a build without root needs a range for %s in %s; as root, run: usermod %s %d-%d %s",
		name, file, usermodFlag, free, free+idsNeeded-1, name)
}

func findTool(name string) (string, error) {
	for _, dir := range filepath.SplitList(toolPath) {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not in %s", name, toolPath)
}

func findKeyring() string {
	for _, extension := range []string{".gpg", ".pgp"} {
		path := "/usr/share/keyrings/debian-archive-keyring" + extension
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return ""
}

// canMount is false for other users, and for root in an unprivileged container.
func canMount() bool {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	return unix.Capget(&header, &sets[0]) == nil && sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
}

func ownedByCaller(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && int(stat.Uid) == os.Geteuid()
}
