package cgroup

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const cpuPeriodMicros = 100_000

// Group is one sandbox's cgroup. It is stored as JSON, because a restarted
// gateway may have another parent. The zero Group limits nothing.
type Group struct {
	Unified bool              `json:"unified,omitempty"`
	Dirs    map[string]string `json:"dirs,omitempty"` // by controller
}

// Create makes the group, with no swap and, until SetCPUs, no CPU limit.
func (g Group) Create(memoryBytes int64, tasks int) error {
	for _, dir := range g.Folders() {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	return g.limit(memoryBytes, tasks)
}

func (g Group) limit(memoryBytes int64, tasks int) error {
	bytes := strconv.FormatInt(memoryBytes, 10)
	var err error
	if g.Unified {
		err = errors.Join(
			g.set(Memory, "memory.max", bytes),
			g.setIfPresent(Memory, "memory.swap.max", "0"),
			g.setIfPresent(Memory, "memory.oom.group", "1"))
	} else {
		err = errors.Join(
			g.set(Memory, "memory.limit_in_bytes", bytes),
			g.setIfPresent(Memory, "memory.memsw.limit_in_bytes", bytes),
			g.setIfPresent(Memory, "memory.swappiness", "0"))
	}
	return errors.Join(err, g.set(Processes, "pids.max", strconv.Itoa(tasks)))
}

// SetCPUs limits the group to that many cores' worth of time; 0 lifts the limit.
func (g Group) SetCPUs(cpus float64) error {
	quota := strconv.Itoa(int(cpus * cpuPeriodMicros))
	if g.Unified {
		if cpus == 0 {
			quota = "max"
		}
		return g.set(CPU, "cpu.max", quota+" "+strconv.Itoa(cpuPeriodMicros))
	}
	if cpus == 0 {
		quota = "-1"
	}
	err := g.set(CPU, "cpu.cfs_quota_us", quota) // a new group has the period above
	if errors.Is(err, unix.EINVAL) && cpus >= 0.01 {
		// v1 refuses a quota above an ancestor's, which then binds anyway.
		return g.set(CPU, "cpu.cfs_quota_us", "-1")
	}
	return err
}

// Folders lists the group's folders: one on v2, one a hierarchy on v1.
func (g Group) Folders() []string {
	return slices.Compact(slices.Sorted(maps.Values(g.Dirs)))
}

// Has reports whether the group has a controller.
func (g Group) Has(controller string) bool { return g.Dirs[controller] != "" }

// CPUTime is the time that the group's processes have used.
func (g Group) CPUTime() (time.Duration, error) {
	if g.Unified {
		micros, err := g.sum(CPUTime, "cpu.stat", "usage_usec")
		return time.Duration(micros) * time.Microsecond, err
	}
	nanos, err := g.number(CPUTime, "cpuacct.usage")
	return time.Duration(nanos), err
}

// Memory gives the bytes in use that the kernel can't reclaim, and the most
// ever charged, file cache included. Peak is 0 on v2 before Linux 5.19.
func (g Group) Memory() (used, peak int64, err error) {
	anonymous, peakFile := "rss", "memory.max_usage_in_bytes"
	if g.Unified {
		anonymous, peakFile = "anon", "memory.peak"
	}
	if used, err = g.sum(Memory, "memory.stat", anonymous, "shmem"); err != nil {
		return 0, 0, err
	}
	if peak, err = g.number(Memory, peakFile); errors.Is(err, os.ErrNotExist) {
		err = nil
	}
	return used, peak, err
}

// OutOfMemory reports whether the kernel killed a member for lack of memory.
func (g Group) OutOfMemory() bool {
	file := "memory.oom_control"
	if g.Unified {
		file = "memory.events"
	}
	kills, err := g.sum(Memory, file, "oom_kill")
	return err == nil && kills > 0
}

// Remove kills the group's members and removes it. It can be repeated.
func (g Group) Remove(deadline time.Time) error {
	var failures []error
	for _, dir := range g.Folders() {
		failures = append(failures, removeFolder(dir, deadline))
	}
	return errors.Join(failures...)
}

func removeFolder(dir string, deadline time.Time) error {
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := unix.Rmdir(dir)
		if err == nil || errors.Is(err, unix.ENOENT) {
			return nil
		}
		if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return fmt.Errorf("remove cgroup %s: %w", dir, err)
		}
		killMembers(dir)
		time.Sleep(pause)
	}
}

// killMembers pins each process before it checks the membership again, so a
// reused pid is never signalled. Failures show as a group that stays busy.
func killMembers(dir string) {
	members, _ := readPIDs(dir)
	pinned := map[int]int{}
	for _, pid := range members {
		if fd, err := unix.PidfdOpen(pid, 0); err == nil {
			pinned[pid] = fd
		}
	}
	members, _ = readPIDs(dir)
	for pid, fd := range pinned {
		if slices.Contains(members, pid) {
			_ = unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0)
		}
		_ = unix.Close(fd)
	}
}

func (g Group) set(controller, file, value string) error {
	if !g.Has(controller) {
		return nil
	}
	return write(g.Dirs[controller], file, value)
}

// setIfPresent is for files that depend on how the kernel was built.
func (g Group) setIfPresent(controller, file, value string) error {
	if err := g.set(controller, file, value); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

func (g Group) read(controller, file string) (string, error) {
	if !g.Has(controller) {
		return "", fmt.Errorf("the group has no %s controller", controller)
	}
	text, err := os.ReadFile(filepath.Join(g.Dirs[controller], file))
	return string(text), err
}

func (g Group) number(controller, file string) (int64, error) {
	text, err := g.read(controller, file)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(strings.TrimSpace(text), 10, 64)
}

// sum adds the named values of a file of "key value" lines.
func (g Group) sum(controller, file string, keys ...string) (total int64, err error) {
	text, err := g.read(controller, file)
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(text) {
		if key, value, _ := strings.Cut(strings.TrimSpace(line), " "); slices.Contains(keys, key) {
			n, err := strconv.ParseInt(value, 10, 64)
			if err != nil {
				return 0, fmt.Errorf("%s in %s: %w", key, file, err)
			}
			total += n
		}
	}
	return total, nil
}

func write(dir, file, value string) error {
	f, err := os.OpenFile(filepath.Join(dir, file), os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

// readPIDs leaves out members in other PID namespaces, which are listed as 0.
func readPIDs(dir string) ([]int, error) {
	text, err := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
	var pids []int
	for field := range strings.FieldsSeq(string(text)) {
		if pid, _ := strconv.Atoi(field); pid > 0 {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return slices.Compact(pids), err
}
