package e2b

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/cellblock/cellblock/gateway/commands"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/remote"
)

// shell is what the SDKs start, with -l. Here a login shell would lose the image's PATH.
const shell = "/bin/bash"

var (
	scriptArgs      = []string{"-l", "-c"}
	interactiveArgs = []string{"-i", "-l"}
	signals         = map[string]syscall.Signal{"SIGNAL_SIGKILL": syscall.SIGKILL, "SIGNAL_SIGTERM": syscall.SIGTERM}
)

type terminalField struct {
	Size link.WindowSize `json:"size"`
}

type startRequest struct {
	Process struct {
		Program string            `json:"cmd"`
		Args    []string          `json:"args"`
		Env     map[string]string `json:"envs"`
		Dir     string            `json:"cwd"`
	} `json:"process"`
	Terminal *terminalField `json:"pty"`
	Tag      string         `json:"tag"`
	Stdin    *bool          `json:"stdin"`
}

func (r startRequest) launch() remote.Launch {
	p := r.Process
	launch := remote.Launch{Env: p.Env, Dir: p.Dir, CommandSpec: link.CommandSpec{Tag: r.Tag, Stdin: r.Stdin == nil || *r.Stdin, Followed: true}}
	if r.Terminal != nil {
		launch.Terminal = &r.Terminal.Size
	}
	switch {
	case p.Program == shell && len(p.Args) == 3 && slices.Equal(p.Args[:2], scriptArgs):
		launch.Script = cmp.Or(p.Args[2], ":")
	case p.Program != shell || !slices.Equal(p.Args, interactiveArgs):
		launch.Argv = append([]string{p.Program}, p.Args...)
	}
	return launch
}

// timeout is how long the caller lets a Connect call last, or 0 for no limit.
func (c *call) timeout() (time.Duration, error) {
	given := cmp.Or(c.Header.Get("Connect-Timeout-Ms"), "0")
	milliseconds, err := strconv.ParseUint(given, 10, 40)
	if err != nil {
		return 0, web.Errorf(http.StatusBadRequest, "the timeout must be a whole number of milliseconds, not %.40q", given)
	}
	return time.Duration(milliseconds) * time.Millisecond, nil
}

// startProcess leaves a command running if its caller goes, but not past the call's deadline.
func startProcess(c *call, client *remote.Client, r startRequest, out *stream) error {
	launch := r.launch()
	var err error
	if launch.Timeout, err = c.timeout(); err != nil {
		return err
	}
	started, err := c.caller().Start(client, launch)
	if err != nil {
		return err
	}
	ended, err := follow(c, started.Command, 0, out)
	if ended.Exit != nil {
		started.RecordEnd(ended, nil)
	} else if remote.CauseOf(err) == link.CauseConflict { // it was cut short; after any other error it may run on
		started.RecordEnd(ended, err)
	}
	return err
}

func connectProcess(c *call, client *remote.Client, r processRequest, out *stream) error {
	command, err := r.find(c, client)
	if err == nil {
		_, err = follow(c, command, command.Written, out)
	}
	return err
}

func processEvent(kind string, body object) []byte {
	return envelope(0, object{"event": object{kind: body}})
}

func follow(c *call, command link.Command, offset int64, out *stream) (link.Command, error) {
	send := func(kind string, body object) error {
		if _, err := out.Write(processEvent(kind, body)); err != nil {
			return gone("the client has stopped reading")
		}
		return nil
	}
	names := map[link.Stream]string{link.Stdout: "stdout", link.Stderr: "stderr"}
	if command.Terminal {
		names[link.Stdout], names[link.Stderr] = "pty", "pty"
	}
	_ = send("start", object{"pid": uint32(command.PID)}) // the reading must begin even so, as the output waits for it
	defer out.beat(processEvent("keepalive", object{}))()
	// The call already holds the session awake. Waking it again would undo a pause.
	ended, err := commands.Read(c.Context(), c.k, &remote.Reading{ID: command.ID, Offset: offset, Follow: true, Take: func(piece link.Output, dropped int64) error {
		if dropped > 0 {
			_ = send("data", object{names[link.Stderr]: fmt.Appendf(nil, "\n[… %d bytes left out …]\n", dropped)})
		}
		return send("data", object{names[piece.Stream]: piece.Data})
	}}, false)
	switch {
	case errors.Is(err, kernels.ErrNotFound):
		return ended, gone("the sandbox was killed while the command ran")
	case err != nil:
		return ended, err
	case ended.Exit == nil:
		return ended, link.ErrProtocol
	case ended.TimedOut:
		return ended, web.Errorf(http.StatusGatewayTimeout, "the command was killed at its timeout")
	}
	return ended, send("end", describeExit(*ended.Exit))
}

func describeExit(exit link.Exit) object {
	code, status := int32(exit.Code), fmt.Sprintf("exit status %d", exit.Code)
	if exit.Signal != "" {
		code, status = -1, fmt.Sprintf("signal: %.20s", exit.Signal)
	}
	end := object{"exitCode": code, "exited": exit.Signal == "", "status": status}
	if code != 0 {
		end["error"] = status
	}
	return end
}

func listProcesses(c *call, client *remote.Client, _ struct{}) (object, error) {
	all, err := client.Commands(c.Context())
	all = slices.DeleteFunc(all, func(command link.Command) bool { return command.Exit != nil })
	processes := make([]object, len(all))
	for i, command := range all {
		args := append(slices.Clone(scriptArgs), command.Text)
		if command.Terminal && command.Text == shell {
			args = interactiveArgs
		}
		processes[i] = object{"pid": uint32(command.PID), "tag": command.Tag, "config": object{"cmd": shell, "args": args}}
	}
	return object{"processes": processes}, err
}

// A processRequest is any call about one running command.
type processRequest struct {
	Process struct {
		PID int    `json:"pid"`
		Tag string `json:"tag"`
	} `json:"process"`
	Input struct {
		Stdin    []byte `json:"stdin"`
		Terminal []byte `json:"pty"`
	} `json:"input"`
	Signal   string        `json:"signal"`
	Terminal terminalField `json:"pty"`
}

func (r processRequest) input() []byte { return slices.Concat(r.Input.Stdin, r.Input.Terminal) }

// find answers not_found also for a command that went with its sandbox, since the SDKs' kill
// takes that code alone to mean that there is nothing to kill.
func (r processRequest) find(c *call, client *remote.Client) (link.Command, error) {
	all, err := client.Commands(c.Context())
	if err != nil {
		return link.Command{}, err
	}
	why := commands.LastLoss(c.k)
	for _, command := range all {
		if command.PID == r.Process.PID || (r.Process.Tag != "" && command.Tag == r.Process.Tag) {
			if command.Exit == nil {
				return command, nil
			}
			why = "It has ended."
		}
	}
	text := fmt.Sprintf("no running command has the pid %d", r.Process.PID)
	if r.Process.Tag != "" {
		text = fmt.Sprintf("no running command has the tag %.80q", r.Process.Tag)
	}
	if why != "" {
		text += ". " + why
	}
	return link.Command{}, web.Errorf(http.StatusNotFound, "%s", text)
}

func (r processRequest) act(c *call, client *remote.Client, action func(id string) error) (object, error) {
	command, err := r.find(c, client)
	if err != nil {
		return nil, err
	}
	return object{}, action(command.ID)
}

func sendInput(c *call, client *remote.Client, r processRequest) (object, error) {
	return r.act(c, client, func(id string) error {
		if err := c.caller().CheckInput(client, id); err != nil {
			return err
		}
		return client.Input(c.Context(), id, r.input(), false)
	})
}

func closeStdin(c *call, client *remote.Client, r processRequest) (object, error) {
	return r.act(c, client, func(id string) error {
		if err := c.caller().CheckInput(client, id); err != nil {
			return err
		}
		return client.Input(c.Context(), id, nil, true)
	})
}

func resizeTerminal(c *call, client *remote.Client, r processRequest) (object, error) {
	return r.act(c, client, func(id string) error { return client.Resize(c.Context(), id, r.Terminal.Size) })
}

func sendSignal(c *call, client *remote.Client, r processRequest) (object, error) {
	signal, isKnown := signals[r.Signal]
	if !isKnown {
		return nil, web.Errorf(http.StatusBadRequest, "the signal must be SIGNAL_SIGKILL or SIGNAL_SIGTERM, not %.40q", r.Signal)
	}
	return r.act(c, client, func(id string) error {
		err := client.Signal(c.Context(), id, signal)
		if remote.CauseOf(err) == link.CauseConflict { // it has just ended
			return web.Errorf(http.StatusNotFound, "%v", err)
		}
		return err
	})
}
