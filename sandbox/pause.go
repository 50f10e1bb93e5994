package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cellblock/cellblock/sandbox/link"
)

// leastReplyWait holds even for a cancelled call. The Sentry serves connections side
// by side, so a resume could overtake a pause that it has not yet begun.
const leastReplyWait = 2 * time.Second

var errLateReply = errors.New("the Sentry has the call, and has not yet answered")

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

// setPaused calls the Sentry itself, because runsc rewrites its state file after
// the call, and on a full disk would then refuse to undo it. The Sentry counts
// pauses, and dies of a resume too many, so an empty file says which is due.
func (s *Sandbox) setPaused(ctx context.Context, isPaused bool) error {
	s.pausing.Lock()
	defer s.pausing.Unlock()
	mark := s.path(pausedFile)
	if _, err := os.Stat(mark); (err == nil) == isPaused {
		return nil
	}
	control, err := s.dialControl(ctx)
	if err != nil {
		return err
	}
	defer control.Close()
	method := "containerManager.Resume"
	if isPaused {
		method, err = "containerManager.Pause", os.WriteFile(mark, nil, 0o600)
	} else {
		err = os.Remove(mark)
	}
	if err != nil {
		return err
	}
	var reply struct {
		Success bool
		Err     string
	}
	// The call must follow the mark whatever ctx says, and is too short to block.
	if _, err = fmt.Fprintf(control, `{"method":%q,"arg":null}`, method); err == nil {
		soonest := time.Now().Add(leastReplyWait)
		defer context.AfterFunc(ctx, func() { _ = control.SetReadDeadline(soonest) })()
		if err = json.NewDecoder(io.LimitReader(control, detailBytes)).Decode(&reply); err != nil && ctx.Err() != nil {
			err = errLateReply
		}
	}
	if err == nil && !reply.Success {
		err = errors.New(clip(reply.Err))
	}
	return err
}

func (s *Sandbox) dialControl(ctx context.Context) (net.Conn, error) {
	folder, err := os.Open(s.dir)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	return new(net.Dialer).DialContext(ctx, "unix", link.SocketPath(folder, "runsc-"+s.record.Container+".sock"))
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
