package agent

import (
	"context"

	"github.com/cellblock/cellblock/internal/budget"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
	"github.com/cellblock/cellblock/session/widgets"
)

// A reading is executions that are in memory whole, and counted in the request's budget.
type reading struct {
	book *session.Book
	hold *budget.Hold
	// isOwed marks a reading for work that is done, which waits for room but is never refused.
	isOwed, isOverdrawn bool
	taken               int64
}

func (s *Service) newReading(ctx context.Context, isOwed bool) *reading {
	return &reading{book: s.kernels.Book(), hold: budget.Of(ctx), isOwed: isOwed}
}

func (r *reading) read(ctx context.Context, record session.Record, number uint64) (session.Execution, error) {
	return r.book.ExecutionWithin(ctx, record, number, r.take)
}

func (r *reading) take(bytes int64) error {
	if r.isOverdrawn {
		return nil
	}
	err := r.hold.Take(bytes)
	if err == nil {
		r.taken += bytes
	} else if r.isOverdrawn = r.isOwed; r.isOwed {
		return nil
	}
	return err
}

// keep gives back all but some bytes, which stay counted until the request ends.
func (r *reading) keep(bytes int) {
	r.hold.Give(r.taken - int64(bytes))
	r.taken = 0
}

// describeStored also gives what the history has, without outputs.
func (e *Execution) describeStored(ctx context.Context, number uint64) (*Result, session.Execution, error) {
	reading := e.service.newReading(ctx, false)
	defer reading.keep(0)
	stored, err := reading.read(ctx, e.kernel.View().Record, number)
	if err != nil {
		return nil, stored, err
	}
	outputs := cut(widgets.Unfold(stored.Outputs), e.limit)
	stored.Outputs = nil
	return e.describe(stored, outputs), stored, nil
}

func (e *Execution) readStored(ctx context.Context) (*Result, error) {
	result, stored, err := e.describeStored(ctx, e.stored)
	if err != nil {
		return nil, err
	}
	result.FromHistory, result.Warnings = true, findWarnings(stored.Code)
	if stored.Undone {
		result.State = string(kernels.FateRolledBack)
	}
	return result, nil
}

// withStoredOutputs completes the result of a cell whose first outputs went to another gateway, or to no one.
func (e *Execution) withStoredOutputs(ctx context.Context, partial *Result) (*Result, error) {
	stored, _, err := e.describeStored(ctx, partial.Number)
	if err != nil {
		return nil, err
	}
	whole := *partial
	whole.Outputs, whole.Stdout, whole.Stderr, whole.Value, whole.Truncated = stored.Outputs, stored.Stdout, stored.Stderr, stored.Value, stored.Truncated
	return &whole, nil
}
