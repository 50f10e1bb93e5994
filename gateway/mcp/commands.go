package mcp

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/render"
	"github.com/cellblock/cellblock/internal/wait"
)

const (
	// firstWait lets a command that fails at once say so in the reply that started it.
	firstWait   = 500 * time.Millisecond
	killWait    = 10 * time.Second
	commandPoll = 100 * time.Millisecond
	// streamBytes leaves room in a reply for both streams, and for how the command stands.
	streamBytes = maxTextBytes/2 - 300
)

const commandDescription = `Act on the commands that run in the background. The actions:
- list: running and lately ended commands.
- read: a command's output from offset, and its exit code once it has ended.
- input: send text to its standard input.
- kill: end it and its children.`

type runArguments struct {
	Command    string  `json:"command" jsonschema:"A shell script."`
	Timeout    float64 `json:"timeout,omitempty" jsonschema:"Seconds until it is killed; 30 by default, and never in the background."`
	Background bool    `json:"background,omitempty" jsonschema:"Return at once with an id for the command tool. For servers and long jobs."`
	Target
}

type commandArguments struct {
	Action string  `json:"action"`
	ID     string  `json:"id,omitempty" jsonschema:"The command's id."`
	Offset int64   `json:"offset,omitempty" jsonschema:"For read: where to go on, as the last reply gave it."`
	Wait   float64 `json:"wait,omitempty" jsonschema:"For read: seconds to wait first for the command to end."`
	Text   string  `json:"text,omitempty" jsonschema:"For input: sent as it is, so end a line with a newline."`
	EOF    bool    `json:"eof,omitempty" jsonschema:"For input: then close standard input."`
	Target
}

func runCommand(ctx context.Context, session *client.Session, a runArguments) (*reply, error) {
	timeout, err := durationOf("timeout", a.Timeout)
	if err != nil {
		return nil, err
	}
	if a.Background {
		command, err := session.StartCommand(ctx, a.Command, &client.CommandOptions{Timeout: timeout, KeepStdin: true})
		if err != nil {
			return nil, err
		}
		answer, err := readCommand(ctx, command, 0, firstWait)
		if err != nil {
			return nil, fmt.Errorf("the command %s was started, but could not be read: %w", command.ID(), err)
		}
		return answer, nil
	}
	result, err := session.RunCommand(ctx, a.Command, &client.CommandOptions{Timeout: timeout, MaxOutputBytes: streamBytes})
	if err != nil {
		return nil, err
	}
	return describeCommand(*result), nil
}

func describeCommand(result client.CommandResult) *reply {
	answer := &reply{isError: result.ExitCode != 0}
	if answer.addLine(result.Stdout); result.Stderr != "" {
		answer.addLine("[stderr]\n" + result.Stderr)
	}
	if result.TimedOut {
		answer.addLine("[killed at its timeout]")
	}
	if !result.Running {
		answer.addLine(fmt.Sprintf("[exit code %d]", result.ExitCode))
	}
	return answer
}

func (c *connection) manageCommand(ctx context.Context, session *client.Session, a commandArguments) (*reply, error) {
	if a.Action == "list" {
		return listCommands(ctx, session)
	}
	if a.ID = strings.TrimSpace(a.ID); a.ID == "" {
		return nil, fmt.Errorf(`%s needs "id", which list gives`, a.Action)
	}
	command := session.Command(a.ID)
	switch a.Action {
	case "input":
		return c.sendInput(ctx, command, a)
	case "kill":
		if err := command.Signal(ctx, "SIGKILL"); errors.Is(err, client.ErrConflict) {
			return new(reply).addLine("The command had ended already."), nil
		} else if err != nil {
			return nil, err
		}
		return new(reply).addLine("Killed the command. Its output can still be read."), awaitEnd(ctx, command, killWait)
	}
	patience, err := durationOf("wait", a.Wait)
	if err != nil {
		return nil, err
	}
	return readCommand(ctx, command, a.Offset, patience)
}

func (c *connection) sendInput(ctx context.Context, command *client.Command, a commandArguments) (*reply, error) {
	if a.Text == "" && !a.EOF {
		return nil, errors.New(`input needs "text" or "eof"`)
	}
	if !c.sessions.options.Sudo {
		if info, err := command.Info(ctx); err != nil {
			return nil, err
		} else if info.User == "root" {
			return nil, errors.New("the command is root's, and this connection has no sudo")
		}
	}
	err := command.Feed(ctx, strings.NewReader(a.Text))
	if err == nil && a.EOF {
		// It may well have ended on the text.
		if err = command.CloseStdin(ctx); a.Text != "" && errors.Is(err, client.ErrConflict) {
			err = nil
		}
	}
	return new(reply).addLine("Sent the input."), err
}

// awaitEnd gives up without an error.
func awaitEnd(ctx context.Context, command *client.Command, patience time.Duration) error {
	for deadline, pause := time.Now().Add(patience), commandPoll; time.Now().Before(deadline); pause = min(pause+commandPoll, time.Second) {
		if info, err := command.Info(ctx); err != nil || !info.Running {
			return err
		}
		if !wait.Sleep(ctx, min(pause, time.Until(deadline))) {
			return ctx.Err()
		}
	}
	return nil
}

func readCommand(ctx context.Context, command *client.Command, offset int64, patience time.Duration) (*reply, error) {
	if err := awaitEnd(ctx, command, patience); err != nil {
		return nil, err
	}
	output, err := command.Output(ctx, &client.OutputOptions{Offset: offset, MaxOutputBytes: streamBytes})
	if err != nil {
		return nil, err
	}
	answer := describeCommand(output.CommandResult)
	if output.DroppedBytes > 0 {
		answer.addLine(fmt.Sprintf("[%d bytes of earlier output are no longer kept.]", output.DroppedBytes))
	}
	if output.Running {
		answer.addLine(fmt.Sprintf("[The command %s is running. Read more with offset %d.]", command.ID(), output.NextOffset))
	}
	return answer, nil
}

func listCommands(ctx context.Context, session *client.Session) (*reply, error) {
	commands, err := session.Commands(ctx)
	answer := new(reply).addLine(fmt.Sprintf("Commands: %d. The oldest come first.", len(commands)))
	for _, command := range commands {
		state := fmt.Sprintf("exit code %d", command.ExitCode)
		if command.Running {
			state = "running"
		}
		answer.addLine(fmt.Sprintf("%s (%s): %s", render.Line(command.ID, 40), state, render.Line(command.Command, 100)))
	}
	return answer, err
}
