package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// killTimeout allows for a large sandbox's memory being freed on a busy machine.
const killTimeout = 30 * time.Second

// Destroy kills the sandbox and leaves no process, mount, cgroup or file. It
// can be repeated, and ends a Checkpoint in progress.
func (s *Sandbox) Destroy() error {
	s.destroying.Lock()
	defer s.destroying.Unlock()
	if s.destroyed {
		return nil
	}
	s.Release()
	defer s.die(Death{Detail: "the sandbox was destroyed"})
	r, err := readRecord(s.dir)
	if err == nil && r.Container != s.record.Container {
		return nil // removed by id, and the id used again
	}
	if err := remove(s.dir, s.record); err != nil {
		return fmt.Errorf("destroy sandbox %s: %w", s.id, err)
	}
	s.destroyed = true
	return nil
}

// Remove is Destroy by id, for orphans and for sandboxes whose start was cut
// short. An unknown id is no error.
func (h *Host) Remove(id string) error {
	if err := checkID(id); err != nil {
		return err
	}
	if s := h.watching(id); s != nil {
		return s.Destroy()
	}
	r, err := readRecord(h.sandboxDir(id))
	if err == nil || errors.Is(err, errNoRecord) {
		err = remove(h.sandboxDir(id), r)
	}
	if err != nil {
		return fmt.Errorf("remove sandbox %s: %w", id, err)
	}
	return nil
}

// HasEnded reports whether a sandbox is known to be dead, without adopting it.
func (h *Host) HasEnded(id string) bool {
	r, err := readRecord(h.sandboxDir(id))
	if err != nil {
		return errors.Is(err, errNoRecord)
	}
	sentry, gofer, err := findProcesses(h.sandboxDir(id), r.Container)
	if err != nil {
		return false
	}
	defer sentry.close()
	defer gofer.close()
	return sentry.ended()
}

// remove takes the folder last, so that a failed removal stays in List.
func remove(dir string, r record) error {
	if err := errors.Join(killProcesses(dir, r), r.Cgroup.Remove(time.Now().Add(killTimeout))); err != nil {
		return err
	}
	err := os.RemoveAll(dir)
	if errors.Is(err, unix.ENOTEMPTY) { // a checkpoint was just starting
		err = os.RemoveAll(dir)
	}
	return err
}

// killProcesses ends runsc first, since it may be about to start the others.
// Their mounts and the private layer end with them.
func killProcesses(dir string, r record) error {
	if r.Container == "" {
		return nil
	}
	deadline := time.Now().Add(killTimeout)
	pid, _ := strconv.Atoi(strings.TrimSpace(readHead(filepath.Join(dir, launchedFile), 32)))
	runsc, err := findProcess(pid, r.Container)
	if err != nil {
		return err
	}
	defer runsc.close()
	if err := runsc.killTree(deadline); err != nil {
		return err
	}
	sentry, gofer, err := findProcesses(dir, r.Container)
	if err != nil {
		return err
	}
	defer sentry.close()
	defer gofer.close()
	sentry.signal(unix.SIGKILL)
	gofer.signal(unix.SIGKILL)
	return errors.Join(sentry.wait(deadline), gofer.wait(deadline))
}
