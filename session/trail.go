package session

import (
	"slices"
	"time"
)

const (
	// TrailVersion rises when an older gateway would misread a trail. It then does without.
	TrailVersion = 1
	// maxSkipped bounds the spans in Trail.Skipped, at the price of the oldest points.
	maxSkipped = 48
)

// An UndoPoint is a state between two cells that was saved unasked. Users know it as an undo
// step. It has no timeline of its own, since that is the start of its trail's.
type UndoPoint struct {
	// Snapshot is empty for a clean kernel without files, which can be had again without one.
	Snapshot    string `json:"id,omitempty"`
	CreatedUnix int64  `json:"at"` // in milliseconds
	// Last is the newest execution before it.
	Last uint64 `json:"last,omitempty"`
	// IsStill says that nothing in the sandbox could run without a request.
	IsStill bool `json:"still,omitempty"`
	// IsPending says that the snapshot is not durable yet. It does not outlive its gateway.
	IsPending bool `json:"pending,omitempty"`
	// Reseeds says that the session was given its own random state after the snapshot.
	Reseeds bool `json:"reseeds,omitempty"`
}

// PointOf makes an undo point of a checkpoint.
func PointOf(c Checkpoint) UndoPoint {
	return UndoPoint{Snapshot: c.Snapshot, CreatedUnix: c.Created.UnixMilli(), Last: c.Timeline.Last, Reseeds: c.Reseeds}
}

// Created is when the point was taken.
func (p UndoPoint) Created() time.Time { return time.UnixMilli(p.CreatedUnix).UTC() }

// On gives the point as a checkpoint of the timeline that it lies on.
func (p UndoPoint) On(line Timeline, run int) Checkpoint {
	return Checkpoint{ID: p.Snapshot, Snapshot: p.Snapshot, Created: p.Created(), Timeline: line.Until(p.Last), Run: run, Reseeds: p.Reseeds}
}

// A Trail is a session's undo points, all of its present run. Its methods are told the session's
// timeline as now, and give a new trail. A cell, here, is an execution that is neither undone nor skipped.
type Trail struct {
	Version int `json:"version"`
	// Points are in the order of the timeline.
	Points []UndoPoint `json:"points,omitempty"`
	// Skipped are the executions that are no cells to undo, such as %undo itself.
	Skipped []Span `json:"skipped,omitempty"`
	Redo    *Redo  `json:"redo,omitempty"`
	// Recent is the newest point while it is later than the record's Recovery. Unlike that, it stays
	// on its node, and can be given up for room.
	Recent *UndoPoint `json:"recent,omitempty"`
	// Acted is when a caller last changed a file or started a command.
	Acted time.Time `json:"acted,omitzero"`
}

// A Redo is the way forward after an undo.
type Redo struct {
	// From is the Last of the point that the session went to. Later points lie on Timeline alone.
	From     uint64   `json:"from"`
	Timeline Timeline `json:"timeline"`
}

// Durable lists the points that have a snapshot on disk, one perhaps twice.
func (t Trail) Durable() []UndoPoint {
	points := slices.DeleteFunc(slices.Clone(t.Points), func(p UndoPoint) bool { return p.Snapshot == "" || p.IsPending })
	if t.Recent != nil {
		points = append(points, *t.Recent)
	}
	return points
}

// Snapshots names theirs.
func (t Trail) Snapshots() (ids []string) {
	for _, p := range t.Durable() {
		ids = append(ids, p.Snapshot)
	}
	return ids
}

// line is the timeline that all points lie on.
func (t Trail) line(now Timeline) Timeline {
	if t.Redo != nil {
		return t.Redo.Timeline
	}
	return now
}

func (t Trail) isAhead(p UndoPoint) bool { return t.Redo != nil && p.Last > t.Redo.From }

// cells lists those of a timeline from after one number up to another.
func (t Trail) cells(line Timeline, after, upTo uint64) []Span {
	if after >= upTo {
		return nil
	}
	return subtract(subtract([]Span{{after + 1, upTo}}, line.Undone), t.Skipped)
}

// HasCellsAfter reports whether any cell that stands came after a number.
func (t Trail) HasCellsAfter(now Timeline, number uint64) bool {
	return len(t.cells(now, number, now.Last)) > 0
}

// IsSkipped reports whether an execution is no cell to undo.
func (t Trail) IsSkipped(number uint64) bool { return contains(t.Skipped, number) }

func (t Trail) isPresent(p UndoPoint, now Timeline) bool {
	return !t.isAhead(p) && !t.HasCellsAfter(now, p.Last)
}

// Present finds the newest point that no cell has run after.
func (t Trail) Present(now Timeline) (UndoPoint, bool) {
	for _, p := range slices.Backward(t.Points) {
		if !t.isAhead(p) {
			return p, t.isPresent(p, now)
		}
	}
	return UndoPoint{}, false
}

// With adds a point that no cell has run after. Unless it is pending, it replaces any other such.
func (t Trail) With(p UndoPoint, now Timeline) Trail {
	if t = t.Checked(now); t.Redo != nil {
		p.Last = t.Redo.From // so that it lies on both timelines
	}
	at := slices.IndexFunc(t.Points, t.isAhead)
	if at < 0 {
		at = len(t.Points)
	}
	t.Version, t.Points = TrailVersion, slices.Insert(slices.Clone(t.Points), at, p)
	if p.IsPending {
		return t
	}
	return t.replacingWith(at, now)
}

// Settled takes a pending point as durable. One that was dropped meanwhile stays so.
func (t Trail) Settled(snapshot string, isStill bool, now Timeline) Trail {
	at := slices.IndexFunc(t.Points, func(p UndoPoint) bool { return p.Snapshot == snapshot && p.IsPending })
	if at < 0 {
		return t
	}
	t.Points = slices.Clone(t.Points)
	t.Points[at].IsPending, t.Points[at].IsStill = false, isStill
	return t.replacingWith(at, now)
}

// replacingWith drops the points before one that have no cell between them and it.
func (t Trail) replacingWith(at int, now Timeline) Trail {
	from := at
	for from > 0 && len(t.cells(t.line(now), t.Points[from-1].Last, t.Points[at].Last)) == 0 {
		from--
	}
	t.Points = slices.Concat(t.Points[:from], t.Points[at:])
	return t.tidied()
}

// Without drops the points that match, Recent too.
func (t Trail) Without(matches func(UndoPoint) bool) Trail {
	if t.Recent != nil && matches(*t.Recent) {
		t.Recent = nil
	}
	return t.withoutPoints(matches)
}

func (t Trail) withoutPoints(matches func(UndoPoint) bool) Trail {
	if !slices.ContainsFunc(t.Points, matches) {
		return t
	}
	t.Points = slices.DeleteFunc(slices.Clone(t.Points), matches)
	return t.tidied()
}

// tidied forgets what no point needs.
func (t Trail) tidied() Trail {
	if len(t.Points) == 0 {
		t.Points, t.Skipped, t.Redo = nil, nil, nil
		return t
	}
	if !t.isAhead(t.Points[len(t.Points)-1]) {
		t.Redo = nil
	}
	oldest := t.Points[0].Last
	if t.Redo != nil {
		oldest = min(oldest, t.Redo.From)
	}
	t.Skipped = t.Skipped[firstReaching(t.Skipped, oldest+1):]
	return t
}

// Changed is for a change that no cell has made. The next cell then begins from no point that there is.
func (t Trail) Changed(now Timeline) Trail {
	return t.withoutPoints(func(p UndoPoint) bool { return t.isPresent(p, now) })
}

// Erasing drops the points that may hold what an execution did.
func (t Trail) Erasing(number uint64, now Timeline) Trail {
	// A point may be filed before a skipped execution that it holds.
	isSkipped, isUndone := t.IsSkipped(number), t.line(now).IsUndone(number)
	return t.Without(func(p UndoPoint) bool {
		return p.Snapshot != "" && (isSkipped || (p.Last >= number && !isUndone))
	})
}

// Skipping notes an execution that is no cell to undo.
func (t Trail) Skipping(number uint64) Trail {
	if len(t.Points) == 0 || t.IsSkipped(number) {
		return t
	}
	if t.Skipped = including(t.Skipped, number); len(t.Skipped) <= maxSkipped {
		return t
	}
	forgotten := t.Skipped[0].To
	if t.Redo != nil && t.Redo.From < forgotten {
		t = t.withoutPoints(t.isAhead)
	}
	return t.withoutPoints(func(p UndoPoint) bool { return p.Last < forgotten }).tidied()
}

// Checked ends the redo if a cell stands that ran after the undo.
func (t Trail) Checked(now Timeline) Trail {
	if t.Redo != nil && t.HasCellsAfter(now, t.Redo.From) {
		return t.WithoutRedo()
	}
	return t
}

// WithoutRedo gives up the way forward.
func (t Trail) WithoutRedo() Trail { return t.withoutPoints(t.isAhead) }

// Trimmed keeps the newest points from which cells have run, up to most of them.
func (t Trail) Trimmed(now Timeline, most int) Trail {
	if len(t.Points) <= most {
		return t
	}
	behind := 0
	for behind < len(t.Points) && !t.isAhead(t.Points[behind]) && !t.isPresent(t.Points[behind], now) {
		behind++
	}
	t.Points = t.Points[max(0, behind-most):]
	return t.tidied()
}

// RolledBack is the trail after a rollback from now to a checkpoint of the same run. It keeps
// the points that led to the checkpoint too, and adds one for that.
func (t Trail) RolledBack(now Timeline, to Checkpoint) Trail {
	point, common := PointOf(to), now.commonPast(to.Timeline)
	if at := slices.IndexFunc(t.Points, func(p UndoPoint) bool { return p.Snapshot == to.Snapshot }); at >= 0 {
		point.IsStill, point.Reseeds = t.Points[at].IsStill, t.Points[at].Reseeds
	}
	t.Recent = nil
	t = t.WithoutRedo()
	t = t.withoutPoints(func(p UndoPoint) bool { return len(t.cells(now, p.Last, common)) == 0 })
	return t.With(point, now.RolledBackTo(to.Timeline))
}
