package gvisor

import (
	"context"
	"fmt"

	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox"
)

// A box is a sandbox as a machine.Machine.
type box struct {
	*sandbox.Sandbox
	p *Provider
}

func (b *box) Setup() machine.Setup { return setupOf(b.Spec()) }

func (b *box) Err() error {
	select {
	case <-b.Done():
	default:
		return nil
	}
	if b.Death().OutOfMemory {
		return machine.ErrOutOfMemory
	}
	return fmt.Errorf("the sandbox ended: %s", b.Death().Detail)
}

func (b *box) Usage() (machine.Usage, error) {
	usage, err := b.Sandbox.Usage()
	return machine.Usage(usage), err
}

func (b *box) Notices() []string { return b.LockNotices() }

func (b *box) OnTrace(handle func(machine.TraceEvent)) {
	b.Sandbox.OnTrace(func(event sandbox.TraceEvent) { handle(machine.TraceEvent(event)) })
}

// Save names the template that the snapshot has most in common with as its base.
func (b *box) Save(ctx context.Context, draft machine.Draft) error {
	meta := snapshotMeta{
		Image: draft.Spec.Image.ID, Sandbox: b.Spec(), Shape: shapeOf(draft.Spec),
		KernelInfo: draft.KernelInfo, KernelSession: draft.KernelSession,
	}
	base, release := b.p.templates.holdBase(meta.Shape)
	defer release()
	return b.writeSnapshot(ctx, draft.ID, base, meta, draft.Variables)
}
