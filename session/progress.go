package session

import (
	"context"
	"io/fs"
	"sync"
	"time"

	"github.com/cellblock/cellblock/internal/wait"
)

// retryPatience is how long a reader waits for a store that was down to answer.
const retryPatience = time.Second

// progress is where the feeder meets writers and readers.
type progress struct {
	// news says that more was written, and hurry that someone waits for it.
	news, hurry chan struct{}

	mu               sync.Mutex
	written, applied uint64 // journal positions
	attempts         int
	failure          error         // of the last attempt
	stopped          bool          // the feeder has ended
	moved            chan struct{} // closed after each attempt
}

func (p *progress) announce(written uint64) {
	p.mu.Lock()
	p.written = written
	p.mu.Unlock()
	wait.Wake(p.news)
}

// report ends an attempt, and returns the failure of the one before.
func (p *progress) report(applied uint64, failure error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	previous := p.failure
	p.applied, p.failure = applied, failure
	p.attempts++
	close(p.moved)
	p.moved = make(chan struct{})
	return previous
}

func (p *progress) position() uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.applied
}

func (p *progress) end() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped = true
	close(p.moved)
}

// wait returns once all that is written now is applied, or an attempt fails.
func (p *progress) wait(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	target, first := p.written, p.attempts
	for p.applied < target {
		switch {
		case p.stopped:
			return unavailable(ctx, fs.ErrClosed)
		case p.failure != nil && p.attempts > first+1: // one began after this call
			return unavailable(ctx, p.failure)
		}
		moved, failure := p.moved, p.failure
		var patience <-chan time.Time
		if failure != nil {
			patience = time.After(retryPatience)
		}
		p.mu.Unlock()
		wait.Wake(p.hurry)
		var err error
		select {
		case <-moved:
		case <-patience:
			err = unavailable(ctx, failure)
		case <-ctx.Done():
			err = ctx.Err()
		}
		p.mu.Lock()
		if err != nil {
			return err
		}
	}
	return nil
}
