// Package filelock keeps processes out of each other's work. It is the server's own, not a
// public API.
package filelock

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/gofrs/flock"
)

const pollInterval = 50 * time.Millisecond

// Lock holds the file at path until the result is closed. It calls onWait once if another has
// it, and then polls, because a blocked flock can't be cancelled.
func Lock(ctx context.Context, path string, onWait func()) (*flock.Flock, error) {
	lock := flock.New(path)
	isLocked, err := lock.TryLock()
	if err == nil && !isLocked {
		onWait()
		_, err = lock.TryLockContext(ctx, pollInterval)
	}
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), fmt.Errorf("lock %s: %w", path, err))
	}
	return lock, nil
}
