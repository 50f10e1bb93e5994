package kernels

import (
	"cmp"
	"context"
	"fmt"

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

// giveUpKernel tells the next gateway, should this one stop, to finish replacing
// the kernel. It could not tell a new kernel in the same sandbox from the old.
func (k *Kernel) giveUpKernel() {
	k.record.LinkEpoch = ""
	k.commit()
}

// A rescue keeps a session's files when its kernel can't be replaced.
type rescue struct {
	k *Kernel
	// old has the files, unless it is nil or has ended. record is the one that it ran under.
	old    machine.Machine
	record session.Record
	// saved is nil until save has worked. release lets its snapshot go.
	saved   *session.Checkpoint
	release func()
}

func (k *Kernel) prepareRescue() *rescue {
	return &rescue{k: k, old: k.sandbox.machine, record: k.record, release: func() {}}
}

// save takes a snapshot of the old machine, so that a restart finds the files. It runs without the lock.
func (r *rescue) save() {
	if !machine.IsRunning(r.old) {
		return
	}
	k, point := r.k, newCheckpoint(r.record)
	r.release = k.holdWhileBooting(&point)
	if err := k.m.writeSnapshot(k.tasks.ctx, r.old, machine.Draft{ID: point.Snapshot, Spec: machineSpec(k.image, r.record)}); err != nil {
		k.m.cfg.Log.Error("the files of a session without a kernel were not saved", "session", k.id, "error", err)
		return
	}
	r.saved = &point
}

// postponeOrDie ends the boot that failed. While the old machine has the only copy of the files,
// the session keeps it. Else it dies, and a restart finds the saved files, or those of last.
func (r *rescue) postponeOrDie(d death, last *session.Checkpoint, heading string, cause error) (hasDied bool) {
	if r.saved == nil && machine.IsRunning(r.old) {
		r.k.postpone(d, cause)
		return false
	}
	if r.saved == nil && r.record.Sandbox != "" {
		cause = fmt.Errorf("%w. %s", cause, describeFilesLost(r.record, last))
	}
	r.k.record.Recovery = cmp.Or(r.saved, last)
	r.k.die(fmt.Errorf("%s: %w", heading, cause))
	return true
}

// postpone keeps a sandbox that has no kernel and the only copy of the files, as on a
// full disk. The next request tries again to recover.
func (k *Kernel) postpone(d death, cause error) {
	k.become(live)
	d.isPostponed, k.sandbox.death = true, &d
	err := Refuse(ErrBusy, "%s It can't be replaced just now: %v. Nothing more is lost, and the next request tries again", d.text, cause)
	fate := FateLost
	if k.record.Recovery != nil {
		fate = FateRecovered
	}
	k.failRequests(ending{name: d.name, text: err.Error(), detail: d.detail, fate: fate})
	k.refuseWaiting(anyJob, err)
}
