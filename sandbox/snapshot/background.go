package snapshot

import (
	"context"
	"errors"
	"time"

	"github.com/cellblock/cellblock/internal/wait"
)

const (
	retryDelay = time.Minute
	// maxBacklog is how many snapshots may be overdue before packing stops
	// pausing: each holds a whole template's worth of disk while it waits.
	maxBacklog = 3
	workSlice  = 5 * time.Millisecond
)

func (s *Store) queueLocked(e *entry, delay time.Duration) {
	if delay < 0 || !s.isPackableLocked(e) {
		return
	}
	e.packAt = time.Now().Add(delay)
	wait.Wake(s.queued)
}

func (s *Store) packInBackground() {
	for s.ctx.Err() == nil {
		id, delay := s.takeDue()
		if id == "" {
			select {
			case <-time.After(delay):
			case <-s.queued:
			case <-s.ctx.Done():
			}
			continue
		}
		err := s.pack(s.ctx, id)
		if err == nil || errors.Is(err, context.Canceled) || errors.Is(err, ErrClosed) || errors.Is(err, ErrNotFound) {
			continue
		}
		s.options.Log.Warn("a snapshot stays unpacked", "snapshot", id, "error", err)
		s.mu.Lock()
		if e := s.entries[id]; e != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrNewerFormat) {
			s.queueLocked(e, retryDelay)
		}
		s.mu.Unlock()
	}
}

// takeDue dequeues the snapshot that has waited longest, or says how long it is
// until one is due.
func (s *Store) takeDue() (id string, delay time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var first *entry
	now := time.Now()
	s.backlog.Store(0)
	for _, e := range s.entries {
		if e.packAt.IsZero() {
			continue
		}
		if !e.packAt.After(now) {
			s.backlog.Add(1)
		}
		if first == nil || e.packAt.Before(first.packAt) {
			first = e
		}
	}
	if first == nil {
		return "", time.Hour
	}
	if first.packAt.After(now) {
		return "", first.packAt.Sub(now)
	}
	first.packAt = time.Time{}
	return first.manifest.ID, 0
}

// pacer returns a function that rests as long as its caller has worked, unless
// someone is waiting. A niced thread would not do: when the machine is busy,
// the garbage collector would stop the whole server to wait for it.
func (s *Store) pacer(ctx context.Context) func() {
	start := time.Now()
	return func() {
		worked := time.Since(start)
		if worked < workSlice || s.hurry.Load() > 0 || s.backlog.Load() > maxBacklog {
			return
		}
		wait.Sleep(ctx, min(worked, 10*workSlice))
		start = time.Now()
	}
}
