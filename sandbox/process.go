package sandbox

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// process is a pidfd: it can't come to mean another process, and waiting on
// it costs no thread. A nil process is one that has ended.
type process struct {
	pid int
	fd  *os.File
}

func pinProcess(pid int) (*process, error) {
	if pid <= 0 {
		return nil, nil
	}
	fd, err := unix.PidfdOpen(pid, 0)
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
		return nil, nil // gone, or now the id of a thread
	}
	if err != nil {
		return nil, fmt.Errorf("open process %d: %w", pid, err)
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return &process{pid: pid, fd: os.NewFile(uintptr(fd), "pidfd")}, nil
}

// findProcess pins pid if it still belongs to the container.
func findProcess(pid int, container string) (*process, error) {
	p, err := pinProcess(pid)
	if p == nil {
		return nil, err
	}
	// The command line is empty during exec and exit, and for good if a kernel thread has the pid.
	for range 1000 {
		arguments, err := os.ReadFile(procPath(pid, "cmdline"))
		if p.ended() {
			p.reap()
			break
		}
		if err != nil && !errors.Is(err, os.ErrNotExist) && !errors.Is(err, os.ErrPermission) && !errors.Is(err, unix.ESRCH) {
			p.close()
			return nil, err
		}
		if container != "" && bytes.Contains(arguments, []byte("\x00"+container+"\x00")) {
			return p, nil
		}
		if len(arguments) > 0 {
			break
		}
		time.Sleep(2 * time.Millisecond)
	}
	p.close()
	return nil, nil
}

func (p *process) control(use func(fd int)) {
	if p == nil {
		return
	}
	if raw, err := p.fd.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) }) // fails only once closed
	}
}

// signal ignores failure, which shows as a process that doesn't end.
func (p *process) signal(signal unix.Signal) {
	p.control(func(fd int) { _ = unix.PidfdSendSignal(fd, signal, nil, 0) })
}

// reap collects an ended process if it is a child, as orphans are when the
// gateway is a container's first process.
func (p *process) reap() {
	p.control(func(fd int) { _ = unix.Waitid(unix.P_PIDFD, fd, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG, nil) })
}

func (p *process) ended() bool {
	ended := true
	p.control(func(fd int) { ended = readable(uintptr(fd)) })
	return ended
}

func readable(fd uintptr) bool {
	for {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return ready > 0
		}
	}
}

// wait returns nil when the process has ended, and an error at the deadline
// (zero for none) or on close. Only one goroutine may wait.
func (p *process) wait(deadline time.Time) error {
	if p == nil {
		return nil
	}
	raw, err := p.fd.SyscallConn()
	if err == nil {
		err = p.fd.SetReadDeadline(deadline)
	}
	if err == nil {
		err = raw.Read(readable)
	}
	if err != nil {
		return fmt.Errorf("wait for process %d: %w", p.pid, err)
	}
	p.reap()
	return nil
}

func (p *process) close() {
	if p != nil {
		_ = p.fd.Close()
	}
}

// killTree stops p, so that it starts no more children, then ends them and it.
// runsc's have sessions of their own, and are on record only once it is done.
func (p *process) killTree(deadline time.Time) error {
	p.signal(unix.SIGSTOP)
	for patience := time.Now().Add(time.Second); !p.ended() && !p.stopped() && time.Now().Before(patience); {
		time.Sleep(time.Millisecond)
	}
	if p.ended() {
		return nil
	}
	var failures []error
	for _, pid := range children(p.pid) {
		child, err := pinProcess(pid) // a stopped parent reaps nothing, so the pid is still the child's
		child.signal(unix.SIGKILL)
		failures = append(failures, err, child.wait(deadline))
		defer child.close()
		defer child.reap()
	}
	p.signal(unix.SIGKILL)
	for !p.ended() && time.Now().Before(deadline) { // its children are reaped above only after this
		time.Sleep(time.Millisecond)
	}
	return errors.Join(failures...)
}

func (p *process) stopped() bool {
	threads, _ := filepath.Glob(procPath(p.pid, "task/*/stat"))
	for _, thread := range threads {
		if fields := statFields(thread); len(fields) > 0 && fields[0] != "T" {
			return false
		}
	}
	return true
}

func children(pid int) []int {
	lists, _ := filepath.Glob(procPath(pid, "task/*/children"))
	var pids []int
	for _, list := range lists {
		text, _ := os.ReadFile(list) // the thread may have ended
		for field := range strings.FieldsSeq(string(text)) {
			if child, err := strconv.Atoi(field); err == nil {
				pids = append(pids, child)
			}
		}
	}
	return pids
}

// statFields gives a /proc stat file from its third field, the state, on.
func statFields(path string) []string {
	text, _ := os.ReadFile(path)
	return strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))
}

func procPath(pid int, file string) string { return fmt.Sprintf("/proc/%d/%s", pid, file) }
