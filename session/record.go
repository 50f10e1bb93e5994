package session

import "time"

// A Record is all that is stored of a session apart from its history and
// variables. Its slices and maps are replaced, never changed in place, so a
// shallow copy is safe to hand to another goroutine.
type Record struct {
	ID     string `json:"id"`
	Tenant string `json:"tenant"`
	// Node names the gateway that owns the session.
	Node string `json:"node"`
	// Epoch rises whenever the session gets a new kernel. A store refuses a
	// write whose epoch is lower than the one it holds.
	Epoch uint64 `json:"epoch"`

	Created      time.Time `json:"created"`
	LastActivity time.Time `json:"last_activity"`

	Timeline Timeline `json:"timeline"`
}

// A Timeline says which executions led to a session's present state.
type Timeline struct {
	// Last is the number of the newest execution. Numbers start at 1.
	Last uint64 `json:"last"`
	// Undone lists, in order, the executions that rollbacks took back.
	Undone []Span `json:"undone,omitempty"`
}

// A Span is a range of execution numbers, both ends included.
type Span struct {
	From uint64 `json:"from"`
	To   uint64 `json:"to"`
}
