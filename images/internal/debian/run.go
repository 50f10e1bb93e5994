package debian

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/cellblock/cellblock/images/internal/progress"
)

// toolPath also holds the sbin folders, which a user's PATH lacks on Debian.
const toolPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// supervisor runs its arguments, and kills its own process group if descriptor 3 reaches its
// end first. That is how a build stops when Cellblock is killed; a parent-death signal would
// reach only the first of the tool's processes.
const supervisor = `(read -r _ <&3; kill -KILL 0) >/dev/null 2>&1 &
"$@" 3<&-
status=$?
kill $!
wait $! 2>/dev/null
exit $status`

// run runs one tool to its end, or kills it with all its children when ctx or this process ends.
// Its output is progress, unless stdout is given.
func run(ctx context.Context, display *progress.Display, stdout io.Writer, args []string, env ...string) error {
	program, err := findTool(args[0])
	if err != nil {
		return err
	}
	watched, lifeline, err := os.Pipe()
	if err != nil {
		return err
	}
	defer watched.Close()
	defer lifeline.Close()

	output := newToolOutput(display)
	cmd := exec.CommandContext(ctx, "/bin/sh", append([]string{"-c", supervisor, "sh", program}, args[1:]...)...)
	cmd.ExtraFiles = []*os.File{watched}
	cmd.Dir = "/"
	cmd.Env = append(toolEnv(), env...)
	cmd.Stdout, cmd.Stderr = output, output
	if stdout != nil {
		cmd.Stdout = stdout
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 10 * time.Second

	err = cmd.Run()
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return fmt.Errorf("%s: %w%s", args[0], err, output.explain())
	}
	return nil
}

// toolEnv passes on the proxy settings and nothing else of the host's.
func toolEnv() []string { return append(ProxyEnv(), "PATH="+toolPath, "LC_ALL=C.UTF-8") }

// ProxyEnv returns the host's proxy settings, in lower case.
func ProxyEnv() []string {
	var env []string
	for _, name := range []string{"http_proxy", "https_proxy", "no_proxy"} {
		value := os.Getenv(name)
		if value == "" {
			value = os.Getenv(strings.ToUpper(name))
		}
		if value != "" {
			env = append(env, name+"="+value)
		}
	}
	return env
}

// hints maps a sign in a tool's output to the cure.
var hints = []struct{ sign, cure string }{
	{"NO_PUBKEY", "This machine's debian-archive-keyring package is too old; install version 2023.3 or later."},
	{"is expired", "Check this machine's clock, and that the mirror is kept up to date."},
	{"Failed to fetch", "Check the network, or set http_proxy or CELLBLOCK_DEBIAN_MIRROR."},
}

// toolOutput turns a tool's output into progress, and keeps what an error message needs.
type toolOutput struct {
	progress.Log
	display *progress.Display
	cure    string
}

func newToolOutput(display *progress.Display) *toolOutput {
	o := &toolOutput{display: display}
	o.OnLine = o.follow
	return o
}

func (o *toolOutput) follow(line string) {
	for _, hint := range hints {
		if o.cure == "" && strings.Contains(line, hint.sign) {
			o.cure = hint.cure
		}
	}
	o.display.Detail(line)
}

// explain returns the output's last lines and the likely cure, to follow an error.
func (o *toolOutput) explain() string {
	text := o.Tail()
	if o.cure != "" {
		text += "\n" + o.cure
	}
	return text
}
