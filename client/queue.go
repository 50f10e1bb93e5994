package client

import (
	"context"
	"time"
)

// A Queue is a page of the cells that a session has yet to answer, in their order.
type Queue struct {
	Executions []QueuedExecution `json:"executions"`
	// Total counts them all.
	Total int `json:"total"`
}

// A QueuedExecution is a cell, from any client, that is running or waits for its turn.
type QueuedExecution struct {
	// ID is for [Session.Execution].
	ID string `json:"id"`
	// Number is the place in the history, or 0 while it is queued.
	Number uint64 `json:"number"`
	Status Status `json:"status"`
	// Code is only the start of a long cell, which has CodeBytes in all.
	Code      string    `json:"code"`
	CodeBytes int       `json:"code_bytes"`
	Accepted  time.Time `json:"accepted"`
	Atomic    bool      `json:"atomic"`
	// FromNotebook marks the cell of a Jupyter client.
	FromNotebook bool `json:"from_notebook"`
}

// Queue lists up to 100 unanswered cells, leaving out the first offset. It doesn't
// wake the session. [Execution.Cancel] withdraws one.
func (s *Session) Queue(ctx context.Context, offset int) (*Queue, error) {
	return fetch[Queue](ctx, s.client, s.get("/executions", queryOf("offset", offset)))
}
