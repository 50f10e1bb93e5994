package kernels

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cellblock/cellblock/session"
)

// labelGrace is how much longer than its restore an undo waits for the store to name its cells.
const labelGrace = 200 * time.Millisecond

func countCells(count uint64) string {
	if count == 1 {
		return "1 cell"
	}
	return fmt.Sprintf("%d cells", count)
}

// describeMeanwhile begins describeMove beside a restore, after which finish is called without the lock.
func (k *Kernel) describeMeanwhile(move session.Move) (finish func() string) {
	record, text := k.record, make(chan string, 1)
	ctx, cancel := context.WithCancel(k.tasks.ctx)
	k.spawn(func() { text <- k.m.describeMove(ctx, record, move) })
	return func() string {
		defer cancel()
		defer time.AfterFunc(labelGrace, cancel).Stop()
		return <-text
	}
}

// describeMove is what %undo or %redo prints. record is from before the move.
func (m *Manager) describeMove(ctx context.Context, record session.Record, move session.Move) string {
	verb := "Took back"
	if move.First() <= move.To.Last {
		verb = "Brought back"
	}
	lines := []string{fmt.Sprintf("%s %s:", verb, countCells(move.Count()))}
	if move.Count() > maxListedCells {
		lines = append(lines, "  (earlier ones are in the session's history)")
	}
	for _, number := range move.Newest(maxListedCells) {
		label := fmt.Sprintf("execution %d of the session's history", number)
		if page, err := m.cfg.Book.History(ctx, record, session.Query{After: number - 1, Before: number + 1}); err == nil && len(page.Executions) == 1 {
			label = cellLabel(page.Executions[0])
		}
		lines = append(lines, "  "+label)
	}
	lines = append(lines, fmt.Sprintf("Memory, private files and processes are as they were at %s.", move.To.Created().Format(timeLayout)))
	if record.Undo.Acted.After(move.To.Created()) {
		lines = append(lines, "That goes for uploads and for what commands and terminals did too.")
	}
	return strings.Join(append(lines, "A shared workspace and the network are outside of this, and stay as they are."), "\n")
}

// whyNoPoint is a sentence that may follow a refusal.
func (k *Kernel) whyNoPoint() string {
	switch {
	case k.m.cfg.AutoCheckpointAfter <= 0:
		return ". This gateway takes no undo steps, since its --auto-checkpoint-after is 0"
	case k.record.IsTemporary:
		return ". A fresh sandbox takes no undo steps"
	case k.mostPoints() == 0:
		return fmt.Sprintf(". The profile %q takes no undo steps", k.record.Profile)
	case k.undoing.trouble != nil:
		return fmt.Sprintf(". The latest undo step was not taken: %v", k.undoing.trouble)
	}
	return ""
}

// nearest names the moves on either side of the first that goes too far.
func nearest(moves []session.Move, goesTooFar func(session.Move) bool, name func(session.Move) string) string {
	at := slices.IndexFunc(moves, goesTooFar)
	switch {
	case at < 0:
		return "The nearest exact point is " + name(moves[len(moves)-1])
	case at == 0:
		return "The nearest exact point is " + name(moves[0])
	}
	return fmt.Sprintf("The nearest exact points are %s and %s", name(moves[at-1]), name(moves[at]))
}

func (k *Kernel) refuseBefore(number uint64, moves []session.Move) error {
	why := "it shares an undo step with the cells before it"
	switch {
	case k.record.Timeline.IsUndone(number):
		why = "it is undone already"
	case k.record.Undo.IsSkipped(number):
		why = "it is no cell to undo"
	case len(moves) == 0 || number < moves[len(moves)-1].First():
		why = "no undo step goes back that far"
	}
	hint := "No execution is undoable now"
	if len(moves) > 0 {
		hint = nearest(moves, func(move session.Move) bool { return move.First() < number },
			func(move session.Move) string { return fmt.Sprintf("before %d", move.First()) })
	}
	return Refuse(ErrConflict, "the session can't go back to just before execution %d, since %s. %s%s", number, why, hint, k.whyNoPoint())
}

func (k *Kernel) refuseCount(action string, count uint64, moves []session.Move) error {
	if len(moves) == 0 {
		return Refuse(ErrConflict, "there is nothing to %s%s", action, k.whyNoPoint())
	}
	why := "cells that ran in quick succession share an undo step"
	if count > moves[len(moves)-1].Count() {
		why = "no undo step lies that far"
	}
	hint := nearest(moves, func(move session.Move) bool { return move.Count() > count },
		func(move session.Move) string { return fmt.Sprintf("%%%s %d", action, move.Count()) })
	return Refuse(ErrConflict, "nothing was changed. It can't %s exactly %s, since %s. %s%s", action, countCells(count), why, hint, k.whyNoPoint())
}
