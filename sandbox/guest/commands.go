package guest

import (
	"net"
	"slices"
	"sync"

	"github.com/cellblock/cellblock/sandbox/guest/userfiles"
	"github.com/cellblock/cellblock/sandbox/link"
)

const (
	maxRunningCommands = 128
	maxEndedCommands   = 64
	maxEndedBytes      = 16 << 20
)

// A commandTable is in the guest so that it outlives the gateway, and sleeps and
// forks with the session.
type commandTable struct {
	mu  sync.Mutex
	all []*command // oldest first
}

func (g *guest) serveCommand(stream net.Conn, request link.Request) {
	asked := request.Command
	if asked == nil {
		asked = &link.CommandRequest{}
	}
	if asked.Action == link.CommandList {
		respond(stream, link.Response{Commands: g.commands.list()}, nil)
		return
	}
	if err := g.handover.refusal(); err != nil && asked.Action == link.CommandStart {
		respond(stream, link.Response{}, err)
		return
	}
	c, err := g.commands.get(request.Kernel, asked, g.reaper)
	if err != nil {
		respond(stream, link.Response{}, err)
		return
	}
	switch asked.Action {
	case link.CommandStart, link.CommandGet, link.CommandOutput:
	case link.CommandInput:
		err = c.once(asked.Key, func() error { return c.queueInput(asked.Data, asked.EOF) })
	case link.CommandSignal:
		err = c.once(asked.Key, func() error { return c.signal(asked.Signal) })
	case link.CommandResize:
		err = c.resize(asked.Size)
	case link.CommandRemove:
		c.kill()
		g.commands.forget(c)
	default:
		err = userfiles.Refuse(link.CauseConflict, "this session began under an older Cellblock, which lacks %q", asked.Action)
	}
	if respond(stream, link.Response{Commands: []link.Command{c.describe()}}, err) && asked.Action == link.CommandOutput {
		if c.output.send(stream, asked.Offset, asked.Follow) {
			_ = link.WriteJSON(stream, c.describe())
		}
	}
}

// get finds the command, and starts it if that is asked and has not been done.
func (t *commandTable) get(session *link.KernelSpec, asked *link.CommandRequest, reaper *reaper) (*command, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.all {
		if c.id == asked.ID {
			return c, nil
		}
	}
	if asked.Action != link.CommandStart || asked.Spec == nil || session == nil {
		return nil, userfiles.Refuse(link.CauseNotFound, "the session has no command %.80q", asked.ID)
	}
	if t.prune() >= maxRunningCommands {
		return nil, userfiles.Refuse(link.CauseBusy, "the session is running %d commands, which is the limit", maxRunningCommands)
	}
	c, err := startCommand(asked.ID, *asked.Spec, *session, reaper)
	if err == nil {
		t.all = append(t.all, c)
	}
	return c, err
}

// prune forgets the commands that ended longest ago, and counts the running ones.
func (t *commandTable) prune() (running int) {
	ended := slices.DeleteFunc(slices.Clone(t.all), func(c *command) bool { return c.describe().Exit == nil })
	slices.SortFunc(ended, func(a, b *command) int { return b.describe().Ended.Compare(a.describe().Ended) })
	running = len(t.all) - len(ended)
	bytes := 0
	for i, old := range ended {
		if bytes += old.output.size(); i >= maxEndedCommands || bytes > maxEndedBytes {
			t.all = slices.DeleteFunc(t.all, func(c *command) bool { return c == old })
		}
	}
	return running
}

func (t *commandTable) list() (described []link.Command) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.all {
		described = append(described, c.describe())
	}
	return described
}

// ledBy finds the command that leads a Unix session, or gives nil.
func (t *commandTable) ledBy(leader int) *command {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range slices.Backward(t.all) {
		if c.pid == leader {
			return c
		}
	}
	return nil
}

func (t *commandTable) forget(gone *command) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.all = slices.DeleteFunc(t.all, func(c *command) bool { return c == gone })
}
