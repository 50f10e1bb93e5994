package kernels

import (
	"cmp"
)

// spareMemory is the share of the machine's memory under which it counts as short.
const spareMemory = 0.10

// IsShortOfMemory reports whether sandboxes are over their budget, or the machine
// is running out.
func (m *Manager) IsShortOfMemory() bool {
	if budget := m.cfg.LiveMemoryBytes; budget > 0 && m.liveMemory.Load() > budget {
		return true
	}
	available, total := m.cfg.Memory()
	return float64(available) < spareMemory*float64(total)
}

// memoryCapacity is the most that sandboxes may use.
func (m *Manager) memoryCapacity() int64 {
	_, total := m.cfg.Memory()
	return min(cmp.Or(m.cfg.LiveMemoryBytes, total), total)
}
