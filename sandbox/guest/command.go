package guest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/guest/userfiles"
	"github.com/cellblock/cellblock/sandbox/link"
)

const (
	maxQueuedInput = 2 << 20
	rememberedKeys = 256
	// lingerWait is how long an ended command's children may still add output.
	lingerWait = 50 * time.Millisecond
)

var errCommandEnded = userfiles.Refuse(link.CauseConflict, "the command has ended")

// A command is a process that the host started, in a Unix session of its own.
type command struct {
	id       string
	pid      int
	output   *outputLog
	stdin    *os.File // nil for /dev/null
	terminal *os.File // the pty's master, if it has one
	refusals toldRefusals

	mu          sync.Mutex
	state       link.Command
	isReaped    bool
	keys        []string
	input       []byte
	inputEnded  bool
	isInputBusy bool // a goroutine is writing the input
}

func commandLine(spec link.CommandSpec) []string {
	if len(spec.Argv) > 0 {
		return spec.Argv
	}
	shell := "/bin/bash"
	if _, err := os.Stat(shell); err != nil {
		shell = "/bin/sh"
	}
	if spec.Script == "" {
		return []string{shell}
	}
	return []string{shell, "-c", "--", spec.Script}
}

func startCommand(id string, spec link.CommandSpec, session link.KernelSpec, reaper *reaper) (*command, error) {
	c, argv := &command{id: id, output: newOutputLog(spec.Followed)}, commandLine(spec)
	var theirs, ours [3]*os.File
	var errs [3]error
	if spec.Terminal != nil {
		c.terminal, theirs[0], errs[0] = openTerminal(*spec.Terminal)
		ours[0], ours[1], theirs[1], theirs[2] = c.terminal, c.terminal, theirs[0], theirs[0]
	} else {
		if spec.Stdin {
			theirs[0], ours[0], errs[0] = os.Pipe()
		}
		ours[1], theirs[1], errs[1] = os.Pipe()
		ours[2], theirs[2], errs[2] = os.Pipe()
	}
	defer closeFiles(theirs[:]...)
	var ended <-chan syscall.WaitStatus
	err := errors.Join(errs[:]...)
	if err == nil {
		for _, file := range theirs {
			if !session.AsRoot { // the user must not get at root's terminal
				_ = file.Chown(userID, userID) // or /dev/stdout could not be opened
			}
		}
		c.pid, ended, err = reaper.startRole(launchRole, session, argv, theirs, spec.Terminal != nil)
	}
	if err != nil {
		closeFiles(ours[:]...)
		return nil, fmt.Errorf("start the command: %w", err)
	}
	c.stdin = ours[0]
	c.state = link.Command{
		ID: id, PID: c.pid, Terminal: spec.Terminal != nil, AsRoot: session.AsRoot, Started: time.Now().UTC(),
		Text: fmt.Sprintf("%.500s", cmp.Or(spec.Script, strings.Join(argv, " "))), Tag: fmt.Sprintf("%.100s", spec.Tag),
	}
	go c.watch(ended, spec.Timeout, map[link.Stream]*os.File{link.Stdout: ours[1], link.Stderr: ours[2]})
	return c, nil
}

func (c *command) watch(ended <-chan syscall.WaitStatus, timeout time.Duration, outputs map[link.Stream]*os.File) {
	var collecting sync.WaitGroup
	for stream, file := range outputs {
		if file != nil {
			collecting.Go(func() { c.collect(stream, file) })
		}
	}
	if timeout > 0 {
		defer time.AfterFunc(timeout, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.state.TimedOut = c.signal(int(syscall.SIGKILL)) == nil
		}).Stop()
	}
	exit := describeExit(<-ended, "")
	c.mu.Lock()
	c.isReaped = true
	c.mu.Unlock()
	for _, file := range outputs {
		_ = file.SetReadDeadline(time.Now().Add(lingerWait))
	}
	collecting.Wait()
	// A shell gives the same code when it is a child of it that was killed.
	if exit.OutOfMemory = exit.Code == 128+int(syscall.SIGKILL) && memoryVictim(c.pid) != 0; exit.OutOfMemory {
		c.say(memoryKillText())
	}
	closeFiles(c.stdin)
	c.mu.Lock()
	c.state.Exit, c.state.Ended = &exit, time.Now().UTC()
	c.mu.Unlock()
	c.output.end()
}

// say adds a line of the guest's own to the output.
func (c *command) say(line string) {
	if c.terminal != nil {
		c.output.add(link.Stdout, []byte(line+"\r\n"))
	} else {
		c.output.add(link.Stderr, []byte(line+"\n"))
	}
}

// collect returns once all that the command itself wrote is in the log. What its
// children write later is thrown away, so they neither block nor get SIGPIPE.
func (c *command) collect(stream link.Stream, file *os.File) {
	buffer := make([]byte, link.OutputBytes)
	var err error
	for err == nil {
		var n int
		n, err = file.Read(buffer)
		c.output.add(stream, buffer[:n])
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		if c.terminal == nil { // closing a terminal would hang up on a command that still runs
			closeFiles(file)
		}
		return
	}
	for n, left := 1, pipeBytes; n > 0 && left > 0; left -= n { // the deadline may have come before the last read
		n = 0
		_ = control(file, func(fd int) (err error) { n, err = syscall.Read(fd, buffer); return err })
		c.output.add(stream, buffer[:max(n, 0)])
	}
	_ = file.SetReadDeadline(time.Time{})
	go func() {
		_, _ = io.Copy(io.Discard, file)
		closeFiles(file)
	}()
}

func (c *command) describe() link.Command {
	c.mu.Lock()
	defer c.mu.Unlock()
	state := c.state
	state.Written = c.output.written()
	return state
}

// once acts under the lock, unless a request with this key has succeeded.
func (c *command) once(key string, act func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.Contains(c.keys, key) {
		return nil
	}
	err := act()
	if err == nil {
		c.keys = append(c.keys[max(0, len(c.keys)-rememberedKeys):], key)
	}
	return err
}

func (c *command) kill() {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.signal(int(syscall.SIGKILL))
}

// signal expects the lock. SIGKILL also reaches the jobs that a shell has put in
// groups of their own.
func (c *command) signal(number int) error {
	if c.isReaped {
		return errCommandEnded
	}
	err := syscall.Kill(-c.pid, syscall.Signal(number))
	if errors.Is(err, syscall.ESRCH) {
		return errCommandEnded
	}
	if syscall.Signal(number) == syscall.SIGKILL {
		processes, _ := os.ReadDir("/proc")
		for _, process := range processes {
			if pid, err := strconv.Atoi(process.Name()); err == nil {
				if leader, _ := unix.Getsid(pid); leader == c.pid {
					_ = syscall.Kill(pid, syscall.SIGKILL)
				}
			}
		}
	}
	return err
}

// queueInput expects the lock.
func (c *command) queueInput(data []byte, isLast bool) error {
	switch {
	case c.isReaped:
		return errCommandEnded
	case c.stdin == nil || c.inputEnded:
		return userfiles.Refuse(link.CauseConflict, "the command's standard input is closed")
	case len(c.input)+len(data) > maxQueuedInput:
		return userfiles.Refuse(link.CauseBusy, "the command is not reading its input, and %d bytes are waiting", len(c.input))
	}
	if c.input = append(c.input, data...); isLast && c.terminal != nil {
		c.input = append(c.input, 'D'&0x1f)
	} else {
		c.inputEnded = isLast
	}
	if !c.isInputBusy {
		c.isInputBusy = true
		go c.writeInput()
	}
	return nil
}

func (c *command) writeInput() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.input) > 0 {
		data := c.input[:min(len(c.input), link.InputBytes)]
		c.mu.Unlock()
		_, err := c.stdin.Write(data)
		c.mu.Lock()
		if c.input = c.input[len(data):]; err != nil {
			c.input, c.inputEnded = nil, true
		}
	}
	if c.input, c.isInputBusy = nil, false; c.inputEnded && c.terminal == nil {
		closeFiles(c.stdin)
	}
}
