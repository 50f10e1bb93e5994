// Package fake has machines that live in memory, for tests alone. Each has a guest that
// speaks the real link protocol, and a tiny kernel whose language kernel.go describes. They
// outlive their gateway, and each call to them can be failed or held.
package fake

import (
	"context"
	"errors"
	"fmt"
)

var (
	// ErrInjected is the failure of a call that a Gate has failed.
	ErrInjected = errors.New("an injected fault")
	// ErrKilled is the failure of every call of a killed gateway.
	ErrKilled = errors.New("the gateway was killed")
)

// An Op is a kind of call.
type Op string

// The calls of a provider, a machine, its files and the snapshots.
const (
	Fresh   Op = "fresh"
	Empty   Op = "empty"
	Restore Op = "restore"
	Adopt   Op = "adopt"
	List    Op = "list"
	Destroy Op = "destroy" // and Provider.Remove

	Prepare     Op = "prepare"
	Shrink      Op = "shrink"
	Save        Op = "save"
	Secure      Op = "secure" // the rest of a Save, after its draft's OnTaken
	Pause       Op = "pause"
	Resume      Op = "resume"
	FindProcess Op = "find process"
	Freeze      Op = "freeze"
	Thaw        Op = "thaw"
	CopyFiles   Op = "copy files"

	ReadSnapshot   Op = "read snapshot"
	RemoveSnapshot Op = "remove snapshot"
)

// Each message on a link is a call too. One that fails breaks its stream, and the gateway tries again.
const (
	Attach      Op = "link messages"
	StartKernel Op = "link start"
	Interrupt   Op = "link interrupt"
	Ask         Op = "link ask"
	// ToGuest and FromGuest are the messages that follow such a request.
	ToGuest   Op = "to guest"
	FromGuest Op = "from guest"
)

// A Call is something that a gateway does outside its own memory.
type Call struct {
	Node string
	Op   Op
	// Subject is the id of the machine, or else of the snapshot, if there is one.
	Subject string
	// Detail is the type of a Jupyter message, the op of a cellblock_request, or "exit".
	Detail string
}

// An Outcome is what is to become of a call.
type Outcome int

// The outcomes.
const (
	Proceed Outcome = iota
	Fail
	// FailAfter has the call take effect, as far as its contract lets a failed one.
	FailAfter
)

// A Gate decides each call's outcome. It may hold the call, and gives Fail if ctx ends meanwhile.
type Gate func(ctx context.Context, call Call) Outcome

// A Process is one run of a gateway, as all that is outside it knows it.
type Process struct {
	node  string
	gate  Gate
	alive context.Context
	kill  context.CancelFunc
}

// NewProcess makes a process whose calls all pass the gate.
func NewProcess(node string, gate Gate) *Process {
	p := &Process{node: node, gate: gate}
	p.alive, p.kill = context.WithCancel(context.Background())
	return p
}

// Kill makes all calls fail without effect, also those that are held.
func (p *Process) Kill() { p.kill() }

// Context ends at Kill.
func (p *Process) Context() context.Context { return p.alive }

// IsAlive is true until Kill.
func (p *Process) IsAlive() bool { return p.alive.Err() == nil }

// Do makes a call, if the gate lets it.
func (p *Process) Do(ctx context.Context, op Op, subject string, effect func() error) error {
	outcome := p.pass(ctx, Call{Op: op, Subject: subject})
	if outcome != Fail {
		if err := effect(); err != nil || outcome == Proceed {
			return err
		}
	}
	switch {
	case !p.IsAlive():
		return ErrKilled
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	return fmt.Errorf("%s: %w", op, ErrInjected)
}

func (p *Process) pass(ctx context.Context, call Call) Outcome {
	if ctx.Err() != nil || !p.IsAlive() {
		return Fail
	}
	held, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.alive, cancel)()
	call.Node = p.node
	if outcome := p.gate(held, call); p.IsAlive() {
		return outcome
	}
	return Fail
}
