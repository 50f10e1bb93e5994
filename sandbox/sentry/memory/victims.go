package memory

import (
	"slices"
	"sync"

	"gvisor.dev/gvisor/pkg/sentry/kernel"
)

const (
	// sampleBytes is how far the memory in use moves between samples of the processes.
	sampleBytes = 16 << 20
	// growthBytes is more than an idle process gains between them.
	growthBytes = 4 << 20
	maxKilled   = 64
)

type process struct {
	id, parent    kernel.ThreadID
	session       kernel.SessionID
	bytes         uint64
	takesRefusals bool
}

// victims chooses whom to kill, and remembers that for the guest.
type victims struct {
	mu           sync.Mutex
	older, newer map[kernel.ThreadID]process
	usedAtNewer  uint64
	killed       []process
}

func (v *victims) sample(used uint64, list func() map[kernel.ThreadID]process) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if max(used, v.usedAtNewer)-min(used, v.usedAtNewer) >= sampleBytes {
		v.older, v.newer, v.usedAtNewer = v.newer, list(), used
	}
}

func (v *victims) hasGrown(p process) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.hasGrownLocked(p)
}

func (v *victims) hasGrownLocked(p process) bool { return p.bytes >= v.older[p.id].bytes+growthBytes }

// next chooses the largest process. One that takes refusals and has not been growing, as
// a kernel that holds the user's variables, goes only after any other of some size.
// Nothing is chosen while the last victim still has its memory.
func (v *victims) next(processes map[kernel.ThreadID]process) (victim process, isNew bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if last := len(v.killed) - 1; last >= 0 && processes[v.killed[last].id].bytes > 0 {
		return process{}, false
	}
	weigh := func(p process) uint64 {
		if p.takesRefusals && !v.hasGrownLocked(p) && p.bytes > sampleBytes {
			return sampleBytes + p.bytes>>20
		}
		return p.bytes
	}
	for _, p := range processes {
		if weigh(p) > weigh(victim) {
			victim = p
		}
	}
	// A fork looks as large as its parent, whose memory it shares, and is what makes both copy it.
	largest := victim
	for _, p := range processes {
		if p.parent == largest.id && p.bytes >= largest.bytes/4*3 && (victim == largest || p.bytes > victim.bytes) {
			victim = p
		}
	}
	if victim.id != 0 {
		v.killed = append(v.killed[max(0, len(v.killed)+1-maxKilled):], victim)
	}
	return victim, victim.id != 0
}

func (v *victims) lastOf(session kernel.SessionID) kernel.ThreadID {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, p := range slices.Backward(v.killed) {
		if p.session == session {
			return p.id
		}
	}
	return 0
}
