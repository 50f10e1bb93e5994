// Package commands starts and follows commands in a session's sandbox, for every face. It
// audits them, and says what became of those that are gone. It is the server's own package.
package commands

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/remote"
)

// A Caller is one request to one session.
type Caller struct {
	Router  *web.Router
	Request *web.Request
	Kernel  *kernels.Kernel
}

// Remote gives the session's files and commands as an account, or with "" as the image's.
func (c Caller) Remote(account string) (sandbox *remote.Client, release func(), err error) {
	return c.Kernel.RemoteAs(c.Request.Context(), account, c.Request.OnlySession != "")
}

// CheckInput refuses one who may not act as root the input of root's commands.
func (c Caller) CheckInput(sandbox *remote.Client, id string) error {
	refusal := c.Kernel.CheckRoot(c.Request.OnlySession != "")
	if refusal == nil {
		return nil
	}
	if command, err := sandbox.Command(c.Request.Context(), id); err != nil || !command.AsRoot {
		return err
	}
	return refusal
}

// UserOf names the account that a command was started as.
func UserOf(command link.Command) string {
	if command.AsRoot {
		return kernels.RootAccount
	}
	return kernels.UserAccount
}

// A Started is a command that a caller has started.
type Started struct {
	link.Command
	caller Caller
	hash   string
	began  time.Time
}

// Start runs a command. After an error it may run all the same, if it has an ID.
func (c Caller) Start(sandbox *remote.Client, launch remote.Launch) (started Started, err error) {
	started = Started{caller: c, began: time.Now()}
	// A command line may hold a secret, so the log gets its hash, and no error that could quote it.
	if text := cmp.Or(launch.Script, strings.Join(launch.Argv, "\x00")); text != "" {
		started.hash = audit.HashCode(text)
	}
	started.Command, err = sandbox.Start(c.Request.Context(), launch)
	event := audit.Event{Action: "start", Name: started.ID, CodeHash: started.hash}
	if sandbox.IsRoot() {
		event.Detail = "as root"
	}
	if launch.Terminal != nil {
		event.Action = "terminal"
	}
	if err != nil {
		event.Outcome = "failed"
	}
	c.record(event, nil)
	return started, err
}

// Attach finds a command for a caller who may then type into it.
func (c Caller) Attach(sandbox *remote.Client, id string) (link.Command, error) {
	command, err := sandbox.Command(c.Request.Context(), id)
	if err == nil && command.AsRoot {
		err = c.CheckInput(sandbox, id)
	}
	if err == nil {
		c.record(audit.Event{Action: "attach", Name: command.ID}, nil)
	}
	return command, Explain(c.Kernel, id, err)
}

// RecordEnd audits how a command ended, or the error that ended it.
func (s Started) RecordEnd(ended link.Command, err error) {
	event := audit.Event{Action: "end", Name: s.ID, CodeHash: s.hash, Duration: time.Since(s.began)}
	if ended.TimedOut {
		event.Outcome = "timeout"
	} else if ended.Exit != nil {
		event.Outcome = fmt.Sprintf("exit %d", ended.Exit.Code)
	}
	s.caller.record(event, err)
}

func (c Caller) record(event audit.Event, err error) {
	event.Type = audit.Command
	c.Router.Record(c.Request, c.Kernel, event, err)
}

// Read is Kernel.ReadCommand, which also says what took a command that went meanwhile.
func Read(ctx context.Context, k *kernels.Kernel, reading *remote.Reading, keepAwake bool) (link.Command, error) {
	command, err := k.ReadCommand(ctx, reading, keepAwake)
	if loss, isLost := lossOf(k, reading.ID, err); isLost {
		err = cutShort(reading.ID, loss)
	}
	return command, err
}
