package session

import (
	"fmt"
	"slices"
	"time"
)

const maxCommandLosses = 16

// LostCommands says why a sandbox no longer has a command. The table of commands is in the
// sandbox, and goes with it. This keeps spans of time in place of ids, and so stays small.
type LostCommands struct {
	// LastBegan is when the newest command began.
	LastBegan time.Time     `json:"last_began,omitzero"`
	Losses    []CommandLoss `json:"losses,omitempty"`
}

// A CommandLoss took the commands that began from From to To.
type CommandLoss struct {
	From time.Time `json:"from,omitzero"`
	To   time.Time `json:"to"`
	// Cause is a sentence.
	Cause   string `json:"cause"`
	IsCrash bool   `json:"crash,omitempty"`
}

// With adds a loss, unless it can have taken no command that an earlier one has not.
func (l LostCommands) With(loss CommandLoss) LostCommands {
	// A command's id has its time to the millisecond.
	loss.From, loss.Cause = loss.From.Truncate(time.Millisecond), fmt.Sprintf("%.200s", loss.Cause)
	isKnown := slices.ContainsFunc(l.Losses, func(earlier CommandLoss) bool { return !earlier.From.After(loss.From) && earlier.To.After(l.LastBegan) })
	if !l.LastBegan.IsZero() && !l.LastBegan.Before(loss.From) && !isKnown {
		l.Losses = slices.Concat(l.Losses[max(0, len(l.Losses)+1-maxCommandLosses):], []CommandLoss{loss})
	}
	return l
}

// Of gives the first loss of a command that began at a time.
func (l LostCommands) Of(began time.Time) (CommandLoss, bool) {
	for _, loss := range l.Losses {
		if !began.Before(loss.From) && !began.After(loss.To) {
			return loss, true
		}
	}
	return CommandLoss{}, false
}
