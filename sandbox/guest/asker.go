package guest

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

const (
	maxAncestors = 64
	// maxRefusalsTold bounds the different refusals that one command or run is told of.
	maxRefusalsTold = 10
)

// An asker is the process behind a look-up or a connection.
type asker struct {
	pid     int // 0 if it has closed its socket
	command *command
	context *contextKernel
	// isApart is false for the kernel and all that it started, whose refusals the host puts in a cell.
	isApart bool
}

// askerAt finds who has a socket of the given type on a local port.
func (g *guest) askerAt(kind int, port uint16) asker {
	pid, _ := unix.PrctlRetInt(abi.SocketOwner, uintptr(kind), uintptr(port), 0, 0)
	if pid <= 0 { // it is a cell's only if it can't have been a command's
		return asker{isApart: slices.ContainsFunc(g.commands.list(), func(c link.Command) bool { return time.Since(cmp.Or(c.Ended, time.Now())) < time.Second })}
	}
	k, _ := g.runningKernel() // a command needs none
	// The kernel and each command lead a Unix session. An orphan is still in it, and a child on a new terminal has an ancestor there.
	for at, left := pid, maxAncestors; at > 1 && left > 0; left-- {
		var leader int
		at, leader = familyOf(at)
		if k != nil && leader == k.pid {
			return asker{pid: pid}
		}
		if c := g.commands.ledBy(leader); c != nil {
			return asker{pid: pid, command: c, isApart: true}
		}
		if k := g.contexts.ledBy(leader); k != nil {
			return asker{pid: pid, context: k, isApart: true}
		}
	}
	return asker{pid: pid, isApart: true}
}

// lookUp is the target for a name.
func (a asker) lookUp(name string) link.Target {
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", a.pid)) // it may have ended
	port := link.PortNamedWith(name, string(line))
	if port == 0 && a.command != nil {
		port = link.PortNamedWith(name, a.command.describe().Text)
	}
	return link.Target{Host: name, IsApart: a.isApart, LikelyPort: port}
}

// tell puts a refusal in the asker's output, before the asker learns of it.
func (a asker) tell(refusal string) {
	switch {
	case a.command != nil && a.command.describe().Exit == nil && a.command.refusals.admit(refusal):
		a.command.say("[Cellblock] " + refusal)
	case a.context != nil:
		if r := a.context.listener(); r != nil && r.refusals.admit(refusal) {
			r.outbox.put(wire.Notice("", []byte("{}"), refusal).Parts())
		}
	}
}

// toldRefusals are those that a command, or a context's run, has had.
type toldRefusals struct {
	mu    sync.Mutex
	texts []string
}

// admit is false for a refusal that was told already, or is one too many.
func (t *toldRefusals) admit(refusal string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.texts) >= maxRefusalsTold || slices.Contains(t.texts, refusal) {
		return false
	}
	t.texts = append(t.texts, refusal)
	return true
}
