package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cellblock/cellblock/jupyter"
)

// labStopWait is how long JupyterLab has between SIGTERM and SIGKILL.
const labStopWait = 20 * time.Second

func findJupyterLab(folder string) (string, error) {
	program, err := exec.LookPath("jupyter-lab")
	if err != nil {
		return "", errors.New(`jupyter-lab is not on the PATH. Activate the environment that has it, or install it:

  pip install jupyterlab jupyterlab_widgets

or

  conda install -c conda-forge jupyterlab jupyterlab_widgets`)
	}
	if leadsThrough(folder, program) {
		return "", fmt.Errorf(`%s is in %s, so a cell could change it and run outside its sandbox. Use a JupyterLab that is installed elsewhere, as by:

  pipx install jupyterlab && pipx inject jupyterlab jupyterlab_widgets`, program, folder)
	}
	return program, nil
}

// pathOutside is a search path of the environment without the places that cells can write to.
func pathOutside(folder, variable string) []string {
	return slices.DeleteFunc(filepath.SplitList(os.Getenv(variable)), func(entry string) bool { return leadsThrough(folder, entry) })
}

// leadsThrough counts a link in the folder too, since code can point it elsewhere.
func leadsThrough(folder, path string) bool {
	path, _ = filepath.Abs(path) // without a path it is beneath no folder
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		if holds(folder, path) {
			return true
		}
	}
	return false
}

// runJupyterLab returns once JupyterLab has ended, by itself or because ctx has.
func (l *lab) runJupyterLab(ctx context.Context, gatewayURL, workspace string) error {
	extension := filepath.Join(l.settings.DataDir, "lab")
	if err := errors.Join(os.RemoveAll(extension), os.CopyFS(extension, jupyter.Extension)); err != nil {
		return fmt.Errorf("unpack the Jupyter Server extension: %w", err)
	}
	arguments := []string{
		"--ServerApp.jpserver_extensions=cellblock_jupyter=True", "--ServerApp.reraise_server_extension_failures=True",
		"--ServerApp.root_dir=" + l.folder, "--GatewayClient.url=" + gatewayURL, "--Cellblock.workspace=" + workspace,
	}
	if os.Geteuid() == 0 && !slices.Contains(l.arguments, "--allow-root") {
		arguments = append(arguments, "--allow-root")
	}
	command := exec.CommandContext(ctx, l.program, append(arguments, l.arguments...)...)
	// Not the workspace: JupyterLab runs what it finds in its working directory,
	// such as language servers, and code could put them there.
	command.Dir = extension
	command.Env = append(os.Environ(), "JUPYTER_GATEWAY_AUTH_TOKEN="+l.settings.Token, // other users can read arguments
		"CELLBLOCK_LAB_FOLDER="+l.folder, "PATH="+strings.Join(pathOutside(l.folder, "PATH"), ":"),
		"PYTHONPATH="+strings.Join(append([]string{extension}, pathOutside(l.folder, "PYTHONPATH")...), ":"))
	if l.hasSudo {
		command.Env = append(command.Env, "KERNEL_SUDO=true")
	}
	command.Stdout, command.Stderr = l.stdout, l.stderr
	// In a group of its own it gets no Ctrl-C, and so stops in order and without a question.
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGTERM) }
	command.WaitDelay = labStopWait
	runtime.LockOSThread() // Pdeathsig follows the thread
	defer runtime.UnlockOSThread()
	if err := command.Run(); err != nil && ctx.Err() == nil {
		return fmt.Errorf("JupyterLab failed, as it says above: %w", err)
	}
	if state := command.ProcessState; state != nil && state.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL {
		_, _ = fmt.Fprintf(l.stderr, "JupyterLab did not stop within %v, and was killed.\n", labStopWait)
	}
	return nil
}
