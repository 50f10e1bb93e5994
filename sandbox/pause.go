package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sync/errgroup"
)

// Pause stops all of the sandbox's threads where they are. Resume and Adopt let them go on.
func (s *Sandbox) Pause(ctx context.Context) error {
	// The mark goes first, so that a gateway that dies here leaves none paused for good.
	err := os.WriteFile(s.path(pausedFile), nil, 0o600)
	if err == nil {
		err = s.runsc(ctx, "pause")
	}
	if err != nil {
		return fmt.Errorf("pause sandbox %s: %w", s.id, err)
	}
	return nil
}

// Resume undoes Pause, if that was called.
func (s *Sandbox) Resume() error {
	if _, err := os.Stat(s.path(pausedFile)); errors.Is(err, os.ErrNotExist) || s.sentry.ended() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), killTimeout)
	defer cancel()
	if err := s.runsc(ctx, "resume"); err != nil {
		s.host.log.Warn("a sandbox that was to be paused did not resume", "sandbox", s.id, "error", err)
	}
	return os.Remove(s.path(pausedFile))
}

// PauseAll pauses the sandboxes of a data dir that no Host has open.
func PauseAll(ctx context.Context, dataDir string) error {
	h := &Host{dataDir: dataDir}
	ids, err := h.List()
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(4 * runtime.NumCPU())
	for _, id := range ids {
		group.Go(func() (err error) {
			s := h.newSandbox(id)
			_, notReady := os.Stat(s.path(readyFile))
			if _, notPaused := os.Stat(s.path(pausedFile)); notReady != nil || notPaused == nil {
				return nil
			}
			if s.record, err = readRecord(s.dir); err != nil {
				return err
			}
			return s.Pause(ctx)
		})
	}
	return group.Wait()
}
