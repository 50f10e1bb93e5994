// Package filelock keeps processes out of each other's work. It is the server's own, not a
// public API.
package filelock

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/cellblock/cellblock/internal/wait"
)

const pollInterval = 50 * time.Millisecond

// Lock holds the file at path until the result is closed. It calls onWait once if another has
// it, and then polls, because a blocked flock can't be cancelled.
func Lock(ctx context.Context, path string, onWait func()) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	for first := true; ; first = false {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return file, nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, errors.Join(&os.PathError{Op: "lock", Path: path, Err: err}, file.Close())
		}
		if first {
			onWait()
		}
		if !wait.Sleep(ctx, pollInterval) {
			return nil, errors.Join(context.Cause(ctx), file.Close())
		}
	}
}
