package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/cellblock/cellblock/internal/apibody"
)

// CommandInfo describes a shell command in a session.
type CommandInfo struct {
	ID      string `json:"id"`
	PID     int    `json:"pid"`
	Command string `json:"command"`
	// User is "user" or "root".
	User     string `json:"user"`
	Terminal bool   `json:"terminal"`
	Running  bool   `json:"running"`
	// ExitCode counts once the command has ended. After a signal it is 128 plus the number.
	ExitCode int    `json:"exit_code"`
	Signal   string `json:"signal,omitempty"`
	TimedOut bool   `json:"timed_out"`
	// OutOfMemory says that it was killed at the session's memory limit.
	OutOfMemory bool      `json:"out_of_memory,omitempty"`
	Started     time.Time `json:"started"`
	Ended       time.Time `json:"ended,omitzero"`
}

// A CommandResult is an ended command with its output as text.
type CommandResult struct {
	CommandInfo
	Stdout    string `json:"stdout"`
	Stderr    string `json:"stderr"`
	Truncated bool   `json:"truncated"`
}

// CommandOptions say how to run a command.
type CommandOptions struct {
	Env map[string]string `json:"env,omitempty"`
	Dir string            `json:"cwd,omitempty"`
	// User is as in [Session.As].
	User string `json:"user,omitempty"`
	// Stdin is text to read. With KeepStdin, [Command.Feed] may add more.
	Stdin     string `json:"stdin,omitempty"`
	KeepStdin bool   `json:"keep_stdin,omitempty"`
	// Timeout kills the command. The default is 30 seconds for [Session.RunCommand],
	// and never for [Session.StartCommand]. A negative one means never.
	Timeout time.Duration `json:"-"`
	// MaxOutputBytes caps each stream of a [CommandResult]; 1 MiB by default.
	MaxOutputBytes int `json:"max_output_bytes,omitempty"`
}

func (s *Session) launch(script string, o CommandOptions, background bool) request {
	var timeout *float64
	if o.Timeout != 0 {
		timeout = new(max(0, o.Timeout.Seconds()))
	}
	o.User = cmp.Or(o.User, s.user)
	return s.post("/commands", struct {
		CommandOptions
		apibody.NewCommand
	}{o, apibody.NewCommand{Command: script, Timeout: timeout, Background: background}})
}

// RunCommand runs a shell script to its end. An exit code is not an error. The end
// of ctx, or of the connection, kills it.
func (s *Session) RunCommand(ctx context.Context, script string, o *CommandOptions) (*CommandResult, error) {
	return fetch[CommandResult](ctx, s.client, s.launch(script, orZero(o), false))
}

// A Command is the handle of a command that was started. It outlives the connection.
type Command struct {
	session *Session
	id      string
}

// StartCommand starts a shell script and returns at once.
func (s *Session) StartCommand(ctx context.Context, script string, o *CommandOptions) (*Command, error) {
	info, err := fetch[CommandInfo](ctx, s.client, s.launch(script, orZero(o), true))
	if err != nil {
		return nil, err
	}
	return s.Command(info.ID), nil
}

// Command gives the handle of a command by its id. It makes no request.
func (s *Session) Command(id string) *Command { return &Command{s, id} }

// Commands lists the session's running commands and the last that ended, oldest first.
func (s *Session) Commands(ctx context.Context) ([]CommandInfo, error) {
	return fetchList[CommandInfo](ctx, s.client, s.get("/commands", nil), "commands")
}

// ID is the command's id.
func (c *Command) ID() string { return c.id }

func (c *Command) route() string { return "/commands" + segment(c.id) }

// Info describes the command as it is now.
func (c *Command) Info(ctx context.Context) (*CommandInfo, error) {
	return fetch[CommandInfo](ctx, c.session.client, c.session.get(c.route(), nil))
}

// ErrOutputDropped is output that was gone before it was read: a sandbox keeps
// only a command's last 2 MiB.
var ErrOutputDropped = errors.New("some of the command's output was dropped")

// Follow copies the command's output, byte for byte and from its start, until the
// command ends, through any short break in the connection. It keeps the session awake.
// The end of ctx ends only the copy. With [ErrOutputDropped] it still describes the
// ended command.
func (c *Command) Follow(ctx context.Context, stdout, stderr io.Writer) (info *CommandInfo, err error) {
	r := c.session.get(c.route()+"/output", queryOf("encoding", "base64", "wait", true))
	var dropped int64
	writers := map[string]io.Writer{"stdout": stdout, "stderr": stderr, "gap": io.Discard}
	stream := eventStream{request: r, handle: func(name string, data []byte) error {
		if name == "exit" {
			return last(data, &info)
		}
		if writers[name] == nil {
			return nil
		}
		piece, err := decode[struct {
			Text    []byte `json:"text"`
			Dropped int64  `json:"dropped_bytes"`
		}](data)
		if err == nil {
			dropped += piece.Dropped
			_, err = writers[name].Write(piece.Text)
		}
		return err
	}}
	if err = resume(ctx, func() error { return stream.read(ctx, c.session.client) }); err == nil && dropped > 0 {
		err = fmt.Errorf("%w: %d bytes", ErrOutputDropped, dropped)
	}
	return info, err
}

// Feed copies input to a command that was started with KeepStdin, at the pace that
// the command reads. [ErrConflict] means that it has ended or closed its input. After
// any error, the command may have had only a part.
func (c *Command) Feed(ctx context.Context, input io.Reader) error {
	for piece := make([]byte, 256<<10); ; {
		n, err := input.Read(piece)
		if n > 0 {
			if err := c.sendInput(ctx, bytes.Clone(piece[:n]), false); err != nil { // the transport may hold on to it
				return err
			}
		}
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// CloseStdin ends the command's input.
func (c *Command) CloseStdin(ctx context.Context) error { return c.sendInput(ctx, nil, true) }

func (c *Command) sendInput(ctx context.Context, data []byte, isLast bool) error {
	return retry(ctx, hadNoEffect, func() error {
		return c.session.client.send(ctx, c.session.call(http.MethodPost, c.route()+"/input", queryOf("eof", isLast), bytes.NewReader(data)))
	})
}

// Signal sends a signal, such as "SIGTERM", to the command's process group.
func (c *Command) Signal(ctx context.Context, name string) error {
	return c.session.client.send(ctx, c.session.post(c.route()+"/signal", map[string]string{"signal": name}))
}

// Delete kills the command and forgets it.
func (c *Command) Delete(ctx context.Context) error {
	return c.session.client.send(ctx, c.session.call(http.MethodDelete, c.route(), nil, nil))
}
