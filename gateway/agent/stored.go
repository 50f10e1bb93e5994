package agent

import (
	"context"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/cellblock/cellblock/internal/budget"
	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
	"github.com/cellblock/cellblock/session/widgets"
)

// pollInterval paces the wait for an execution that an earlier gateway started.
const pollInterval = 250 * time.Millisecond

func (s *Service) fromHistory(k *kernels.Kernel, id string, number uint64, limit int) *Execution {
	return &Execution{service: s, kernel: k, id: id, stored: number, limit: limit}
}

// searchHistory visits the newest executions, newest first, until visit returns false.
func (s *Service) searchHistory(ctx context.Context, k *kernels.Kernel, visit func(id string, number uint64) bool) error {
	record := k.View().Record
	query := session.Query{After: record.Timeline.Last - min(record.Timeline.Last, maxKeys), Descending: true}
	for {
		page, err := s.kernels.Book().History(ctx, record, query)
		if err != nil {
			return err
		}
		for _, e := range page.Executions {
			if query.Before = e.Number; !visit(e.ID, e.Number) {
				return nil
			}
		}
		if !page.More {
			return nil
		}
	}
}

// seed recalls, once, the keys that an earlier gateway saw in a session.
func (s *Service) seed(ctx context.Context, l *ledger) error {
	if l.isSeeded || !l.kernel.IsAdopted() {
		l.isSeeded = true
		return nil
	}
	var keyed []session.Execution
	if err := s.searchHistory(ctx, l.kernel, func(id string, number uint64) bool {
		if parsed, err := uuid.Parse(id); err == nil && parsed.Version() == 5 {
			keyed = append(keyed, session.Execution{ID: id, Number: number})
		}
		return true
	}); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range slices.Backward(keyed) {
		l.claim(e.ID, claim{l.claims[e.ID].digest, e.Number})
	}
	l.isSeeded = true
	return nil
}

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

func (e *Execution) readStored(ctx context.Context) (*Result, error) {
	reading := e.service.newReading(ctx, false)
	defer reading.keep(0)
	stored, err := reading.read(ctx, e.kernel.View().Record, e.stored)
	if err != nil {
		return nil, err
	}
	result := e.describe(stored, cut(widgets.Unfold(stored.Outputs), e.limit))
	result.FromHistory, result.Warnings = true, findWarnings(stored.Code)
	if stored.Undone {
		result.State = string(kernels.FateRolledBack)
	}
	return result, nil
}

func (e *Execution) awaitStored(ctx context.Context) (*Result, error) {
	for slices.Contains(e.kernel.View().RunningNumbers(), e.stored) {
		if !wait.Sleep(ctx, pollInterval) {
			return nil, ctx.Err()
		}
		if err := e.kernel.Err(); err != nil {
			return nil, err
		}
	}
	return e.readStored(ctx)
}
