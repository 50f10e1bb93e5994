package sandbox

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/cgroup"
)

// Shortfall is something that this machine or user lacks. With a Fatal one no
// sandbox is started; with another, sandboxes run without some limit.
type Shortfall struct {
	What, Fix string
	Fatal     bool
}

// Check lists what sandboxes would lack here. It asks systemd for a scope where
// a gateway would, and changes nothing that outlasts the process.
func Check(libexec string) []Shortfall {
	return checkMachine(libexec, cgroup.Find(fmt.Sprint("cellblock-check-", os.Getpid())))
}

func checkMachine(libexec string, cgroups *cgroup.Parent) []Shortfall {
	return slices.Concat(checkBinaries(libexec), checkKernel(), checkCgroups(cgroups.Missing, os.Geteuid() == 0))
}

func checkBinaries(libexec string) []Shortfall {
	var missing []string
	for _, binary := range append(slices.Clone(gvisorBinaries), guestBinary) {
		if info, err := os.Stat(filepath.Join(libexec, binary)); err != nil || !info.Mode().IsRegular() {
			missing = append(missing, binary)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return []Shortfall{{
		What:  fmt.Sprintf("%s lacks %s", libexec, strings.Join(missing, ", ")),
		Fix:   "Run `make build`, or set CELLBLOCK_LIBEXEC to the folder that has them.",
		Fatal: true,
	}}
}

func checkKernel() []Shortfall {
	if err := unix.Access(shell, unix.X_OK); err != nil {
		return []Shortfall{{What: fmt.Sprintf("%s can't be run: %v", shell, err), Fix: "Install a POSIX shell, such as dash.", Fatal: true}}
	}
	fd, err := unix.PidfdOpen(os.Getpid(), 0)
	if err != nil {
		return []Shortfall{{What: fmt.Sprintf("pidfd_open failed: %v", err), Fix: "Use Linux 5.7 or later.", Fatal: true}}
	}
	_ = unix.Close(fd)

	// AppArmor lets a user namespace be made but not used, so the probe also
	// unshares its mounts. A profile may allow that whatever the sysctls say.
	probe := exec.Command(shell, "-c", ":")
	probe.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:   unix.CLONE_NEWUSER,
		Unshareflags: unix.CLONE_NEWNS,
		UidMappings:  []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings:  []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	if err := probe.Run(); err != nil {
		return []Shortfall{{
			What:  fmt.Sprintf("gVisor needs user namespaces, and this user can't use one (%v)", err),
			Fix:   userNamespaceFix("/proc/sys"),
			Fatal: true,
		}}
	}
	return nil
}

func userNamespaceFix(sysctlDir string) string {
	for _, sysctl := range []struct{ name, off, on string }{
		{"user.max_user_namespaces", "0", "65536"},
		{"kernel.unprivileged_userns_clone", "0", "1"},
		{"kernel.apparmor_restrict_unprivileged_userns", "1", "0"},
	} {
		value, _ := os.ReadFile(filepath.Join(sysctlDir, strings.ReplaceAll(sysctl.name, ".", "/")))
		if strings.TrimSpace(string(value)) == sysctl.off {
			return fmt.Sprintf("Run `sudo sysctl -w %s=%s`, and put that setting in /etc/sysctl.d to keep it.", sysctl.name, sysctl.on)
		}
	}
	return "Run Cellblock as root; a container needs the privileges that docs/guides/deploy.md lists."
}

func checkCgroups(missing map[string]error, root bool) []Shortfall {
	var shortfalls []Shortfall
	for _, limit := range []struct {
		controller, name string
		fatal            bool
	}{{cgroup.CPU, "CPU", root}, {cgroup.Memory, "memory", root}, {cgroup.Processes, "host process", false}} {
		if why := missing[limit.controller]; why != nil {
			shortfalls = append(shortfalls, Shortfall{
				What: fmt.Sprintf("Sandboxes can't have a %s limit: %v", limit.name, why), Fix: cgroupFix(why, root), Fatal: limit.fatal})
		}
	}
	return shortfalls
}

func cgroupFix(why error, root bool) string {
	switch {
	case root:
		return "Start Cellblock alone in a cgroup that it can write to; in a container, make /sys/fs/cgroup writable."
	case errors.Is(why, cgroup.ErrNoScope):
		return "Log in as this user, or run `sudo loginctl enable-linger $USER`, so that the user's own systemd runs."
	}
	return "Run Cellblock as root, or have this controller delegated to the user; systemd does so on cgroup v2, for CPU since version 252."
}

// CheckDataDir lists what is wrong with the file system that holds, or would
// hold, a data dir. It changes nothing.
func CheckDataDir(dir string) []Shortfall {
	var filesystem unix.Statfs_t
	for existing := dir; errors.Is(unix.Statfs(existing, &filesystem), unix.ENOENT) && existing != filepath.Dir(existing); {
		existing = filepath.Dir(existing)
	}
	var shortfalls []Shortfall
	if filesystem.Flags&unix.ST_NOEXEC != 0 {
		shortfalls = append(shortfalls, Shortfall{
			What:  fmt.Sprintf("The data dir %s is mounted noexec, and gVisor runs from it", dir),
			Fix:   "Choose a --data-dir on a file system that allows programs.",
			Fatal: true,
		})
	}
	if filesystem.Type == unix.TMPFS_MAGIC {
		shortfalls = append(shortfalls, Shortfall{
			What: fmt.Sprintf("The data dir %s is on tmpfs, so a session's files and snapshots count against its memory limit", dir),
			Fix:  "Choose a --data-dir on a disk.",
		})
	}
	return shortfalls
}

// ReportShortfalls prints each with its cure, and reports whether sessions can run.
func ReportShortfalls(out io.Writer, shortfalls []Shortfall) (canRun bool) {
	canRun = true
	for _, shortfall := range shortfalls {
		severity := "Warning"
		if shortfall.Fatal {
			severity, canRun = "Error", false
		}
		_, _ = fmt.Fprintf(out, "%s: %s\n  To fix: %s\n", severity, shortfall.What, shortfall.Fix)
	}
	return canRun
}
