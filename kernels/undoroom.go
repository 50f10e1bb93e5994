package kernels

import (
	"errors"
	"runtime"

	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/session"
)

// Undo points have only the CPU and the room that nothing else needs. Like displaced.go's,
// the methods that free room take every session's lock in turn.

var (
	errNoCPUForPoint  = errors.New("the machine was short of CPU")
	errNoDiskForPoint = errors.New("the gateway's disk is nearly full")
	errNoQuotaToSpare = errors.New("the tenant is at its storage quota")
)

func maxPointsAtOnce() int { return max(2, runtime.NumCPU()/2) }

// admitPoint is for a session that keeps so many cores busy itself. Unless it fails, releasePoint must follow.
func (m *Manager) admitPoint(ownCores float64) error {
	if m.room.IsShortOfCPU(ownCores, runtime.NumCPU()) {
		return errNoCPUForPoint
	}
	select {
	case m.pointSlots <- struct{}{}:
		return nil
	default:
		return errNoCPUForPoint
	}
}

func (m *Manager) releasePoint() { <-m.pointSlots }

// findRoomForPoint makes room at the cost of older points alone.
func (m *Manager) findRoomForPoint(tenant string) error {
	if m.keepPointHeadroom(); m.lackingPointHeadroom() > 0 {
		return errNoDiskForPoint
	}
	if most := m.quota(tenant).StorageBytes; most > 0 {
		if used := m.StorageBytes(tenant); used >= most && !m.makeRoomFor(tenant, used-most+1, onlyPoints) {
			return errNoQuotaToSpare
		}
	}
	return nil
}

func (m *Manager) lackingPointHeadroom() int64 {
	free, total := m.cfg.Snapshots.Disk()
	return machine.RoutineHeadroom(total) - free
}

func (m *Manager) keepPointHeadroom() {
	if lacking := m.lackingPointHeadroom(); lacking > 0 {
		ids, _ := m.spareHere(lacking, onlyPoints)
		m.dropSpare(ids)
	}
}

// keepPointsInBudget counts what the session would not keep without undo. It takes the lock itself.
func (k *Kernel) keepPointsInBudget() {
	record := k.View().Record
	most := int64(k.m.cfg.Profiles[record.Profile].UndoBytes)
	if recent := record.Undo.Recent; recent != nil { // an idle session's checkpoint would take as much
		record.Recovery = &session.Checkpoint{Snapshot: recent.Snapshot}
	}
	records := []session.Record{record}
	if _, all := spareSnapshots(records, 1<<62, onlyPoints, k.m.partsOnThisNode); most > 0 && all > most {
		ids, _ := spareSnapshots(records, all-most, onlyPoints, k.m.partsOnThisNode)
		_ = k.step(func() { k.dropPointsIn(ids) })
	}
}
