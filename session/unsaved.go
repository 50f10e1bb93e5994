package session

import (
	"slices"
	"time"
)

const maxActions = 20

// An Action is a change to a session's private files, or a command, that came by another way
// than a cell, and so is not in the history.
type Action struct {
	At time.Time `json:"at"`
	// Subject is the file's path, or the command's id.
	Subject string `json:"subject"`
	Text    string `json:"text"`
}

// Actions are those that no snapshot may hold yet. They are named if the sandbox is lost.
type Actions struct {
	Latest []Action `json:"latest,omitempty"`
	// Earlier counts those that no longer fit.
	Earlier int `json:"earlier,omitempty"`
}

// With adds an action, in place of an earlier one like it.
func (a Actions) With(action Action) Actions {
	a.Latest = append(slices.DeleteFunc(slices.Clone(a.Latest), func(other Action) bool { return other.Text == action.Text }), action)
	if len(a.Latest) > maxActions {
		a.Latest, a.Earlier = a.Latest[1:], a.Earlier+1
	}
	return a
}

// Since leaves out what a checkpoint holds. Without one, that is nothing.
func (a Actions) Since(point *Checkpoint) Actions {
	if point == nil {
		return a
	}
	kept := slices.DeleteFunc(slices.Clone(a.Latest), func(action Action) bool { return action.At.Before(point.Created) })
	if len(kept) < len(a.Latest) {
		a.Earlier = 0
	}
	a.Latest = kept
	return a
}

// FilesPhrase names the files that a session's snapshots hold.
func (r Record) FilesPhrase() string {
	if r.Workspace != "" {
		return "files outside the workspace"
	}
	return "files"
}
