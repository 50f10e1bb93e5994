package kernels

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
)

// spareMemory is the share of the machine's memory under which it counts as short.
const spareMemory = 0.10

// isShortOfMemory reports whether sandboxes are over their budget, or the machine
// is running out.
func (m *Manager) isShortOfMemory() bool {
	if budget := m.cfg.LiveMemoryBytes; budget > 0 && m.liveMemory.Load() > budget {
		return true
	}
	meminfo, err := os.ReadFile("/proc/meminfo")
	return err == nil && float64(kilobytes(meminfo, "MemAvailable:")) < spareMemory*float64(kilobytes(meminfo, "MemTotal:"))
}

// memoryCapacity is the most that sandboxes may use.
func (m *Manager) memoryCapacity() int64 {
	meminfo, _ := os.ReadFile("/proc/meminfo") // without it, the capacity is 0
	machine := kilobytes(meminfo, "MemTotal:") << 10
	return min(cmp.Or(m.cfg.LiveMemoryBytes, machine), machine)
}

func kilobytes(meminfo []byte, field string) (count int64) {
	_, rest, _ := bytes.Cut(meminfo, []byte(field))
	_, _ = fmt.Sscan(string(rest[:min(len(rest), 32)]), &count)
	return count
}
