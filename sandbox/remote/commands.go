package remote

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"strings"
	"syscall"
	"time"

	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/sandbox/link"
)

const (
	// maxArgumentBytes is Linux's limit for one argument or variable.
	maxArgumentBytes = 128<<10 - 1
	// inputPatience is how long input waits for a command that isn't reading.
	inputPatience = 10 * time.Second
	resumePause   = 20 * time.Millisecond
)

// A Launch is a command to start.
type Launch struct {
	link.CommandSpec
	// Env is added to the session's environment.
	Env map[string]string
	// Dir must exist. The default is the session's working directory.
	Dir string
}

func (l Launch) check() error {
	texts := append([]string{l.Script}, l.Argv...)
	for name, value := range l.Env {
		if name == "" || strings.Contains(name, "=") {
			return refuse(link.CauseInvalid, "%.80q can't name an environment variable", name)
		}
		texts = append(texts, name+"="+value)
	}
	for _, text := range texts {
		if len(text) > maxArgumentBytes || strings.Contains(text, "\x00") {
			return refuse(link.CauseInvalid, "a command or variable can't hold a NUL or reach 128 KiB, as %.40q does", text)
		}
	}
	return nil
}

// Start runs a command as the user, once, even if the link breaks meanwhile.
func (c *Client) Start(ctx context.Context, launch Launch) (link.Command, error) {
	if err := launch.check(); err != nil {
		return link.Command{}, err
	}
	session := c.session
	session.Env = map[string]string{}
	maps.Copy(session.Env, c.session.Env)
	if launch.Terminal != nil {
		session.Env["TERM"] = "xterm-256color"
	}
	maps.Copy(session.Env, launch.Env)
	if launch.Dir != "" {
		entry, err := c.Stat(ctx, launch.Dir)
		if cause := CauseOf(err); cause != "" {
			return link.Command{}, refuse(link.CauseInvalid, "the working directory can't be used: %v", err)
		} else if err != nil {
			return link.Command{}, err
		} else if entry.Type != link.TypeDirectory && entry.TargetType != link.TypeDirectory {
			return link.Command{}, refuse(link.CauseInvalid, "the working directory %.300q is not a folder", entry.Path)
		}
		session.Dir = string(entry.Path)
	}
	id := newCommandID(time.Now())
	command, err := c.one(ctx, &session, link.CommandRequest{Action: link.CommandStart, ID: id, Spec: &launch.CommandSpec})
	command.ID = id // also on failure, when the command may have started all the same
	if err == nil {
		c.Observer.StartedCommand(command)
	}
	return command, err
}

func (c *Client) ask(ctx context.Context, session *link.KernelSpec, request link.CommandRequest) ([]link.Command, error) {
	s, response, err := c.open(ctx, link.Request{Op: link.OpCommand, Kernel: session, Command: &request})
	if err == nil {
		s.close()
	}
	return response.Commands, err
}

func (c *Client) one(ctx context.Context, session *link.KernelSpec, request link.CommandRequest) (link.Command, error) {
	commands, err := c.ask(ctx, session, request)
	if err != nil {
		return link.Command{}, err
	}
	if len(commands) != 1 {
		return link.Command{}, fmt.Errorf("%w: %d commands in place of one", link.ErrProtocol, len(commands))
	}
	return commands[0], nil
}

// Commands lists the running and the lately ended commands, oldest first.
func (c *Client) Commands(ctx context.Context) ([]link.Command, error) {
	return c.ask(ctx, nil, link.CommandRequest{Action: link.CommandList})
}

// Command describes one command.
func (c *Client) Command(ctx context.Context, id string) (link.Command, error) {
	return c.one(ctx, nil, link.CommandRequest{Action: link.CommandGet, ID: id})
}

// Signal reaches the command's process group; SIGKILL also reaches a shell's jobs.
func (c *Client) Signal(ctx context.Context, id string, signal syscall.Signal) error {
	_, err := c.ask(ctx, nil, link.CommandRequest{Action: link.CommandSignal, ID: id, Key: rand.Text(), Signal: int(signal)})
	return err
}

// Resize sets the size of a command's terminal.
func (c *Client) Resize(ctx context.Context, id string, size link.WindowSize) error {
	_, err := c.ask(ctx, nil, link.CommandRequest{Action: link.CommandResize, ID: id, Size: size})
	return err
}

// Forget kills a command if it runs, and drops it and its output from the table.
func (c *Client) Forget(ctx context.Context, id string) error {
	_, err := c.ask(ctx, nil, link.CommandRequest{Action: link.CommandRemove, ID: id})
	return err
}

// Input queues data for a command, and with isLast then closes its standard input.
// CauseBusy means that none was queued: once a part is, the rest waits as long as ctx.
func (c *Client) Input(ctx context.Context, id string, data []byte, isLast bool) error {
	for isBegun := false; ; isBegun = true {
		n := min(len(data), link.InputBytes)
		request := link.CommandRequest{Action: link.CommandInput, ID: id, Key: rand.Text(), Data: data[:n], EOF: isLast && n == len(data)}
		_, err := c.ask(ctx, nil, request)
		for began := time.Now(); CauseOf(err) == link.CauseBusy && (isBegun || time.Since(began) < inputPatience); {
			if !wait.Sleep(ctx, resumePause) {
				return ctx.Err()
			}
			_, err = c.ask(ctx, nil, request)
		}
		if data = data[n:]; err != nil || len(data) == 0 {
			return err
		}
	}
}

// A Reading is a place in a command's output, which Attach moves on.
type Reading struct {
	ID     string
	Offset int64
	// Follow waits for more output until the command ends.
	Follow bool
	// Take gets each piece, and how many bytes before it are no longer kept.
	Take func(piece link.Output, dropped int64) error
	// BeforeResume, if set, runs after a cut and before attaching again.
	BeforeResume func()
}

// Attach reads output, across checkpoints, and then describes the command.
func (c *Client) Attach(ctx context.Context, r *Reading) (link.Command, error) {
	for failures := 0; ; failures++ {
		began, offset := time.Now(), r.Offset
		command, err := c.attachOnce(ctx, r)
		if r.Offset != offset || time.Since(began) > 2*resumePause {
			failures = 0
		}
		if !errors.Is(err, ErrCut) || failures == maxResumes {
			return command, err
		}
		time.Sleep(resumePause)
		if r.BeforeResume != nil {
			r.BeforeResume()
		}
	}
}

func (c *Client) attachOnce(ctx context.Context, r *Reading) (command link.Command, err error) {
	s, _, err := c.open(ctx, link.Request{Op: link.OpCommand, Command: &link.CommandRequest{
		Action: link.CommandOutput, ID: r.ID, Offset: r.Offset, Follow: r.Follow,
	}})
	if err != nil {
		return command, err
	}
	defer s.close()
	s.isPatient = r.Follow
	for reader := bufio.NewReader(s); ; {
		piece, err := link.ReadOutput(reader)
		switch {
		case err != nil:
			return command, s.explain(err)
		case piece.Stream == link.StreamEnd:
			r.Offset, s.isPatient = piece.Offset, false
			if err = s.explain(link.ReadJSON(reader, &command)); err == nil && r.Follow && command.Exit == nil {
				err = fmt.Errorf("%w: output ended before its command", link.ErrProtocol)
			}
			return command, err
		}
		dropped := max(0, piece.Offset-r.Offset)
		r.Offset = piece.Offset + int64(len(piece.Data))
		if err := r.Take(piece, dropped); err != nil {
			return command, err
		}
	}
}
