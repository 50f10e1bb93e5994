package session

import (
	"slices"
	"time"
)

const maxDeeds = 20

// A Deed is a change to a session's private files, or a command, that came by another way
// than a cell, and so is not in the history.
type Deed struct {
	At time.Time `json:"at"`
	// Subject is the file's path, or the command's id.
	Subject string `json:"subject"`
	Text    string `json:"text"`
}

// Deeds are those that no snapshot may hold yet. They are named if the sandbox is lost.
type Deeds struct {
	Latest []Deed `json:"latest,omitempty"`
	// Earlier counts those that no longer fit.
	Earlier int `json:"earlier,omitempty"`
}

// With adds a deed, in place of an earlier one like it.
func (d Deeds) With(deed Deed) Deeds {
	d.Latest = append(slices.DeleteFunc(slices.Clone(d.Latest), func(other Deed) bool { return other.Text == deed.Text }), deed)
	if len(d.Latest) > maxDeeds {
		d.Latest, d.Earlier = d.Latest[1:], d.Earlier+1
	}
	return d
}

// Since leaves out what a checkpoint holds. Without one, that is nothing.
func (d Deeds) Since(point *Checkpoint) Deeds {
	if point == nil {
		return d
	}
	kept := slices.DeleteFunc(slices.Clone(d.Latest), func(deed Deed) bool { return deed.At.Before(point.Created) })
	if len(kept) < len(d.Latest) {
		d.Earlier = 0
	}
	d.Latest = kept
	return d
}

// FilesPhrase names the files that a session's snapshots hold.
func (r Record) FilesPhrase() string {
	if r.Workspace != "" {
		return "files outside the workspace"
	}
	return "files"
}
