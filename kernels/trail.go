package kernels

import (
	"slices"
	"time"

	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/session"
)

// This file keeps the record's trail of undo points true to what happens in the session.

// setTrail is the one way in which points come and go.
func (k *Kernel) setTrail(trail session.Trail) {
	most := k.mostPoints()
	if most == 0 {
		trail = session.Trail{}
	}
	trail = trail.Trimmed(k.record.Timeline, most)
	before := k.record.Undo
	if k.record.Undo = trail; len(before.Points) > len(trail.Points) || (before.Recent != nil && trail.Recent == nil) {
		k.commit()
		k.m.collector.soon()
	}
}

// hasCurrentPoint says that the present state has a point, as far as anything is known to have run since.
func (k *Kernel) hasCurrentPoint() bool {
	point, found := k.record.Undo.Present(k.record.Timeline)
	return found && (point.IsStill || (!k.meter.HasStirred && k.meter.Holds == 0))
}

// dropStalePoint is for a cell that begins with no new point, though a command or a thread has worked
// since the last. Going there would take that work back too.
func (k *Kernel) dropStalePoint(c *cells.Cell) {
	point, found := k.record.Undo.Present(k.record.Timeline)
	isExempt := c.IsSilent || c.IsAtomic || looksLikeUndo(c) || point.Snapshot == ""
	if found && !isExempt && !k.hasCurrentPoint() && !k.undoing.pace.HasJustCaptured(time.Now()) {
		k.setTrail(k.record.Undo.Changed(k.record.Timeline))
	}
}

// unchangedSnapshot names the point of recovery, if that is certainly the present state.
func (k *Kernel) unchangedSnapshot() (id string, isUnchanged bool) {
	point, found := k.record.Undo.Present(k.record.Timeline)
	if !found || !point.IsStill || k.meter.IsUnsaved || k.meter.Holds > 0 || k.sandbox.death != nil {
		return "", false
	}
	k.recoverToRecent()
	return point.Snapshot, k.record.Recovery != nil && k.record.Recovery.Snapshot == point.Snapshot
}

// recoverToRecent makes the newest point that of recovery. From then on it is kept, and shared, as any checkpoint.
func (k *Kernel) recoverToRecent() {
	if recent := k.record.Undo.Recent; recent != nil {
		k.setRecovery(recent.On(k.record.Timeline, k.record.Run))
		k.commit()
		k.m.collector.soon()
	}
}

// recoverToEarlier gives up a point of recovery that keeps dying for the undo point before it, if there is one.
func (k *Kernel) recoverToEarlier() bool {
	for _, move := range k.record.Undo.Back(k.record.Timeline) {
		if point := k.record.Recovery; point != nil && move.To.Snapshot != "" && move.First() <= point.Timeline.Last {
			k.record.Recovery = new(move.To.On(move.Line, k.record.Run))
			return true
		}
	}
	return false
}

// giveUpRecovery is for a session whose next kernel is a clean one. No undo goes back across that.
func (k *Kernel) giveUpRecovery() { k.record.Recovery, k.record.Undo = nil, session.Trail{} }

func (k *Kernel) addPendingPoint(c session.Checkpoint) {
	point := session.PointOf(c)
	point.IsPending = true
	k.addPoint(point)
}

// addPoint is for a state that the next cell would begin from.
func (k *Kernel) addPoint(point session.UndoPoint) {
	k.setTrail(k.record.Undo.With(point, k.record.Timeline))
	k.undoing.isChanged = false
	k.undoing.pace.Met()
}

func (k *Kernel) settlePoint(snapshot string, isStill bool, err error) {
	if err != nil {
		k.setTrail(k.record.Undo.Without(func(p session.UndoPoint) bool { return p.Snapshot == snapshot }))
		return
	}
	if k.setTrail(k.record.Undo.Settled(snapshot, isStill, k.record.Timeline)); k.mostPoints() > 0 {
		k.commit()
		k.spawn(k.keepPointsInBudget)
	}
}

// isBetweenCells says that every execution with a number has done all that it will.
func (k *Kernel) isBetweenCells() bool {
	return !slices.ContainsFunc(k.cells.Active(), func(c *cells.Cell) bool {
		return c.Stage == cells.Sent || (c.Stage == cells.Saving && c.Number != 0)
	}) && k.cells.AwaitingUndo() == nil && !k.cells.MayStillUndo()
}

// beginTrail gives a new kernel the point that its first cell begins from, which costs no snapshot.
func (k *Kernel) beginTrail(got *booted) {
	switch {
	case len(k.record.Undo.Points) > 0 || got.hasOldFiles:
	case got.isFresh:
		k.addPoint(session.UndoPoint{CreatedUnix: time.Now().UnixMilli(), Last: k.record.Timeline.Last, IsStill: k.image.Extension && k.image.Start == ""})
	case got.isCopy:
		point := session.PointOf(*k.record.Recovery)
		point.Reseeds = got.isReseeded
		k.addPoint(point)
	}
}

// followRollback comes before the record's timeline goes back to a checkpoint.
func (k *Kernel) followRollback(to session.Checkpoint) session.Trail {
	trail := k.record.Undo
	// Of another's state, such as a fork's, the session knows no way there.
	if to.Run != k.record.Run || !slices.Contains(k.record.Snapshots(), to.Snapshot) {
		trail = session.Trail{}
	}
	return trail.RolledBack(k.record.Timeline, to)
}

// adoptTrail keeps the points that this node can restore.
func (k *Kernel) adoptTrail() {
	if k.record.Undo.Version > session.TrailVersion || k.record.Sandbox == LostSandbox {
		k.record.Undo = session.Trail{}
	}
	k.meter.HasStirred = k.record.Sandbox != "" // no one has watched it
	k.setTrail(k.record.Undo.Without(func(p session.UndoPoint) bool {
		isFetchedToWake := k.record.Asleep != nil && k.record.Asleep.Snapshot == p.Snapshot
		return p.IsPending || (!isFetchedToWake && k.m.isMissing(p))
	}))
}

func (m *Manager) isMissing(p session.UndoPoint) bool {
	return p.Snapshot != "" && !p.IsPending && m.cfg.Snapshots.Get(p.Snapshot).Err != nil
}

// noteChange is for what a caller changes by another way than a cell.
func (k *Kernel) noteChange() {
	k.setTrail(k.record.Undo.Changed(k.record.Timeline))
	k.meter.IsUnsaved, k.undoing.isChanged = true, true
	k.undoing.pace.Changed(time.Now())
}

// noteAction is noteChange for a file or a command, which an undo tells of.
func (k *Kernel) noteAction() {
	if k.noteChange(); k.mostPoints() > 0 {
		k.record.Undo.Acted = time.Now().UTC()
	}
}

// noteSent takes a silent cell as a change, since front ends send those by themselves.
func (k *Kernel) noteSent(c *cells.Cell) {
	if c.IsSilent {
		k.skip(c)
		k.noteChange()
	} else if c.Subshell == "" {
		k.undoing.cellBegan = time.Now()
	}
}

// skip makes an execution no cell to undo.
func (k *Kernel) skip(c *cells.Cell) {
	trail := k.record.Undo.Skipping(c.Number)
	if k.undoing.isChanged { // it may have passed for a cell then
		trail = trail.Changed(k.record.Timeline)
	}
	k.setTrail(trail)
}

// noteCompleted is for a cell that the kernel has ended.
func (k *Kernel) noteCompleted(c *cells.Cell) {
	switch u := &k.undoing; {
	case c.IsSilent:
	case slices.ContainsFunc(c.FollowUps, isMove):
		k.skip(c)
	case u.cellBegan.IsZero() || c.Subshell != "":
		k.noteCell(0)
	default:
		k.noteCell(time.Since(u.cellBegan))
	}
}

func (k *Kernel) noteCell(ran time.Duration) {
	k.setTrail(k.record.Undo.WithoutRedo())
	k.undoing.pace.CellEnded(ran, time.Now())
}

// noteRecorded is for any cell, as its end enters the history.
func (k *Kernel) noteRecorded(c *cells.Cell) {
	if k.undoing.waited == c {
		k.undoing.waited = nil
	}
	if k.undoing.pace.Used(time.Now()); !c.WasSent() {
		k.skip(c)
	} else if len(k.record.Undo.Points) > 0 { // it may not have completed
		k.setTrail(k.record.Undo.Checked(k.record.Timeline))
	}
}

// dropPointsWith is for an execution that is erased.
func (k *Kernel) dropPointsWith(number uint64) {
	for _, w := range k.undoing.writes {
		w.isErased = true
	}
	k.dropPoints(k.record.Undo.Erasing(number, k.record.Timeline))
}

func (k *Kernel) dropPointsIn(snapshots []string) (hasDropped bool) {
	goes := func(id string) bool { return slices.Contains(snapshots, id) }
	if hasDropped = slices.ContainsFunc(k.record.Undo.Snapshots(), goes); hasDropped {
		k.dropPoints(k.record.Undo.Without(func(p session.UndoPoint) bool { return goes(p.Snapshot) }))
	}
	return hasDropped
}

// dropPoints takes a trail that lacks some. If the newest is among them, the session needs a checkpoint after all.
func (k *Kernel) dropPoints(rest session.Trail) {
	if k.record.Undo.Recent != nil && rest.Recent == nil {
		k.meter.IsUnsaved = true
	}
	k.setTrail(rest)
}
