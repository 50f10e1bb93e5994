package sandbox

import (
	"context"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/cellblock/cellblock/sandbox/control"
)

// Pause stops all of the sandbox's threads where they are. Resume and Adopt let them go on.
func (s *Sandbox) Pause(ctx context.Context) error {
	if err := s.setPaused(ctx, true); err != nil {
		return fmt.Errorf("pause sandbox %s: %w", s.id, err)
	}
	return nil
}

// Resume undoes Pause, if that was called.
func (s *Sandbox) Resume() error {
	ctx, cancel := context.WithTimeout(context.Background(), killTimeout)
	defer cancel()
	if err := s.setPaused(ctx, false); err != nil && !s.sentry.ended() {
		return fmt.Errorf("resume sandbox %s: %w", s.id, err)
	}
	return nil
}

// setPaused keeps an empty file while the sandbox is paused, since the Sentry counts
// pauses, and dies of a resume too many. The call follows the mark whatever ctx says.
func (s *Sandbox) setPaused(ctx context.Context, isPaused bool) error {
	s.pausing.Lock()
	defer s.pausing.Unlock()
	mark := s.path(pausedFile)
	if _, err := os.Stat(mark); (err == nil) == isPaused {
		return nil
	}
	return s.callSentry(ctx, func(sentry *control.Conn) error {
		if isPaused {
			if err := os.WriteFile(mark, nil, 0o600); err != nil {
				return err
			}
			return sentry.Pause(ctx)
		}
		if err := os.Remove(mark); err != nil {
			return err
		}
		return sentry.Resume(ctx)
	})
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
			if _, notReady := os.Stat(s.path(readyFile)); notReady != nil {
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
