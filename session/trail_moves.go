package session

import "slices"

// A Move goes from a session's present state to one of its undo points.
type Move struct {
	To UndoPoint
	// Line is the timeline that To lies on.
	Line Timeline
	// Cells are those that it takes back, or brings back. There is at least one.
	Cells []Span
}

// First is the number of the earliest of its cells.
func (m Move) First() uint64 { return m.Cells[0].From }

// Count is the number of its cells.
func (m Move) Count() (count uint64) {
	for _, span := range m.Cells {
		count += span.To - span.From + 1
	}
	return count
}

// Newest gives the numbers of its last cells, in order.
func (m Move) Newest(most int) (numbers []uint64) {
	for _, span := range slices.Backward(m.Cells) {
		for number := span.To; number >= span.From && len(numbers) < most; number-- {
			numbers = append(numbers, number)
		}
	}
	slices.Reverse(numbers)
	return numbers
}

// Back lists the moves that take cells back, the shortest first.
func (t Trail) Back(now Timeline) (moves []Move) {
	t = t.Checked(now)
	for _, p := range slices.Backward(t.Points) {
		if t.isAhead(p) {
			continue
		}
		move := Move{p, t.line(now), t.cells(now, p.Last, now.Last)}
		if len(move.Cells) > 0 && (len(moves) == 0 || move.First() < moves[len(moves)-1].First()) {
			moves = append(moves, move)
		}
	}
	return moves
}

// Forward lists the moves that bring cells back, the shortest first.
func (t Trail) Forward(now Timeline) (moves []Move) {
	t = t.Checked(now)
	for _, p := range t.Points {
		if !t.isAhead(p) {
			continue
		}
		move := Move{p, t.Redo.Timeline, t.cells(t.Redo.Timeline, t.Redo.From, p.Last)}
		if last := len(moves) - 1; last >= 0 && moves[last].Count() == move.Count() {
			moves[last] = move
		} else if len(move.Cells) > 0 {
			moves = append(moves, move)
		}
	}
	return moves
}

// Moved is the trail after a move. The points beyond it are kept for a redo.
func (t Trail) Moved(move Move, now Timeline) Trail {
	t = t.Checked(now)
	t.Redo, t.Recent = &Redo{From: move.To.Last, Timeline: t.line(now)}, nil
	return t.tidied()
}
