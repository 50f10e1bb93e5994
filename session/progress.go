package session

import (
	"context"
	"io/fs"
	"sync"
	"time"

	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/session/internal/spare"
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
	sight
	isInDoubt bool          // the feeder is to see whether the store has gone back
	failure   error         // of the last attempt
	stopped   bool          // the feeder has ended
	moved     chan struct{} // closed after each attempt
}

// A sight is what is known of the store.
type sight struct {
	mark    spare.Mark // the furthest that it has been, or zero
	rewound time.Time  // when it was last found to have gone back
}

func (p *progress) seen() sight {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.sight
}

func (p *progress) reach(mark spare.Mark) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.mark = mark
}

// doubt makes readers wait until the feeder has looked at the store's position.
func (p *progress) doubt() {
	p.mu.Lock()
	p.isInDoubt = true
	p.mu.Unlock()
	wait.Wake(p.hurry)
}

func (p *progress) isDoubted() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.isInDoubt
}

// resolve ends the doubt.
func (p *progress) resolve(hasGoneBack bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isInDoubt = false; hasGoneBack {
		p.applied, p.sight = 0, sight{rewound: time.Now()}
	}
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
	for p.applied < target || p.isInDoubt {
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
