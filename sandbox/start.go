package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cellblock/cellblock/sandbox/control"
	"github.com/cellblock/cellblock/sandbox/link"
)

// maxHostTasks is a backstop far above the guest's own limit on processes,
// because a Sentry that is refused a thread crashes.
const maxHostTasks = 8192

// Start boots a new sandbox. Its guest dials Link soon after. ctx bounds only
// the call, and after an error nothing is left. A slot of s.Options.Mounts that
// is given no folder gets an empty one.
func (h *Host) Start(ctx context.Context, id string, s Spec, folders ...Folder) (*Sandbox, error) {
	sandbox, err := h.launch(ctx, id, s, folders, nil, "run")
	if err != nil {
		return nil, fmt.Errorf("start sandbox %s: %w", id, err)
	}
	return sandbox, nil
}

// Saved is what a restore reads.
type Saved struct {
	// Dir is what Checkpoint wrote.
	Dir string
	// Layers are all that the sandbox had then, by id, and open for reading alone.
	Layers map[string]*os.File
}

// Restore is Start from a checkpoint, whose Spec s must be.
//
// Memory goes on loading after Restore returns, from files that are already
// open. So the caller may unlink and close them at once, but must not change the
// files in place. If that loading fails the sandbox dies, which Done reports.
func (h *Host) Restore(ctx context.Context, id string, s Spec, from Saved, folders ...Folder) (*Sandbox, error) {
	imageDir, err := filepath.Abs(from.Dir)
	if err != nil {
		return nil, err
	}
	sandbox, err := h.restoreWithPlaceholders(folders, func() (*Sandbox, error) {
		return h.launch(ctx, id, s, folders, from.Layers, "restore", "--background", "--image-path="+imageDir)
	})
	if err != nil {
		return nil, fmt.Errorf("restore sandbox %s: %w", id, err)
	}
	return sandbox, nil
}

func (h *Host) launch(ctx context.Context, id string, spec Spec, folders []Folder, layers map[string]*os.File, arguments ...string) (*Sandbox, error) {
	if err := checkID(id); err != nil {
		return nil, err
	}
	s := h.newSandbox(id)
	if err := s.claim(spec); err != nil {
		return nil, err
	}
	err := s.prepare(folders)
	if err == nil {
		if err = s.boot(ctx, layers, arguments...); err != nil && ctx.Err() == nil {
			if death := s.diagnose(err.Error()); death.Detail != err.Error() {
				err = &gvisorError{text: death.Detail, cause: err}
			}
		}
	}
	if err == nil {
		// Only now, so that a small share of CPU or disk doesn't slow the start.
		err = s.setRates(spec.Limits)
	}
	if err == nil {
		err = s.watch()
	}
	if err == nil {
		s.raiseOOMScore()
		err = os.WriteFile(s.path(readyFile), nil, 0o600)
	}
	if err != nil {
		return nil, errors.Join(err, s.Destroy())
	}
	return s, nil
}

// raiseOOMScore makes the Sentry the OOM killer's first choice, so that the
// sandbox ends whole and the gateway is spared. The largest process is often a
// stub, and a Sentry that loses one can hang. Stubs keep runsc's score of 0.
func (s *Sandbox) raiseOOMScore() {
	if s.sentry.ended() {
		return
	}
	if err := os.WriteFile(procPath(s.sentry.pid, "oom_score_adj"), []byte("1000"), 0); err != nil && !s.sentry.ended() {
		s.host.log.Warn("a sandbox may hang when it runs out of memory", "sandbox", s.id, "error", err)
	}
}

// claim takes the id and writes the record.
func (s *Sandbox) claim(spec Spec) (err error) {
	s.host.runtimesInUse.RLock()
	defer s.host.runtimesInUse.RUnlock()
	if err := s.host.validate(spec); err != nil {
		return err
	}
	if err := os.Mkdir(s.dir, 0o700); errors.Is(err, os.ErrExist) {
		return ErrExists
	} else if err != nil {
		return err
	}
	if s.record, err = s.host.newRecord(s.id, spec); err == nil {
		err = writeJSON(s.path(recordFile), s.record)
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(s.dir))
	}
	return nil
}

func (s *Sandbox) prepare(given []Folder) error {
	spec := s.record.Spec
	folders, who, err := s.fillSlots(given)
	if err != nil {
		return err
	}
	oci, err := ociSpec(spec, s.host.runtimeDir(spec.Guest), s.path(linkDir), folders, who)
	if err != nil {
		return err
	}
	err = errors.Join(
		os.Mkdir(s.path(emptyRootDir), 0o755),
		os.Mkdir(s.path(linkDir), 0o700),
		writeJSON(s.path("config.json"), oci),
		s.record.Cgroup.Create(spec.Limits.MemoryBytes, maxHostTasks))
	if err != nil {
		return err
	}
	return s.listen()
}

func (s *Sandbox) listen() (err error) {
	if s.output, err = followOutput(s.path(outputFIFO), anyLine); err != nil {
		return err
	}
	if s.warnings, err = followOutput(s.path(sentryFIFO), func(line []byte) bool { return !s.changes.takeLine(line) && s.locks.keep(line) }); err != nil {
		return err
	}
	if s.record.Spec.Options.Trace {
		if err := s.listenForTraces(); err != nil {
			return err
		}
	}
	if s.link, err = link.Listen(s.path(linkDir)); err != nil || s.record.Spec.Options.Mounts == "" {
		return err
	}
	// Under the id map of host folders the guest is not its owner. The folders around it keep others out.
	return errors.Join(os.Chmod(filepath.Join(s.path(linkDir), link.SocketName), 0o666), os.Chmod(s.path(linkDir), 0o755))
}

// setRates applies the limits on CPU and disk I/O. The zero Limits lifts them.
func (s *Sandbox) setRates(l Limits) error {
	err := s.record.Cgroup.SetCPUs(l.CPUs)
	if s.record.Spec.Limits.DiskBytesPerSecond > 0 && s.host.disk != "" {
		err = errors.Join(err, s.record.Cgroup.SetDiskRate(s.host.disk, l.DiskBytesPerSecond))
	}
	return err
}

// Adopt takes over a sandbox that an earlier gateway, or Release, left. One
// that has died, or whose start was cut short, comes back with Done closed.
func (h *Host) Adopt(id string) (*Sandbox, error) {
	s, err := h.adopt(id)
	if err != nil {
		return nil, fmt.Errorf("adopt sandbox %s: %w", id, err)
	}
	return s, nil
}

func (h *Host) adopt(id string) (_ *Sandbox, err error) {
	if err := checkID(id); err != nil {
		return nil, err
	}
	if h.watching(id) != nil {
		return nil, errors.New("it is already in use")
	}
	s := h.newSandbox(id)
	if _, err := os.Stat(s.dir); errors.Is(err, os.ErrNotExist) {
		return nil, ErrNotFound
	}
	if s.record, err = readRecord(s.dir); err != nil && !errors.Is(err, errNoRecord) {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.Release()
		}
	}()
	if _, err := os.Stat(s.path(readyFile)); errors.Is(err, os.ErrNotExist) {
		if err := killProcesses(s.dir, s.record); err != nil {
			return nil, err
		}
	}
	// A half-made folder lacks this, and even a dead sandbox has a Link.
	if err := os.MkdirAll(s.path(linkDir), 0o700); err != nil {
		return nil, err
	}
	if err := s.listen(); err != nil {
		return nil, err
	}
	// A gateway that died during a checkpoint left the limit lifted.
	if err := s.setRates(s.record.Spec.Limits); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	if err := s.watch(); err != nil {
		return s, err
	}
	if s.tracer != nil && !s.sentry.ended() {
		s.resumeTraces()
	}
	if err := s.Resume(); !errors.Is(err, control.ErrLateReply) {
		return s, err
	}
	return s, nil // it resumes once it has written its checkpoint
}
