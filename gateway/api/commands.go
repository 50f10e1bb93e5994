package api

import (
	"context"
	"io"
	"net/http"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/gateway/agent"
	"github.com/cellblock/cellblock/gateway/commands"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/apibody"
	"github.com/cellblock/cellblock/internal/budget"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/remote"
)

const (
	defaultCommandSeconds = 30
	// commandGrace is how long past its timeout a sandbox may take to end a command.
	commandGrace         = time.Minute
	maxCommandInputBytes = 1 << 20
)

type commandModel struct {
	client.CommandInfo
	// ExitCode is null while the command runs.
	ExitCode *int  `json:"exit_code"`
	Written  int64 `json:"output_bytes"`
}

func describeCommand(command link.Command) commandModel {
	model := commandModel{Written: command.Written, CommandInfo: client.CommandInfo{
		ID: command.ID, PID: command.PID, Command: command.Text, Terminal: command.Terminal, Running: command.Exit == nil,
		User: commands.UserOf(command), TimedOut: command.TimedOut, Started: command.Started, Ended: command.Ended,
	}}
	if command.Exit != nil {
		model.ExitCode, model.Signal, model.OutOfMemory = &command.Exit.Code, command.Exit.Signal, command.Exit.OutOfMemory
	}
	return model
}

type commandRequest struct {
	client.CommandOptions
	apibody.NewCommand
}

func (body commandRequest) launch() (remote.Launch, error) {
	seconds := 0.0
	if body.NewCommand.Timeout != nil {
		seconds = *body.NewCommand.Timeout
	} else if !body.Background {
		seconds = defaultCommandSeconds
	}
	timeout, err := duration("timeout", seconds)
	return remote.Launch{Env: body.Env, Dir: body.Dir, CommandSpec: link.CommandSpec{
		Script: body.Command, Argv: body.Argv, Stdin: body.Stdin != "" || body.KeepStdin, Timeout: timeout, Followed: !body.Background,
	}}, err
}

func (c *sandboxCall) caller() commands.Caller {
	return commands.Caller{Router: c.router, Request: c.Request, Kernel: c.k}
}

func runCommand(w http.ResponseWriter, c *sandboxCall) error {
	body := commandRequest{CommandOptions: client.CommandOptions{MaxOutputBytes: defaultCommandOutputBytes}}
	if err := web.ReadJSON(w, c.Request, &body); err != nil {
		return err
	}
	c.user = body.User
	launch, err := body.launch()
	if err != nil {
		return err
	}
	c.require((body.Command == "") != (len(body.Argv) == 0), "the body needs either command, for the shell, or argv")
	c.require(!body.Background || !body.Stream, "a background command is streamed from its output route")
	c.require(body.MaxOutputBytes >= 0 && body.MaxOutputBytes <= maxCommandOutputBytes, "max_output_bytes must be from 0 to %d", maxCommandOutputBytes)
	answer := c.commandAnswer(w, body.Stream || wantsEvents(c.Request), body.Encoding, int64(body.MaxOutputBytes))
	sandbox, err := c.connect()
	if err != nil {
		return err
	}
	command, err := c.caller().Start(sandbox, launch)
	id, isWanted := command.ID, false
	defer func() {
		if id != "" && !isWanted {
			c.abandonCommand(id)
		}
	}()
	if err == nil && body.Stdin != "" {
		// A command may well end without reading it.
		if err = sandbox.Input(c.Context(), id, []byte(body.Stdin), !body.KeepStdin); remote.CauseOf(err) == link.CauseConflict {
			err = nil
		}
	}
	if err != nil {
		return commands.Explain(c.k, id, err)
	}
	if isWanted = body.Background; isWanted {
		return web.WriteJSON(w, http.StatusAccepted, describeCommand(command.Command))
	}
	ctx := c.Context()
	if launch.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, launch.Timeout+commandGrace,
			web.Errorf(http.StatusGatewayTimeout, "the sandbox did not end the command at its timeout"))
		defer cancel()
	}
	return answer.give(command.Command, 0, func(reading *remote.Reading) (link.Command, error) {
		reading.Follow = true
		ended, err := commands.Read(ctx, c.k, reading, true)
		command.RecordEnd(ended, err)
		isWanted = err == nil
		return ended, err
	})
}

// abandonCommand kills a command whose caller is no longer waiting.
func (c *sandboxCall) abandonCommand(id string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.Context()), commandGrace)
	defer cancel()
	if sandbox, release, err := c.k.Remote(ctx); err == nil {
		defer release()
		_ = sandbox.Forget(ctx, id) // there is no one to tell
	}
}

func listCommands(w http.ResponseWriter, c *sandboxCall) error {
	sandbox, err := c.connect()
	if err != nil {
		return err
	}
	all, err := sandbox.Commands(c.Context())
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusOK, map[string]any{"commands": agent.DescribeEach(all, describeCommand)})
}

func getCommand(w http.ResponseWriter, c *sandboxCall) error {
	sandbox, err := c.connect()
	if err != nil {
		return err
	}
	command, err := sandbox.Command(c.Context(), c.PathValue("command"))
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusOK, describeCommand(command))
}

func forgetCommand(w http.ResponseWriter, c *sandboxCall) error {
	sandbox, err := c.connect()
	if err != nil {
		return err
	}
	return web.NoContent(w, sandbox.Forget(c.Context(), c.PathValue("command")))
}

func commandInput(w http.ResponseWriter, c *sandboxCall) error {
	isLast := c.flag("eof")
	// An unknown length, being negative, counts as the most.
	if err := budget.Of(c.Context()).Take(int64(min(uint64(c.ContentLength), maxCommandInputBytes))); err != nil {
		web.LeaveBody(w)
		return err
	}
	data, err := io.ReadAll(io.LimitReader(c.rawBody(w), maxCommandInputBytes+1))
	if err != nil {
		return err
	} else if len(data) > maxCommandInputBytes {
		return web.Errorf(http.StatusRequestEntityTooLarge, "one request can bring at most %d bytes of input", maxCommandInputBytes)
	}
	sandbox, err := c.connect()
	if err != nil {
		return err
	}
	if err := c.caller().CheckInput(sandbox, c.PathValue("command")); err != nil {
		return err
	}
	err = sandbox.Input(c.Context(), c.PathValue("command"), data, isLast)
	if remote.CauseOf(err) == link.CauseBusy { // not 503, which leaves open whether the bytes were taken
		return web.Errorf(http.StatusTooManyRequests, "%v", err)
	}
	return web.NoContent(w, err)
}

func signalCommand(w http.ResponseWriter, c *sandboxCall) error {
	body := struct {
		Signal string `json:"signal"`
	}{"SIGKILL"}
	if err := web.ReadJSON(w, c.Request, &body); err != nil {
		return err
	}
	signal := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(body.Signal), "SIG"))
	c.require(signal != 0, "signal must be a name such as SIGINT, SIGTERM or SIGKILL, not %.40q", body.Signal)
	sandbox, err := c.connect()
	if err != nil {
		return err
	}
	return web.NoContent(w, sandbox.Signal(c.Context(), c.PathValue("command"), signal))
}
