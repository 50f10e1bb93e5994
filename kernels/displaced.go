package kernels

import (
	"slices"

	"github.com/cellblock/cellblock/session"
)

// A checkpoint whose name is taken again is displaced: it stays, unnamed, until
// something else needs its room. So does an undo point, and those go first.

const (
	// firstDiskRoom is freed when a disk is full, which doesn't say how much it lacks.
	firstDiskRoom = 64 << 20
	// diskHeadroom, or a quarter of a smaller disk, is left for the journal and for sessions' files.
	diskHeadroom = 1 << 30
)

func isDisplaced(point session.Checkpoint) bool { return point.FormerName != "" }

// hasRoomFor reports whether a checkpoint of a name would be within the limit.
func hasRoomFor(points []session.Checkpoint, name string) bool {
	return slices.ContainsFunc(points, isNamed(name)) || len(slices.DeleteFunc(slices.Clone(points), isDisplaced)) < maxCheckpoints
}

// withCheckpoint returns a new list that ends in point, which takes its name from
// any other. Past the limit, the oldest displaced ones go.
func withCheckpoint(points []session.Checkpoint, point session.Checkpoint) []session.Checkpoint {
	points = slices.Clone(points)
	if at := slices.IndexFunc(points, isNamed(point.Name)); at >= 0 {
		points[at].Name, points[at].FormerName = "", point.Name
	}
	excess := len(points) + 1 - maxCheckpoints
	return append(slices.DeleteFunc(points, func(old session.Checkpoint) bool {
		if excess <= 0 || !isDisplaced(old) {
			return false
		}
		excess--
		return true
	}), point)
}

// A sparing says what may go to make room.
type sparing bool

const (
	onlyPoints sparing = false
	allSpare   sparing = true // displaced checkpoints too
)

// spareSnapshots picks snapshots that only undo points keep, and then those of displaced
// checkpoints, each oldest first, until removing them frees wanted bytes or there are no more.
func spareSnapshots(records []session.Record, wanted int64, what sparing, partsOf func(session.Record, string) parts) (ids []string, bytes int64) {
	if what == onlyPoints && !slices.ContainsFunc(records, hasSparePoint) { // a full disk asks at each sample
		return nil, 0
	}
	var points, displaced []session.Checkpoint
	needs, users, isKept, isLast := map[string]parts{}, map[string]int{}, map[string]bool{}, map[string]bool{}
	for _, record := range records {
		for _, id := range record.AllSnapshots() {
			if needs[id] == nil {
				needs[id] = partsOf(record, id)
				for name := range needs[id] {
					users[name]++
				}
			}
		}
		for _, p := range record.Undo.Durable() {
			points = append(points, session.Checkpoint{Snapshot: p.Snapshot, Created: p.Created()})
		}
		goes := func(point session.Checkpoint) bool { return what == allSpare && isDisplaced(point) }
		for _, point := range record.Checkpoints {
			if goes(point) {
				displaced, isLast[point.Snapshot] = append(displaced, point), true
			}
		}
		record.Checkpoints = slices.DeleteFunc(slices.Clone(record.Checkpoints), goes)
		for _, id := range record.Snapshots() {
			isKept[id] = true
		}
	}
	points = slices.DeleteFunc(points, func(point session.Checkpoint) bool { return isLast[point.Snapshot] })
	for _, group := range [][]session.Checkpoint{points, displaced} {
		slices.SortStableFunc(group, func(a, b session.Checkpoint) int { return a.Created.Compare(b.Created) })
	}
	for _, point := range append(points, displaced...) {
		if id := point.Snapshot; bytes < wanted && !isKept[id] && len(needs[id]) > 0 {
			ids, isKept[id] = append(ids, id), true
			for name, size := range needs[id] {
				if users[name]--; users[name] == 0 {
					bytes += size
				}
			}
		}
	}
	return ids, bytes
}

func hasSparePoint(record session.Record) bool {
	return slices.ContainsFunc(record.Undo.Snapshots(), func(id string) bool { return !slices.Contains(record.Snapshots(), id) })
}

// makeRoomFor frees bytes of a tenant's storage, or else nothing. What is spare on
// another node counts as freed: it goes when that node next stores something.
// Like the rest of this file's methods, it takes every session's lock in turn.
func (m *Manager) makeRoomFor(tenant string, wanted int64, what sparing) bool {
	ids, bytes := spareSnapshots(m.recordsOf(tenant), wanted, what, m.partsOf)
	if bytes >= wanted {
		m.dropSpare(ids)
	}
	return bytes >= wanted
}

// MakeRoomInQuota frees bytes of this node's snapshot quota, or else nothing. An undo point
// gets only the room of other points.
func (m *Manager) MakeRoomInQuota(wanted int64, isForPoint bool) {
	what := allSpare
	if isForPoint {
		what = onlyPoints
	}
	if ids, bytes := m.spareHere(wanted, what); bytes >= wanted {
		m.dropSpare(ids)
	}
}

// makeRoomOnDisk frees up to wanted bytes, and reports whether it freed any.
func (m *Manager) makeRoomOnDisk(wanted int64) bool {
	ids, _ := m.spareHere(wanted, allSpare)
	return m.dropSpare(ids)
}

func (m *Manager) keepDiskHeadroom() {
	free, total := m.cfg.Snapshots.Disk()
	if lacking := min(diskHeadroom, total/4) - free; lacking > 0 {
		m.makeRoomOnDisk(lacking)
	}
}

func (m *Manager) spareHere(wanted int64, what sparing) (ids []string, bytes int64) {
	records := m.allPublications()
	for _, k := range m.all() {
		records = append(records, k.View().Record)
	}
	return spareSnapshots(records, wanted, what, m.partsOnThisNode)
}

func (m *Manager) partsOnThisNode(_ session.Record, snapshot string) parts {
	return m.partsHere(snapshot)
}

// dropSpare takes what spareSnapshots has picked.
func (m *Manager) dropSpare(snapshots []string) (hasDropped bool) {
	if len(snapshots) == 0 {
		return false
	}
	goes := func(point session.Checkpoint) bool {
		return isDisplaced(point) && slices.Contains(snapshots, point.Snapshot)
	}
	for _, k := range m.all() {
		_ = k.step(func() { // a closed session has none to drop
			if hasDropped = k.dropPointsIn(snapshots) || hasDropped; slices.ContainsFunc(k.record.Checkpoints, goes) {
				k.record.Checkpoints, hasDropped = slices.DeleteFunc(slices.Clone(k.record.Checkpoints), goes), true
				k.commit()
				m.cfg.Log.Info("displaced checkpoints were deleted to make room", "session", k.id)
			}
		})
	}
	if hasDropped {
		m.collector.collect(snapshots...)
	}
	return hasDropped
}
