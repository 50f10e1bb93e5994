package limits

import (
	"cmp"
	"sync"
	"sync/atomic"
)

const (
	// NewcomerBytes stands for a sandbox until it has been measured.
	NewcomerBytes = 100 << 20
	// spareMemory is the share of the machine's memory under which it counts as short.
	spareMemory = 0.10
	// spareCPU is the same for its cores.
	spareCPU = 0.10
)

// A Seat is a session's share of its tenant's memory quota. Its Room guards it.
type Seat struct {
	Tenant string

	isAdmitted, isClosed bool
}

// A Room is a node's memory, and the sessions that are awake in it. It is safe for concurrent
// use, and may be called under any lock.
type Room struct {
	// BudgetBytes is how much all sandboxes may use, or 0 for all that there is.
	BudgetBytes int64
	// Memory measures the machine.
	Memory func() (available, total int64)
	// UsedBytes is what all sandboxes used at the last sample.
	UsedBytes atomic.Int64
	// BusyMillicores is the CPU that they used then.
	BusyMillicores atomic.Int64

	mu    sync.Mutex
	awake map[*Seat]int64
}

// Reserve counts a session's memory limit as its tenant's, unless that would be over the quota, which
// is 0 if there is none. It gives what the tenant's other sessions hold, those on other nodes included.
func (r *Room) Reserve(s *Seat, bytes, onOtherNodes, quota int64) (held int64, fits bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if held = onOtherNodes; quota > 0 {
		for other, limit := range r.awake {
			if other.Tenant == s.Tenant && other != s {
				held += limit
			}
		}
	}
	if fits = quota == 0 || held+bytes <= quota; fits && !s.isClosed {
		if r.awake == nil {
			r.awake = map[*Seat]int64{}
		}
		r.awake[s] = bytes
	}
	return held, fits
}

// Admit counts a session that is about to get a sandbox, so that a burst of starts sees its own memory.
func (r *Room) Admit(s *Seat) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s.isAdmitted = !s.isClosed
	r.UsedBytes.Add(NewcomerBytes)
}

// Unmeasured is what a session counts for while its sandbox can't be measured.
func (r *Room) Unmeasured(s *Seat) int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.isAdmitted {
		return NewcomerBytes
	}
	return 0
}

// Leave frees the seat of a session that has no sandbox any more. One that leaves for
// good can't be given a seat by a start that is still under way.
func (r *Room) Leave(s *Seat, isForGood bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.awake, s)
	s.isAdmitted, s.isClosed = false, isForGood
}

// IsShort reports whether sandboxes are over their budget, or the machine is running out.
func (r *Room) IsShort() bool {
	if r.BudgetBytes > 0 && r.UsedBytes.Load() > r.BudgetBytes {
		return true
	}
	available, total := r.Memory()
	return float64(available) < spareMemory*float64(total)
}

// IsShortOfCPU reports whether the sandboxes of others, than one that uses own cores, take nearly all.
func (r *Room) IsShortOfCPU(own float64, cores int) bool {
	return float64(r.BusyMillicores.Load())/1000-own > (1-spareCPU)*float64(cores)
}

// Capacity is the most that sandboxes may use.
func (r *Room) Capacity() int64 {
	_, total := r.Memory()
	return min(cmp.Or(r.BudgetBytes, total), total)
}
