package limits

import "time"

const (
	// quietTime tells a person, or an agent that thinks, from a program that sends cells back to back.
	quietTime = 250 * time.Millisecond
	// longCell has run long enough for a point of its own.
	longCell = time.Second
	// A capture that takes over briefCapture, as with large private files, stretches both to slowFactor times its length.
	briefCapture = 500 * time.Millisecond
	slowFactor   = 5
	// retakeSpacing parts the points that no cell calls for, so that a slider is not saved at each move.
	retakeSpacing = 5 * time.Second
	// retryPointAfter follows a point that failed or found no room.
	retryPointAfter = 10 * time.Second
)

// A need is why a point is wanted. Each is more urgent than the one before.
type need int

const (
	noNeed need = iota
	afterChange
	afterCell
	afterLongCell
)

// A Pace decides when a session takes an undo point.
type Pace struct {
	need, taking need
	lastUse      time.Time
	captures     [2]time.Duration // how long the last ones took
	captured     time.Time
	nextRetake   time.Time
	nextTry      time.Time
}

// capture is what the next will take. One that was slow may have met a busy moment.
func (p *Pace) capture() time.Duration { return min(p.captures[0], p.captures[1]) }

func (p *Pace) stretched(usual time.Duration) time.Duration {
	if p.capture() > briefCapture {
		return max(usual, slowFactor*p.capture())
	}
	return usual
}

// Used is for anything after which the session must be quiet anew.
func (p *Pace) Used(now time.Time) { p.lastUse = now }

// Changed is for a change that no cell has made.
func (p *Pace) Changed(now time.Time) { p.need, p.lastUse = max(p.need, afterChange), now }

// CellEnded is for a cell that ran for so long.
func (p *Pace) CellEnded(ran time.Duration, now time.Time) {
	if p.need, p.lastUse = afterCell, now; ran >= p.stretched(longCell) {
		p.need = afterLongCell
	}
}

// Met is for a session that has a point of its present state by some other way.
func (p *Pace) Met() { p.need = noNeed }

// Due is when a session without work takes its next point, or zero if it needs none.
func (p *Pace) Due() time.Time {
	due := p.lastUse.Add(p.stretched(quietTime))
	switch p.need {
	case noNeed:
		return time.Time{}
	case afterChange:
		due = latest(due, p.nextRetake)
	case afterLongCell:
		due = p.lastUse
	case afterCell:
	}
	return latest(due, p.nextTry)
}

// MustPrecede says that a queued cell waits for a whole point, since a long one came before it.
func (p *Pace) MustPrecede(now time.Time) bool {
	return p.need == afterLongCell && !now.Before(p.nextTry)
}

// MayPrecede says that a cell can wait for a brief point, since it comes after a pause.
func (p *Pace) MayPrecede(now time.Time) bool {
	return p.capture() <= briefCapture && now.Sub(p.lastUse) >= quietTime && !now.Before(p.nextTry)
}

// Begin is for a point that is being taken. Captured, GaveWay or Failed follows.
func (p *Pace) Begin(now time.Time) {
	if p.need == afterChange {
		p.nextRetake = now.Add(retakeSpacing)
	}
	p.need, p.taking = noNeed, min(p.need, afterCell)
}

// Captured takes the time for which the session stood still at the end of a point.
func (p *Pace) Captured(began, now time.Time) {
	p.captures, p.captured = [2]time.Duration{p.captures[1], now.Sub(began)}, now
}

// HasJustCaptured says that the last point is as near to now as one can be.
func (p *Pace) HasJustCaptured(now time.Time) bool { return now.Sub(p.captured) < quietTime }

// GaveWay is for a point that was given up for other work. It is due again once that is done.
func (p *Pace) GaveWay(now time.Time) { p.need, p.lastUse = max(p.need, p.taking), now }

// Failed leaves the next try to the next cell or change.
func (p *Pace) Failed(now time.Time) { p.nextTry = now.Add(retryPointAfter) }

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
