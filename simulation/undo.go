package simulation

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/kernelstest"
	"github.com/cellblock/cellblock/session"
)

// undo sends a few of %undo and %redo in a row, and then a cell that shows what came of them.
func (h *history) undo(a *actor, s *sessionModel) {
	for i := range 1 + h.random.IntN(3) {
		c := h.newCell(s)
		c.move, c.isAtomic = pick(h, -1, -1, -2, -3), h.chance(0.1)
		magic := "%undo"
		if i > 0 && h.chance(0.6) {
			c.move, magic = -c.move, "%redo"
		}
		c.code = fmt.Sprintf("effect %s;%s %d", c.name, magic, max(c.move, -c.move))
		h.execute(a, c)
		a.sleep(h.between(time.Millisecond, 2*time.Second))
	}
	last := h.newCell(s)
	last.write("")
	h.execute(a, last)
}

// isUndisturbedSince says that nothing but its own cells can have taken back what a session did.
func (h *history) isUndisturbedSince(s *sessionModel, since time.Time) bool {
	return s.rewinding == 0 && later(later(s.rewound, s.lost), later(h.faults.harm, h.faults.brokenLink)).Before(since)
}

// rollBackBefore checks that what is called undoable is so, and exactly.
func (h *history) rollBackBefore(a *actor, s *sessionModel) {
	var before, after kernels.View
	var number uint64
	var isOffered bool
	asked, wasCalm := time.Now(), s.rewinding == 0
	end := s.rewind()
	err := h.operate(a, s, "a rollback to before a cell", func(ctx context.Context, k *kernels.Kernel) error {
		before = k.View()
		offered := k.Undoable()
		// The agenda's loop owns the history's own randomness.
		if number = 1 + uint64(asked.UnixNano())%max(before.Timeline.Last, 1); len(offered) > 0 && asked.UnixNano()%4 > 0 {
			number = offered[asked.UnixNano()/4%int64(len(offered))]
		}
		isOffered, wasCalm = slices.Contains(offered, number), wasCalm && len(k.Cells()) == 0
		defer func() { after = k.View() }()
		return k.RollbackBefore(ctx, number)
	})
	s.rewinding--
	wasCalm = wasCalm && h.isUndisturbedSince(s, asked) && after.Timeline.Last == before.Timeline.Last
	s.rewinding++
	switch end(); {
	case !wasCalm:
	// A further epoch is that of a kernel which had died before, and was replaced meanwhile.
	case isOffered && errors.Is(err, kernels.ErrConflict) && after.Epoch == before.Epoch:
		h.failf("what is undoable can be undone: %s offered %d, and then: %v", s.name, number, err)
	case err == nil && after.Epoch == before.Epoch+1:
		h.reach("a rollback to before a cell")
		for n := uint64(1); n <= before.Timeline.Last; n++ {
			if wanted := n >= number || before.Timeline.IsUndone(n); after.Timeline.IsUndone(n) != wanted && !before.Undo.IsSkipped(n) {
				h.failf("an undo is exact: %s went to before %d, and %d is undone: %t", s.name, number, n, !wanted)
			}
		}
	}
}

// checkMoves replays a history on a stack of cells, by which each cell must find what the %undo and %redo before it left.
func (h *history) checkMoves(s *sessionModel, entries []entry) {
	var done, ahead []string
	var known time.Time // when the cell was sent that the stack is known from
	for i, e := range entries {
		c := e.cell
		switch shown, hasShown := shownVariables(e); {
		case c.session != s:
		case e.Status == session.StatusAborted || (c.isWithdrawn && c.began.IsZero()):
		case c.move != 0 && e.Status == session.StatusOK && !known.IsZero() && h.isUndisturbedSince(s, known):
			if -c.move > len(done) || (c.move > len(ahead) && c.move > 0) {
				h.failf("an undo is exact: %s has moved by %d, with %v behind and %v ahead", c.name, c.move, done, ahead)
				return
			}
			all := slices.Concat(done, ahead)
			done, ahead = all[:len(done)+c.move], all[len(done)+c.move:]
		case c.move != 0 && !c.isAtomic && strings.HasPrefix(errorOf(e.Execution), "CheckpointError"):
			h.reach("a refused undo")
		case hasShown:
			if !known.IsZero() && h.isUndisturbedSince(s, known) && entries[i-1].cell.move != 0 {
				if h.reach("a cell that finds what an undo left"); !slices.Equal(slices.Sorted(maps.Keys(shown)), slices.Sorted(slices.Values(done))) {
					h.failf("an undo is exact: %s finds %v, and should find %v", c.name, shown, done)
				}
			}
			done, ahead, known = nil, nil, time.Time{}
			if e.Status == session.StatusOK && !c.mayRewind() {
				for _, earlier := range entries[:i] {
					if _, stands := shown[earlier.cell.name]; stands && !isRefusal(earlier.Execution) && !slices.Contains(done, earlier.cell.name) {
						done = append(done, earlier.cell.name)
					}
				}
				done, known = append(done, c.name), c.submitted
			}
		default:
			known = time.Time{}
		}
	}
}

func shownVariables(e entry) (map[string]string, bool) {
	at := slices.IndexFunc(e.lines, func(line string) bool { return strings.Contains(line, "|") })
	if at < 0 {
		return nil, false
	}
	shown, _, _ := strings.Cut(e.lines[at], "|")
	variables := marksOf(shown)
	delete(variables, "answer")
	return variables, true
}

// checkMove sees that a %undo or %redo that succeeds says once what it did.
func (h *history) checkMove(e entry) {
	verb, magic := "Took back", "%undo"
	if e.cell.move > 0 {
		verb, magic = "Brought back", "%redo"
	}
	said := kernelstest.Printed(e.Execution, "stdout")
	if count := strings.Count(said, fmt.Sprintf("%s %d cell", verb, max(e.cell.move, -e.cell.move))); (count == 1) != (e.Status == session.StatusOK) && !e.cell.isCancelled {
		h.failf("a magic is carried out once: %s is %s, and printed %q", e.cell.name, e.Status, said)
	} else if count == 1 {
		h.reach("a cell's " + magic)
	}
}

// checkTrail sees that a session offers no undo step that its node lacks, nor more than it may.
func (h *history) checkTrail(g *gateway, k *kernels.Kernel) {
	view := k.View()
	if offered := k.Undoable(); len(offered) > h.plan.undoSteps+min(len(k.Cells()), 1) { // a running cell may prove to be %undo
		h.failf("undo steps are bounded: %s offers %v", view.ID, offered)
	}
	for _, id := range view.Undo.Snapshots() {
		if isFetched := view.Asleep != nil && view.Asleep.Snapshot == id; !isFetched && !slices.Contains(g.node.Host.Snapshots(), id) {
			h.failf("what is undoable can be undone: %s has the step %s, and %s lacks it", view.ID, id, g.node.Name)
		}
	}
}
