package cluster

import (
	"context"
	"sync"
	"time"

	"github.com/cellblock/cellblock/internal/wait"
)

// A lease is a node's right to run its sessions. A term is an unbroken stretch of
// it: once that has ended, no renewal revives it.
type lease struct {
	renewed chan struct{}

	mu    sync.Mutex
	until time.Time
	term  context.Context // nil between terms
	end   context.CancelFunc
	timer *time.Timer
}

func newLease() *lease { return &lease{renewed: make(chan struct{}, 1)} }

// current gives the term, or nil. It reads the clock, so a process that was
// stopped for long is not misled by a timer that has yet to fire.
func (l *lease) current() context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expireLocked()
	return l.term
}

func (l *lease) expireLocked() {
	if l.term != nil && !time.Now().Before(l.until) {
		l.end()
		l.term = nil
	}
}

// set moves the lease's end. A time in the past ends the term.
func (l *lease) set(until time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expireLocked()
	l.until = until
	l.expireLocked()
	if l.timer != nil {
		l.timer.Stop()
	}
	l.timer = time.AfterFunc(time.Until(until), func() { l.current() })
	wait.Wake(l.renewed)
}

// begin waits until there is a lease, and starts a term. It gives nil if ctx ends first.
func (l *lease) begin(ctx context.Context) context.Context {
	for ctx.Err() == nil {
		l.mu.Lock()
		l.term, l.end = context.WithCancel(ctx)
		l.expireLocked()
		term := l.term
		l.mu.Unlock()
		if term != nil {
			return term
		}
		select {
		case <-l.renewed:
		case <-ctx.Done():
		}
	}
	return nil
}
