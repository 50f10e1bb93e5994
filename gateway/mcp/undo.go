package mcp

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/render"
)

// Of the newest searchedForUndo executions, up to maxListedUndoable are listed.
const searchedForUndo, maxListedUndoable = 100, 20

// before gives 0 if the argument is absent.
func (a sessionArguments) before() (uint64, error) {
	switch {
	case a.Before == nil:
		return 0, nil
	case a.Checkpoint != "":
		return 0, errors.New("give checkpoint or before, not both")
	case *a.Before == 0:
		return 0, errors.New("before must be an execution's number, and those start at 1")
	}
	return *a.Before, nil
}

func rollBackBefore(ctx context.Context, session *client.Session, a sessionArguments) (*reply, error) {
	number, err := a.before()
	if err != nil {
		return nil, err
	}
	text := fmt.Sprintf("The session's variables and private files are as they were before execution %d. A named workspace and the network are not rolled back.", number)
	return new(reply).addLine(text), session.RollbackBefore(ctx, number)
}

// listUndoable gives a model the numbers that "before" takes, with enough code to know them by.
func listUndoable(ctx context.Context, session *client.Session, answer *reply) error {
	var lines []string
	searched := 0
	for entry, err := range session.History(ctx, &client.HistoryOptions{NewestFirst: true}) {
		if err != nil {
			return err
		}
		if entry.Undoable {
			lines = append(lines, fmt.Sprintf("Undoable with before=%d: %s", entry.Number, render.Line(entry.Code, 80)))
		}
		if searched++; searched == searchedForUndo || len(lines) == maxListedUndoable {
			break
		}
	}
	for _, line := range slices.Backward(lines) {
		answer.addLine(line)
	}
	return nil
}
