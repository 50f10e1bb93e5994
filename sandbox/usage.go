package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/cgroup"
)

const clockTick = 10 * time.Millisecond // the unit of times in /proc

// Usage is what a sandbox has used since its start or restore, gVisor's own
// share included, as the host measures it.
type Usage struct {
	CPU time.Duration
	// MemoryBytes leaves out file cache, which the host can reclaim.
	MemoryBytes int64
	// PeakMemoryBytes is the cgroup's peak, file cache included; without one,
	// the highest MemoryBytes seen.
	PeakMemoryBytes int64
	// DiskBytes is what was read from and written to disks; 0 if that isn't known.
	DiskBytes int64
	// FileBytes is what its private files take; 0 if that isn't known.
	FileBytes int64
}

// Usage reads the cgroup, or else estimates from /proc.
func (s *Sandbox) Usage() (Usage, error) {
	u, err := s.measure()
	if err != nil {
		return Usage{}, fmt.Errorf("measure sandbox %s: %w", s.id, err)
	}
	u.FileBytes = s.fileBytes()
	for {
		seen := s.peakMemory.Load()
		u.PeakMemoryBytes = max(u.PeakMemoryBytes, u.MemoryBytes, seen)
		if s.peakMemory.CompareAndSwap(seen, u.PeakMemoryBytes) {
			return u, nil
		}
	}
}

func (s *Sandbox) measure() (u Usage, err error) {
	group := s.record.Cgroup
	if !group.Has(cgroup.CPUTime) || !group.Has(cgroup.Memory) {
		if s.sentry != nil {
			u = processUsage(s.sentry.pid)
		}
		if s.sentry.ended() { // checked afterwards, in case the pid was reused
			return Usage{}, os.ErrProcessDone
		}
	}
	if group.Has(cgroup.CPUTime) {
		u.CPU, err = group.CPUTime()
	}
	if group.Has(cgroup.Memory) && err == nil {
		u.MemoryBytes, u.PeakMemoryBytes, err = group.Memory()
	}
	if group.Has(cgroup.Disk) {
		u.DiskBytes, _ = group.DiskBytes() // a kernel may lack these counters
	}
	return u, err
}

// fileBytes measures the private files' backing file, which has no name but the Sentry's descriptor.
func (s *Sandbox) fileBytes() int64 {
	s.filestore.once.Do(func() {
		if s.sentry == nil {
			return
		}
		descriptors, _ := filepath.Glob(procPath(s.sentry.pid, "fd/*"))
		for _, descriptor := range descriptors {
			if target, _ := os.Readlink(descriptor); strings.Contains(target, "/runsc-filestore-") {
				s.filestore.path = descriptor
			}
		}
	})
	var stat unix.Stat_t
	_ = unix.Stat(s.filestore.path, &stat) // it may have ended
	return stat.Blocks * 512
}

// processUsage adds up the Sentry and its descendants, in which user code runs.
func processUsage(sentry int) Usage {
	var u Usage
	for queue := []int{sentry}; len(queue) > 0; queue = append(queue[1:], children(queue[0])...) {
		if fields := statFields(procPath(queue[0], "stat")); len(fields) >= 15 {
			for _, field := range fields[11:15] { // utime, stime, cutime, cstime
				ticks, _ := strconv.ParseInt(field, 10, 64)
				u.CPU += time.Duration(ticks) * clockTick
			}
		}
	}
	_, rest, _ := strings.Cut(readHead(procPath(sentry, "status"), 8<<10), "\nRssAnon:")
	value, _, _ := strings.Cut(rest, "kB")
	kilobytes, _ := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
	u.MemoryBytes = kilobytes<<10 + memoryFileBytes(sentry)
	return u
}

// memoryFileBytes measures the memfds that hold all of the programs' memory.
// No process's RSS does, since each maps only a part of them.
func memoryFileBytes(sentry int) (total int64) {
	descriptors, _ := filepath.Glob(procPath(sentry, "fd/*"))
	seen := map[uint64]bool{}
	for _, descriptor := range descriptors {
		var stat unix.Stat_t
		target, _ := os.Readlink(descriptor)
		if strings.HasPrefix(target, "/memfd:") && unix.Stat(descriptor, &stat) == nil && !seen[stat.Ino] {
			seen[stat.Ino] = true
			total += stat.Blocks * 512
		}
	}
	return total
}
