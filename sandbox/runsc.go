package sandbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

// runsc gets the sandbox's folder and image as descriptors. Their paths are
// then the same for every sandbox, as a restore demands, and short enough for
// runsc's socket, which it would otherwise put in /run.
const (
	folderInRunsc = "/proc/self/fd/3"
	imageInRunsc  = "/proc/self/fd/4"
	layersInRunsc = 5
)

const (
	shell    = "/bin/sh"
	errorLog = "runsc.log"
)

// launchScript records its pid, joins the v1 cgroups named before "--", and
// becomes runsc. A thread that moves itself skips a machine-wide lock that
// can cost milliseconds. For oom_score_adj, see raiseOOMScore.
const launchScript = `set -e
echo $$ >` + folderInRunsc + `/` + launchedFile + `
echo 0 2>/dev/null >/proc/self/oom_score_adj || :
while [ "$1" != -- ]; do echo 0 >"$1/tasks"; shift; done
shift
exec ./runsc "$@"`

// command prepares a runsc command in a session of its own. The caller must
// close its ExtraFiles.
func (s *Sandbox) command(join []string, arguments ...string) (*exec.Cmd, error) {
	folder, err := os.Open(s.dir)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(shell, slices.Concat(
		[]string{"-c", launchScript, "runsc"}, join, []string{"--"},
		runscFlags(s.record.Spec), arguments, []string{s.record.Container})...)
	// The Sentry starts as nobody, who may not be able to walk to the data dir.
	cmd.Dir = s.host.runtimeDir(s.record.Spec.GVisor)
	cmd.Env = []string{"GVISOR_SIDECAR_BINARIES_DIR=/proc/self/cwd/" + helperDir}
	cmd.ExtraFiles = []*os.File{folder}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd, nil
}

// boot runs a runsc command that leaves a sandbox behind, inside the cgroup.
func (s *Sandbox) boot(ctx context.Context, layers map[string]*os.File, arguments ...string) error {
	group := s.record.Cgroup
	var join []string
	if !group.Unified {
		join = group.Folders()
	}
	if s.tracer != nil {
		arguments = append([]string{"--pod-init-config=" + folderInRunsc + "/" + traceAtStart}, arguments...)
	}
	if len(layers) > 0 {
		arguments = append(slices.Clone(arguments), fmt.Sprintf("--pass-fd=%d:%d", layersInRunsc, abi.LayersDescriptor))
	}
	cmd, err := s.command(join, slices.Concat(
		[]string{
			"--log=" + folderInRunsc + "/" + errorLog,
			"--panic-log=" + folderInRunsc + "/" + panicLog,
			// Only this log says why a restore failed late. With no gateway, writes to it just fail.
			"--debug-log=" + folderInRunsc + "/" + sentryFIFO, "--debug-command=boot",
		},
		arguments, []string{"--detach", "--bundle=" + s.dir})...)
	if err != nil {
		return err
	}
	opened := slices.Clone(cmd.ExtraFiles)
	defer func() { closeAll(opened) }()
	var failure error
	open := func(path string, flags int) *os.File {
		f, err := os.OpenFile(path, flags, 0o600)
		opened, failure = append(opened, f), errors.Join(failure, err)
		return f
	}
	cmd.ExtraFiles = append(cmd.ExtraFiles, open(s.host.RootFS(s.record.Spec), os.O_RDONLY))
	if len(layers) > 0 {
		socket, stop, err := offerLayers(layers)
		if err != nil {
			return err
		}
		defer stop()
		cmd.ExtraFiles, opened = append(cmd.ExtraFiles, socket), append(opened, socket)
	}
	// Not /dev/null: runsc gives its standard files to the Sentry's user.
	cmd.Stdin = open(s.path(stdinFile), os.O_RDONLY|os.O_CREATE)
	// As its own reader, the sandbox gets no SIGPIPE when the gateway goes.
	cmd.Stdout = open(s.path(outputFIFO), os.O_RDWR|unix.O_NONBLOCK)
	cmd.Stderr = cmd.Stdout
	if folders := group.Folders(); group.Unified && len(folders) > 0 {
		cmd.SysProcAttr.UseCgroupFD = true
		cmd.SysProcAttr.CgroupFD = int(open(folders[0], os.O_RDONLY).Fd())
	}
	if failure != nil {
		return failure
	}
	return s.run(ctx, cmd)
}

// run runs cmd to its end, or kills it and what it started when ctx ends.
func (s *Sandbox) run(ctx context.Context, cmd *exec.Cmd) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	runsc, err := pinProcess(cmd.Process.Pid)
	if err != nil {
		return errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	defer runsc.close()
	killed := make(chan error, 1)
	spare := context.AfterFunc(ctx, func() { killed <- runsc.killTree(time.Now().Add(killTimeout)) })
	err = cmd.Wait()
	if !spare() {
		return errors.Join(ctx.Err(), <-killed)
	}
	if err == nil {
		return nil
	}
	return reported("runsc: " + cmp.Or(s.runscErrors(), err.Error()))
}

// runscErrors gives the fatal errors of runsc, the gofer and the Sentry.
func (s *Sandbox) runscErrors() string {
	var messages []string
	decoder := json.NewDecoder(strings.NewReader(readHead(s.path(errorLog), 64<<10)))
	for {
		var entry struct{ Msg string }
		if decoder.Decode(&entry) != nil {
			return clip(strings.Join(messages, "; "))
		}
		messages = append(messages, entry.Msg)
	}
}

// findProcesses pins the Sentry and the gofer, whose pids runsc has recorded.
func findProcesses(dir, container string) (sentry, gofer *process, err error) {
	text, err := os.ReadFile(filepath.Join(dir, fmt.Sprintf("%s_sandbox:%[1]s.state", container)))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, nil, err
	}
	var state struct {
		GoferPid int
		Sandbox  struct{ Pid int }
	}
	if json.Unmarshal(text, &state) != nil {
		return nil, nil, nil // runsc didn't get that far
	}
	if sentry, err = findProcess(state.Sandbox.Pid, container); err != nil {
		return nil, nil, err
	}
	if gofer, err = findProcess(state.GoferPid, container); err != nil {
		sentry.close()
		return nil, nil, err
	}
	return sentry, gofer, nil
}

func closeAll(files []*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
