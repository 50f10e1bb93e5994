package kernels

import (
	"context"
	"slices"
	"time"

	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/session"
)

// frozen is a machine whose kernel is being replaced, and which has the user's files.
type frozen struct {
	box machine.Machine
	machine.Files
}

// freeze makes a machine's files hold still. It fails if they are out of reach.
func freeze(ctx context.Context, box machine.Machine) (*frozen, error) {
	if !machine.IsRunning(box) {
		return nil, link.ErrClosed
	}
	files, err := box.Freeze(ctx)
	if err != nil {
		return nil, err
	}
	return &frozen{box, files}, nil
}

func running(commands []link.Command) []link.Command {
	return slices.DeleteFunc(slices.Clone(commands), func(c link.Command) bool { return c.Exit != nil })
}

func isCommand(id string) func(link.Command) bool {
	return func(c link.Command) bool { return c.ID == id }
}

func actionsOf(commands []link.Command) (actions session.Actions) {
	for _, command := range commands {
		actions = actions.With(actionOf(command))
	}
	return actions
}

// rescue saves a sandbox that is about to be given up, so that a restart finds its files.
func (k *Kernel) rescue(ctx context.Context, record session.Record, box machine.Machine) (_ *session.Checkpoint, release func()) {
	if !machine.IsRunning(box) {
		return nil, func() {}
	}
	id := newID()
	point := &session.Checkpoint{ID: id, Snapshot: id, Created: time.Now().UTC(), Timeline: record.Timeline, Run: record.Run}
	release = k.holdWhileBooting(point)
	if err := k.m.writeSnapshot(ctx, box, machine.Draft{ID: id, Spec: machineSpec(k.image, record)}); err != nil {
		k.m.cfg.Log.Error("the files of a session without a kernel were not saved", "session", k.id, "error", err)
		return nil, release
	}
	return point, release
}
