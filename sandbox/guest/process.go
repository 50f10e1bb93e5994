package guest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/guest/sudo"
	"github.com/cellblock/cellblock/sandbox/link"
)

const (
	selfPath   = "/.cellblock/guest/cellblock-guest"
	launchRole = "launch"
	kernelRole = "kernel"
	tailBytes  = 4 << 10
)

// A reaper waits for every process, since orphans fall to process 1.
type reaper struct {
	mu      sync.Mutex // held across a fork, so that no child is reaped unknown
	waiting map[int]chan syscall.WaitStatus
	// null is opened once, at the start, since root could put any file in its place.
	null    *os.File
	nullErr error
}

func newReaper() *reaper {
	r := &reaper{waiting: map[int]chan syscall.WaitStatus{}}
	r.null, r.nullErr = os.OpenFile(os.DevNull, os.O_RDWR, 0)
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, syscall.SIGCHLD)
	go func() {
		for range ended {
			r.reap()
		}
	}()
	return r
}

// reap collects ended children, and reports whether any others are left.
func (r *reaper) reap() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			return !errors.Is(err, syscall.ECHILD)
		}
		if waiter, known := r.waiting[pid]; known {
			waiter <- status
			delete(r.waiting, pid)
		}
	}
}

// killAll ends every process but the guest.
func (r *reaper) killAll() {
	for r.reap() {
		_ = syscall.Kill(-1, syscall.SIGKILL)
		time.Sleep(2 * time.Millisecond)
	}
}

// startRole runs the guest's own program as the user or root, in a session of its own, with the
// spec's environment, folder and limits. A nil file stands for /dev/null. With onTerminal,
// standard input becomes the controlling terminal.
func (r *reaper) startRole(role string, spec link.KernelSpec, argv []string, stdio [3]*os.File, onTerminal bool) (int, <-chan syscall.WaitStatus, error) {
	if r.nullErr != nil {
		return 0, nil, r.nullErr
	}
	account := &syscall.Credential{Uid: userID, Gid: userID}
	if spec.AsRoot {
		prepareRoot()
		account = &syscall.Credential{}
	}
	files := make([]uintptr, len(stdio))
	for i, file := range stdio {
		if file == nil {
			file = r.null
		}
		files[i] = file.Fd()
	}
	settings, err := json.Marshal(link.KernelSpec{Dir: spec.Dir, Limits: spec.Limits})
	if err != nil {
		return 0, nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	pid, err := syscall.ForkExec(selfPath, append([]string{selfPath, role, string(settings)}, argv...), &syscall.ProcAttr{
		Dir: "/", Env: environment(spec), Files: files,
		Sys: &syscall.SysProcAttr{Setsid: true, Setctty: onTerminal, Credential: account},
	})
	if err != nil {
		return 0, nil, err
	}
	ended := make(chan syscall.WaitStatus, 1)
	r.waiting[pid] = ended
	return pid, ended, nil
}

func environment(spec link.KernelSpec) []string {
	values := map[string]string{
		"HOME": homeDir, "USER": "user", "LOGNAME": "user", "SHELL": "/bin/bash", "LANG": "C.UTF-8",
		"PATH": homeDir + "/.local/bin:/usr/local/bin:/usr/bin:/bin",
	}
	if maps.Copy(values, spec.Env); spec.AsRoot {
		sudo.ForRoot(values)
	}
	var env []string
	for name, value := range values {
		env = append(env, name+"="+value)
	}
	return env
}

// launch runs as the user or root. It takes on the limits, which must not bind the guest
// itself, and becomes the wanted program.
func launch(role string, args []string) error {
	var spec link.KernelSpec
	if len(args) < 2 || json.Unmarshal([]byte(args[0]), &spec) != nil {
		return errors.New("launch needs its settings and a command")
	}
	if spec.Dir == "" {
		spec.Dir = workDir
	}
	if err := errors.Join(os.MkdirAll(spec.Dir, 0o755), os.Chdir(spec.Dir)); err != nil {
		return err
	}
	program, err := exec.LookPath(args[1])
	if err != nil {
		return err
	}
	if err := takeOnLimits(spec.Limits); err != nil {
		return err
	}
	if role == kernelRole {
		if err := takeRefusals(); err != nil {
			return err
		}
	}
	return syscall.Exec(program, args[1:], os.Environ())
}

func takeOnLimits(limits link.Rlimits) error {
	for resource, limit := range map[int]uint64{
		unix.RLIMIT_NPROC: limits.Processes, unix.RLIMIT_NOFILE: limits.OpenFiles, unix.RLIMIT_FSIZE: limits.FileBytes,
	} {
		if limit > 0 {
			if err := lowerLimit(resource, limit); err != nil {
				return fmt.Errorf("set limit %d: %w", resource, err)
			}
		}
	}
	return nil
}

func lowerLimit(resource int, limit uint64) error {
	var current syscall.Rlimit
	if err := syscall.Getrlimit(resource, &current); err != nil {
		return err
	}
	limit = min(limit, current.Max)
	return syscall.Setrlimit(resource, &syscall.Rlimit{Cur: limit, Max: limit})
}

func describeExit(status syscall.WaitStatus, stderr string) link.Exit {
	if status.Signaled() {
		return link.Exit{Code: 128 + int(status.Signal()), Signal: unix.SignalName(status.Signal()), Stderr: stderr}
	}
	return link.Exit{Code: status.ExitStatus(), Stderr: stderr}
}

// A tail drains a pipe and keeps the end of what came.
type tail struct {
	reader *os.File
	done   chan struct{}

	mu   sync.Mutex // others may write too, but not after the call of text
	kept []byte
}

func newTail() (*os.File, *tail, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	t := &tail{reader: reader, done: make(chan struct{})}
	go func() {
		defer close(t.done)
		defer reader.Close()
		_, _ = io.Copy(t, reader)
	}()
	return writer, t, nil
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.kept = append(t.kept, p[max(0, len(p)-tailBytes):]...)
	t.kept = t.kept[max(0, len(t.kept)-tailBytes):]
	return len(p), nil
}

// text waits at most wait for the writers to close, and returns what was kept.
func (t *tail) text(wait time.Duration) string {
	_ = t.reader.SetReadDeadline(time.Now().Add(wait))
	<-t.done
	return strings.TrimSpace(strings.ToValidUTF8(string(t.kept), ""))
}
