package simulation

import (
	"slices"
	"strings"

	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/kernelstest"
	"github.com/cellblock/cellblock/session"
)

const (
	// A stored record may have this much, and as much again for each checkpoint and unanswered cell.
	recordBytes, itemBytes = 3 << 10, 700
	// An undo point, and a span of executions that are no cells to undo, add this much.
	pointBytes, spanBytes = 100, 30
	maxUndoneInRecord     = 10
)

// An entry is an execution of the history, with the cell that it is of.
type entry struct {
	session.Execution
	cell  *cellModel
	lines []string
}

// audit reads a session's history, and checks it against all that is known. It gives nil if it could not be read.
func (h *history) audit(a *actor, s *sessionModel) (entries []entry) {
	h.request(a, s, func(g *gateway, k *kernels.Kernel, _ func()) {
		record, unanswered, lastRollback := k.View().Record, k.Cells(), s.undoneUntil
		var page session.Page
		if err := a.ask(g, func() (err error) {
			page, err = g.Book.History(h.ctx, record, session.Query{Limit: 1000})
			return err
		}); err != nil || k.Err() != nil || s.mayBeDeleted || !s.undoneUntil.Equal(lastRollback) { // the record is out of date
			return
		}
		if entries = []entry{}; uint64(len(page.Executions)) != record.Timeline.Last {
			h.failf("the history of %s has %d of its %d executions", s.name, len(page.Executions), record.Timeline.Last)
		}
		for _, e := range page.Executions {
			if slices.ContainsFunc(unanswered, func(view kernels.CellView) bool { return view.Number == e.Number }) {
				continue
			}
			h.logf("the history of %s has %d: %.12s %s, run %d, undone: %t, %q %q %s", s.name, e.Number, e.Code, e.Status, e.Run, e.Undone,
				kernelstest.Printed(e, "stdout"), kernelstest.Printed(e, "stderr"), errorOf(e))
			if c := h.cellOf(e.Code); c == nil {
				h.failf("the history of %s has an execution %d that no one sent", s.name, e.Number)
			} else {
				entries = append(entries, entry{e, c, linesOf(kernelstest.Printed(e, "stdout"))})
			}
		}
		for i, e := range entries {
			if e.cell.session == s && !isRefusal(e.Execution) { // a fork has its parent's too
				h.hear(e.cell, e.Execution, "")
				h.checkEnd(e)
				h.checkKept(e, entries[i:], record, unanswered)
			}
			h.checkState(e, entries[:i])
		}
		h.checkMoves(s, entries)
	})
	return entries
}

// checkEnd compares how a cell ended with what it did, and what was asked of it.
func (h *history) checkEnd(e entry) {
	c, isOK := e.cell, e.Status == session.StatusOK
	own := filter(e.lines, func(line string) bool { return strings.HasPrefix(line, c.name+" ") })
	whole := []string{c.name + " a", c.name + " z"}
	if c.move != 0 {
		whole = nil
		h.checkMove(e)
	}
	if len(own) > len(whole) || !slices.Equal(own, whole[:len(own)]) || (isOK && len(own) < len(whole)) {
		h.failf("each output is kept once: %s is %s, and printed %q", c.name, e.Status, own)
	}
	for _, line := range c.seen {
		if !slices.Contains(e.lines, line) {
			h.failf("no acknowledged output is lost: the history of %s lacks %q", c.name, line)
		}
	}
	switch {
	case e.Status == session.StatusAborted && h.world.Effects(c.name) >= c.mayRun:
		h.failf("%s is aborted, and has run", c.name)
	case strings.Contains(errorOf(e.Execution)+kernelstest.Printed(e.Execution, "stderr"), "could not be restored") && later(h.faults.harm, h.faults.brokenLink).IsZero():
		h.failf("a point of recovery is sound: no machine has failed, and %s was told that one could not be restored", c.name)
	case isOK && (c.ending == "fail" || c.ending == "crash" || c.isWithdrawn):
		h.failf("%s is ok, and should not be", c.name)
	case e.Status == session.StatusTimeout && (c.timeout == 0 || e.Finished.Sub(c.submitted) < c.timeout):
		h.failf("a deadline holds: %s has timed out early", c.name)
	case c.isCancelled && !isOK && e.Status != session.StatusCancelled && e.Status != session.StatusTimeout && !strings.HasPrefix(c.ending, "%") && c.move == 0:
		h.failf("a cancel holds: %s was cancelled, and ended as %s", c.name, e.Status)
	case len(c.replies) > 0 && (c.replies[0] == "ok") != isOK && e.Status != session.StatusTimeout:
		h.failf("one answer a cell: %s had the reply %s, and the history has %s", c.name, c.replies[0], e.Status)
	}
	magic, name, _ := strings.Cut(c.ending, " ")
	if report := map[string]string{"%checkpoint": "Saved checkpoint", "%rollback": "Rolled back"}[magic]; report != "" && isOK {
		if len(filter(e.lines, func(line string) bool { return strings.HasPrefix(line, report) })) != 1 {
			h.failf("a magic is carried out once: %s is ok, and printed %q", c.name, e.lines)
		}
		h.reach("a cell's " + magic)
		if s := c.session; magic == "%checkpoint" && !slices.ContainsFunc(s.checkpoints, func(other checkpoint) bool { return other.name == name }) {
			s.checkpoints = append(s.checkpoints, checkpoint{name: name, at: e.Finished})
		}
	}
}

// checkKept sees that what a cell did is taken back only for a cause, and always by a rollback. rest begins with e.
func (h *history) checkKept(e entry, rest []entry, record session.Record, unanswered []kernels.CellView) {
	c, s := e.cell, e.cell.session
	if e.Status != session.StatusOK {
		return
	}
	hasCause := s.rewinding > 0 || !later(s.rewound, later(s.lost, h.faults.harm)).Before(c.submitted) ||
		slices.ContainsFunc(rest, func(next entry) bool { return next.cell.mayRewind() }) ||
		slices.ContainsFunc(unanswered, func(view kernels.CellView) bool { return h.cellOf(view.Code).mayRewind() })
	isRolledBack := strings.HasPrefix(c.ending, "%rollback") || (c.submitted.After(s.undoneFrom) && c.answer.at.Before(s.undoneUntil))
	switch isKept := !e.Undone && e.Run == record.Run; {
	case !isKept && !hasCause:
		h.failf("no state is lost without a cause: what %s did is gone from %s", c.name, s.name)
	case !e.Undone && isRolledBack && s.rollbacks == 1 && s.lost.IsZero():
		h.failf("a rollback holds: what %s did still stands in %s", c.name, s.name)
	}
}

// checkState compares the variables and files that a cell found with what the history says of those before it.
func (h *history) checkState(e entry, earlier []entry) {
	at := slices.IndexFunc(e.lines, func(line string) bool { return strings.Contains(line, "|") })
	if at < 0 {
		return
	}
	shownVariables, shownFiles, _ := strings.Cut(e.lines[at], "|")
	variables, files := marksOf(shownVariables), marksOf(shownFiles)
	for _, before := range earlier {
		c := before.cell
		if isRefusal(before.Execution) || c.move != 0 {
			continue
		}
		variable, file, isOK := variables[c.name], files[c.name], before.Status == session.StatusOK
		delete(variables, c.name)
		if c.isAtomic && !isOK && variable+file != "" && !h.mayStayDone(before) {
			h.failf("atomic means all or nothing: %s is %s, and %s finds its variable %q and its file %q", c.name, before.Status, e.cell.name, variable, file)
		}
		// The history says what is undone now, which is how it was for a cell that still stands.
		switch stands, wanted := !before.Undone && before.Run == e.Run, lastMark(before); {
		case e.Undone:
		case !stands && variable != "":
			h.failf("the state is the history's: %s is undone or of an earlier kernel, and %s finds its variable", c.name, e.cell.name)
		case stands && (variable < wanted || file < wanted):
			h.failf("the state is the history's: %s stands, and %s finds its variable %q and its file %q", c.name, e.cell.name, variable, file)
		case isOK && !before.Undone && file != "z" && later(h.faults.harm, later(c.session.lost, e.cell.session.lost)).Before(c.submitted):
			h.failf("a new kernel keeps the files: %s finds that of %s as %q", e.cell.name, c.name, file)
		}
	}
	if delete(variables, "answer"); len(variables) > 0 {
		h.failf("the state is the history's: %s finds %v, which no cell before it set", e.cell.name, variables)
	}
}

// mayStayDone says that a failed atomic cell could not be rolled back, since its machines failed, and that it says so.
func (h *history) mayStayDone(e entry) bool {
	told := kernelstest.Printed(e.Execution, "stderr") + errorOf(e.Execution)
	hasFailed := later(h.faults.harm, h.faults.brokenLink).After(e.cell.submitted)
	return hasFailed && (strings.Contains(told, "rollback failed") || strings.Contains(told, "could not be restored"))
}

func errorOf(e session.Execution) string {
	if e.Error == nil {
		return ""
	}
	return e.Error.Name + ": " + e.Error.Value
}

func marksOf(shown string) map[string]string {
	marks := map[string]string{}
	for item := range strings.FieldsSeq(shown) {
		name, value, _ := strings.Cut(item, "=")
		marks[name] = value
	}
	return marks
}

// lastMark is the latest that a cell is known to have left. The marks are in alphabetical order.
func lastMark(e entry) (mark string) {
	for _, line := range e.lines {
		if value, isMark := strings.CutPrefix(line, e.cell.name+" "); isMark {
			mark = value
		}
	}
	return mark
}

func (h *history) checkBounded(record session.Record, size int) {
	items := len(record.Checkpoints) + strings.Count(string(record.Running), `"message_id"`)
	trail := len(record.Undo.Points)*pointBytes + len(record.Undo.Skipped)*spanBytes
	if size > recordBytes+items*itemBytes+trail+len(record.Notice)+len(record.Dead) || len(record.Timeline.Undone) > maxUndoneInRecord {
		h.failf("the record stays bounded: that of %s has %d bytes, with %d spans undone", record.ID, size, len(record.Timeline.Undone))
	}
}
