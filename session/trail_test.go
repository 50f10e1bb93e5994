package session

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

// A trailModel knows each state as the list of the cells that made it.
type trailModel struct {
	*testing.T
	random *rand.Rand
	trail  Trail
	now    Timeline

	state, ahead []uint64
	skipped      map[uint64]bool
	saved        map[string][]uint64
	checkpoints  []Checkpoint
}

const modelPoints = 5

func (m *trailModel) save() Checkpoint {
	c := Checkpoint{Snapshot: fmt.Sprint("s", len(m.saved)), Timeline: m.now}
	m.saved[c.Snapshot] = slices.Clone(m.state)
	return c
}

func (m *trailModel) skip() {
	m.now.Last++
	m.trail, m.skipped[m.now.Last] = m.trail.Skipping(m.now.Last), true
}

func (m *trailModel) move(moves []Move, direction int) {
	if len(moves) == 0 {
		return
	}
	move, all := moves[m.random.IntN(len(moves))], slices.Concat(m.state, m.ahead)
	from, to := len(m.state), len(m.state)+direction*int(move.Count())
	if !slices.Equal(m.saved[move.To.Snapshot], all[:to]) || !slices.Equal(move.Newest(len(all)), all[min(from, to):max(from, to)]) {
		m.Fatalf("from %v of %v, the move over %v goes to %v", m.state, all, move.Cells, m.saved[move.To.Snapshot])
	}
	m.trail, m.now = m.trail.Moved(move, m.now), m.now.RolledBackTo(move.To.On(move.Line, 0).Timeline)
	m.state, m.ahead = slices.Clone(all[:to]), all[to:]
}

func (m *trailModel) act() {
	switch lot := m.random.IntN(20); {
	case lot < 6:
		m.now.Last++
		m.state, m.ahead = append(m.state, m.now.Last), nil
	case lot < 10:
		point := PointOf(m.save())
		point.IsPending = lot < 8
		if m.trail = m.trail.With(point, m.now); !slices.ContainsFunc(m.trail.Points, func(p UndoPoint) bool { return p.Snapshot == point.Snapshot }) {
			m.Fatalf("%+v lacks its new point", m.trail)
		}
	case lot < 12:
		if at := slices.IndexFunc(m.trail.Points, func(p UndoPoint) bool { return p.IsPending }); at >= 0 {
			m.trail = m.trail.Settled(m.trail.Points[at].Snapshot, false, m.now)
		}
	case lot < 14:
		m.skip()
		m.move(m.trail.Back(m.now), -1)
	case lot < 17:
		m.skip()
		m.move(m.trail.Forward(m.now), 1)
	case lot == 17:
		if m.trail = m.trail.Changed(m.now); m.random.IntN(2) == 0 {
			m.checkpoints = append(m.checkpoints, m.save())
		}
	case lot == 18 && len(m.checkpoints) > 0:
		to := m.checkpoints[m.random.IntN(len(m.checkpoints))]
		m.trail, m.now = m.trail.RolledBack(m.now, to), m.now.RolledBackTo(to.Timeline)
		m.state, m.ahead = slices.Clone(m.saved[to.Snapshot]), nil
	case m.now.Last > 0:
		erased := 1 + m.random.Uint64N(m.now.Last)
		m.trail = m.trail.Checked(m.now).Erasing(erased, m.now)
		if slices.ContainsFunc(m.trail.Points, func(p UndoPoint) bool { return slices.Contains(m.saved[p.Snapshot], erased) }) {
			m.Fatalf("%+v still holds %d", m.trail, erased)
		}
	}
	m.trail = m.trail.Checked(m.now).Trimmed(m.now, modelPoints)
}

func TestEveryMoveOfATrailIsExactAndKeepsTheMarksRight(t *testing.T) {
	moves := 0
	for seed := range uint64(300) {
		m := &trailModel{T: t, random: rand.New(rand.NewPCG(seed, 0)), saved: map[string][]uint64{}, skipped: map[uint64]bool{}}
		for range 300 {
			earlier := m.trail
			stored, _ := json.Marshal(earlier)
			m.act()
			if again, _ := json.Marshal(earlier); string(again) != string(stored) {
				t.Fatalf("seed %d: a trail was changed in place", seed)
			}
			for number := uint64(1); number <= m.now.Last; number++ {
				if !m.skipped[number] && m.now.IsUndone(number) == slices.Contains(m.state, number) {
					t.Fatalf("seed %d: the state is %v, and the timeline %+v", seed, m.state, m.now)
				}
			}
			back := m.trail.Back(m.now)
			if moves += len(back); len(back) > modelPoints || len(m.trail.Skipped) > maxSkipped {
				t.Fatalf("seed %d: %+v is over its bounds", seed, m.trail)
			}
			for _, move := range back {
				if at := slices.Index(m.state, move.First()); at < 0 || !slices.Equal(m.saved[move.To.Snapshot], m.state[:at]) {
					t.Fatalf("seed %d: in %v, before %d is %v", seed, m.state, move.First(), m.saved[move.To.Snapshot])
				}
			}
		}
	}
	if moves == 0 {
		t.Error("no trail offered a move")
	}
}

func TestSkippedExecutionsCostTheOldestPointsAndNoRoom(t *testing.T) {
	now := Timeline{}
	trail := Trail{}.With(UndoPoint{Snapshot: "old"}, now)
	for range maxSkipped + 1 {
		now.Last += 2
		trail = trail.Skipping(now.Last)
	}
	if len(trail.Points)+len(trail.Skipped) > 0 {
		t.Errorf("it keeps %+v", trail)
	}
}

func TestTheTimelineOfARedoIsStoredInPages(t *testing.T) {
	line := Timeline{Last: 100}
	for i := range uint64(3 * pageLength) {
		line.Undone = append(line.Undone, Span{2*i + 1, 2*i + 1})
	}
	record := Record{Undo: Trail{Redo: &Redo{Timeline: line}}}
	stored, _, pages := shorten(record, pagedLists{})
	whole, err := withPages(stored, pages)
	if len(stored.Undo.Redo.Timeline.Undone) > pageLength || err != nil || !slices.Equal(whole.Undo.Redo.Timeline.Undone, record.Undo.Redo.Timeline.Undone) {
		t.Errorf("stored as %+v, and read as %+v: %v", stored.Undo.Redo, whole.Undo.Redo, err)
	}
}
