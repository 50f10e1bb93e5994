package kernels

import (
	"slices"
	"sync"
	"sync/atomic"
)

// ErrMoved ends all use of a session here. It may be found again, on any node.
var ErrMoved = Refuse(ErrBusy, "the session is moving to another node, or is paused until Redis answers")

// ErrPinned is for a session that a drain must wait for.
var ErrPinned = Refuse(ErrConflict, "the session is being created or deleted, or ends with its one request")

// A residence is how a session stands with this gateway, whatever its kernel's phase.
type residence int32

const (
	creating residence = iota // only its creator knows of it
	arriving                  // it is adopted, and the store may not know yet that it is here
	open
	sealed  // it lets in no more requests, and runs cells only for those that are in
	leaving // nothing starts, since it is about to be detached
	closing // it is leaving with a gateway that stops, so no request need go elsewhere
	deleted // its time is up, or it is being deleted
)

var residenceChanges = map[residence][]residence{
	creating: {arriving, open, deleted},
	arriving: {open, leaving, closing, deleted},
	open:     {sealed, leaving, closing, deleted},
	sealed:   {open, leaving, closing, deleted},
	leaving:  {open, closing, deleted},
	closing:  {deleted},
}

// A residency is a session's stay on this gateway. It needs no lock, but a change that
// lets something start is made in a step, so that it does.
type residency struct {
	now      atomic.Int32 // a residence
	requests atomic.Int32 // between enter and their end
	// hasArrived says that the stay began with an adoption.
	hasArrived atomic.Bool
}

func (r *residency) is(oneOf ...residence) bool {
	return slices.Contains(oneOf, residence(r.now.Load()))
}

// become reports whether the change is allowed. One that is not has lost a race, as a
// move does to a delete.
func (r *residency) become(next residence) bool {
	for {
		now := r.now.Load()
		if !slices.Contains(residenceChanges[residence(now)], next) {
			return false
		}
		if r.now.CompareAndSwap(now, int32(next)) {
			if next == arriving {
				r.hasArrived.Store(true)
			}
			return true
		}
	}
}

// finishArrival leaves alone a session that has begun to leave again.
func (r *residency) finishArrival() { r.now.CompareAndSwap(int32(arriving), int32(open)) }

func (r *residency) enter() (leave func(), err error) {
	r.requests.Add(1) // first, so that whoever seals it sees the request, or the request the seal
	leave = sync.OnceFunc(func() { r.requests.Add(-1) })
	if r.is(sealed, leaving) {
		leave()
		return nil, ErrMoved
	}
	return leave, nil
}

func (r *residency) isListed() bool  { return !r.is(creating, deleted) }
func (r *residency) isLeaving() bool { return r.is(leaving, closing) }

// isInTransit says that what waits in the session is for its next stay, or came from its last.
func (r *residency) isInTransit() bool {
	return r.is(arriving, leaving, closing) || (r.is(sealed) && r.requests.Load() == 0)
}

func (r *residency) mayStartCell() bool { return !r.isInTransit() }
func (r *residency) mayWake() bool      { return !r.isInTransit() }

// mayStartJob lets what follows from a cell, such as its rollback, finish before a move.
func (r *residency) mayStartJob() bool { return !r.isLeaving() }

// Enter keeps the session on this node until leave, or for as long as a drain waits.
func (k *Kernel) Enter() (leave func(), err error) { return k.residency.enter() }

// IsAdopted says that executions may have run in the session before it was this Kernel.
func (k *Kernel) IsAdopted() bool { return k.residency.hasArrived.Load() }
