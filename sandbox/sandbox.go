package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cellblock/cellblock/sandbox/control"
	"github.com/cellblock/cellblock/sandbox/link"
)

// Death is why a sandbox ended. Detail may quote what the sandbox wrote.
type Death struct {
	OutOfMemory bool
	Detail      string
}

// Sandbox is one gVisor sandbox. It is safe for concurrent use.
type Sandbox struct {
	host    *Host
	id, dir string
	record  record

	link          *link.Listener
	output        *output // the guest's
	warnings      *output // the Sentry's
	changes       changeLog
	sentry, gofer *process
	tracer        *tracer // nil without Options.Trace
	locks         lockNotices

	done  chan struct{}
	died  sync.Once
	death Death // set before done is closed

	released      sync.Once
	checkpointing chan struct{} // a lock that obeys a context
	pausing       sync.Mutex
	peakMemory    atomic.Int64
	filestore     struct {
		once sync.Once
		path string
	}

	destroying sync.Mutex
	destroyed  bool // guarded by destroying; the id may be another sandbox's by now
}

func (h *Host) newSandbox(id string) *Sandbox {
	return &Sandbox{host: h, id: id, dir: h.sandboxDir(id), done: make(chan struct{}), checkpointing: make(chan struct{}, 1)}
}

// ID is the id given to Start or Restore.
func (s *Sandbox) ID() string { return s.id }

// Spec is what a checkpoint of this sandbox must be restored with.
func (s *Sandbox) Spec() Spec { return s.record.Spec }

// Link is the socket that the guest dials.
func (s *Sandbox) Link() *link.Listener { return s.link }

// Done is closed when the sandbox has died or is destroyed, but not by Release.
func (s *Sandbox) Done() <-chan struct{} { return s.done }

// Death is zero until Done is closed.
func (s *Sandbox) Death() Death {
	select {
	case <-s.done:
		return s.death
	default:
		return Death{}
	}
}

func (s *Sandbox) path(file string) string { return filepath.Join(s.dir, file) }

// watch finds the sandbox's processes and registers it with the host.
func (s *Sandbox) watch() (err error) {
	if s.sentry, s.gofer, err = findProcesses(s.dir, s.record.Container); err != nil {
		return err
	}
	s.host.mu.Lock()
	defer s.host.mu.Unlock()
	if s.host.watched == nil {
		return ErrClosed
	}
	s.host.watched[s.id] = s
	if s.sentry == nil {
		s.die(s.diagnose("the sandbox is no longer running"))
		return nil
	}
	go func() {
		if s.sentry.wait(time.Time{}) != nil {
			return // released
		}
		death := s.diagnose("the sandbox stopped unexpectedly")
		s.host.log.Debug("sandbox ended", "sandbox", s.id, "detail", death.Detail)
		s.die(death)
		_ = s.gofer.wait(time.Time{}) // it follows the Sentry, and may need reaping
	}()
	return nil
}

func (h *Host) watching(id string) *Sandbox {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.watched[id]
}

func (s *Sandbox) die(death Death) {
	s.died.Do(func() {
		s.death = death
		close(s.done)
		if s.link != nil {
			s.link.GuestEnded()
		}
	})
}

// diagnose adds to a summary what the cgroup and the logs know.
func (s *Sandbox) diagnose(summary string) Death {
	if s.record.Cgroup.OutOfMemory() {
		return Death{OutOfMemory: true, Detail: fmt.Sprintf("the sandbox ran out of memory (its limit is %d MiB)", s.record.Spec.Limits.MemoryBytes>>20)}
	}
	// A Go crash gives its cause, then stacks.
	crash, _, _ := strings.Cut(readHead(s.path(panicLog), detailBytes), "\n\ngoroutine ")
	for _, log := range []string{s.runscErrors(), clip(crash), s.output.tail(), s.warnings.tail()} {
		if !strings.Contains(summary, log) {
			summary += "\n" + log
		}
	}
	return Death{Detail: summary}
}

// Checkpoint writes the sandbox's state, but for its layers, into dir, without syncing it.
// The sandbox pauses meanwhile, and goes on even after a failure, as do the streams
// of a link that Resumes. A full disk gives an error that is syscall.ENOSPC.
// See also ErrStaleFile.
func (s *Sandbox) Checkpoint(ctx context.Context, dir string) error {
	if err := explainStale(s.whileStopped(ctx, func(sentry *control.Conn) error { return sentry.Checkpoint(ctx, dir) })); err != nil {
		return fmt.Errorf("checkpoint sandbox %s: %w", s.id, err)
	}
	return nil
}

// whileStopped makes a call during which the Sentry stops every task.
func (s *Sandbox) whileStopped(ctx context.Context, call func(*control.Conn) error) (err error) {
	select {
	case s.checkpointing <- struct{}{}:
		defer func() { <-s.checkpointing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if s.sentry.ended() {
		return errors.New("it is not running")
	}
	// User code is paused, so only the call gains from this.
	if err := s.setRates(Limits{}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.setRates(s.record.Spec.Limits)) }()
	return s.callSentry(ctx, call)
}

// Release stops watching and listening, and leaves the sandbox running.
func (s *Sandbox) Release() {
	s.released.Do(func() {
		s.host.mu.Lock()
		if s.host.watched[s.id] == s {
			delete(s.host.watched, s.id)
		}
		s.host.mu.Unlock()
		if s.link != nil {
			if err := s.link.Close(); err != nil && !errors.Is(err, os.ErrClosed) {
				s.host.log.Debug("closing a sandbox's link failed", "sandbox", s.id, "error", err)
			}
		}
		s.tracer.close()
		s.output.close()
		s.warnings.close()
		s.sentry.close()
		s.gofer.close()
	})
}
