package kernels

import (
	"context"
	"errors"
	"time"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/session"
)

var errHalfReplaced = errors.New("it had died or was restarting when the gateway stopped")

// booted is a machine whose kernel answers, and what its session must know of it.
type booted struct {
	machine.Ready
	variables []session.Variable
	// isOwned marks a machine that the session had already.
	isOwned bool
	// hasOldFiles marks a clean kernel beside files that no snapshot of it holds.
	hasOldFiles bool
	// filesLost is why a restart that should have kept the files did not.
	filesLost error
	// notices are for the session's next cell.
	notices []string
}

type bootFunc func(context.Context) (*booted, error)

// An ExtensionError is a refusal by Cellblock's code inside the kernel.
type ExtensionError = machine.ExtensionError

func newID() string { return machine.NewID() }

func cursorOf(record session.Record) link.Cursor {
	return link.Cursor{Epoch: record.LinkEpoch, Received: record.LinkReceived}
}

// bootFresh gets a new machine with a clean kernel.
func (m *Manager) bootFresh(ctx context.Context, image images.Image, record session.Record) (*booted, error) {
	folders, err := m.folders(record)
	if err != nil {
		return nil, err
	}
	ready, err := m.cfg.Machines.Fresh(ctx, machineSpec(image, record), folders)
	if err != nil {
		return nil, explainActivation(err)
	}
	return &booted{Ready: ready}, nil
}

func explainActivation(err error) error {
	if refused := (*ExtensionError)(nil); errors.As(err, &refused) {
		return Refuse(ErrInvalid, "the environment or working directory can't be applied: %s", refused.Value)
	}
	return err
}

// bootCheckpoint restores a snapshot as a new timeline.
func (m *Manager) bootCheckpoint(ctx context.Context, image images.Image, record session.Record, point session.Checkpoint, how machine.Renewal) (*booted, error) {
	return m.bootSnapshot(ctx, record, point.Snapshot, machine.NewCursor(), func(box machine.Machine) error { return renew(ctx, image, box, how) })
}

func renew(ctx context.Context, image images.Image, box machine.Machine, how machine.Renewal) error {
	if !image.Extension {
		return nil
	}
	return machine.Renew(ctx, box, how)
}

// bootAsleep restores a sleeping session, which goes on as if it never stopped.
// Without a link to go on with, it was put back to a checkpoint when its node was lost.
func (m *Manager) bootAsleep(ctx context.Context, image images.Image, record session.Record) (*booted, error) {
	if record.LinkEpoch == "" {
		return m.bootCheckpoint(ctx, image, record, *record.Asleep, machine.Renewal{})
	}
	return m.bootSnapshot(ctx, record, record.Asleep.Snapshot, cursorOf(record), func(machine.Machine) error { return nil })
}

func (m *Manager) bootSnapshot(ctx context.Context, record session.Record, id string, at link.Cursor, prepare func(machine.Machine) error) (*booted, error) {
	box, notice, err := m.restoreFor(ctx, record, id)
	if err != nil {
		return nil, err
	}
	return m.finishing(box, func() (*booted, error) {
		if err := prepare(box); err != nil {
			return nil, err
		}
		got, err := attach(ctx, box, at)
		if err == nil {
			got.Notice = notice
			got.variables, err = m.snapshotVariables(id)
		}
		return got, err
	})
}

func (m *Manager) bootAdopted(ctx context.Context, box machine.Machine, record session.Record) (*booted, error) {
	if box == nil {
		return nil, link.ErrClosed
	}
	if record.LinkEpoch == "" {
		return nil, errHalfReplaced
	}
	// It is silent until it has written any checkpoint that the last gateway asked for.
	ready, err := machine.Attach(ctx, box, cursorOf(record), machine.BootTimeout)
	if err != nil {
		return nil, err
	}
	got := &booted{Ready: ready, isOwned: true}
	for { // a store that has just failed must not cost the session its kernel
		if got.variables, err = m.cfg.Book.Variables(ctx, record.ID); err == nil || ctx.Err() != nil {
			return got, nil
		}
		time.Sleep(200 * time.Millisecond)
	}
}

// finishing destroys a new sandbox if the rest of its boot fails.
func (m *Manager) finishing(box machine.Machine, rest func() (*booted, error)) (*booted, error) {
	got, err := rest()
	if err != nil {
		m.destroy(box)
		return nil, err
	}
	return got, nil
}

func attach(ctx context.Context, box machine.Machine, at link.Cursor) (*booted, error) {
	ready, err := machine.Attach(ctx, box, at, machine.AnswerTimeout)
	if err != nil {
		return nil, err
	}
	return &booted{Ready: ready}, nil
}

func (m *Manager) destroy(box machine.Machine) {
	m.flushAudit()
	if err := box.Destroy(); err != nil {
		m.cfg.Log.Error("a sandbox was not fully removed", "sandbox", box.ID(), "error", err)
	}
}
