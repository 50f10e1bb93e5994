// Package wait has the two ways in which a background loop waits and is woken. It
// is the server's own package, with no promise of stability.
package wait

import (
	"context"
	"time"
)

// Sleep waits for the duration, or until ctx ends. It reports whether ctx goes on.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Wake leaves a token in a channel with room for one, unless one is there already.
func Wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
