package gvisor

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox"
	"github.com/cellblock/cellblock/sandbox/snapshot"
)

// A box is a sandbox as a machine.Machine.
type box struct {
	*sandbox.Sandbox
	p *Provider

	// folding is a lock that obeys a context. The layers stay as they are from a fold to its checkpoint.
	folding chan struct{}
	layers  layers
	tally   atomic.Pointer[tally]
}

func (p *Provider) newBox(s *sandbox.Sandbox, mapped *snapshot.Mapped) *box {
	b := &box{Sandbox: s, p: p, folding: make(chan struct{}, 1), layers: layers{mapped: mapped}}
	b.tally.Store(&tally{})
	p.boxes.Store(s.ID(), b)
	return b
}

func (b *box) lockFolding(ctx context.Context) (unlock func(), err error) {
	select {
	case b.folding <- struct{}{}:
		return sync.OnceFunc(func() { <-b.folding }), nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// Release lets go of the layers too. The sandbox has them open, and writes anew any that are gone at its next save.
func (b *box) Release() {
	b.Sandbox.Release()
	b.forget()
}

func (b *box) Destroy() error {
	defer b.forget()
	return b.Sandbox.Destroy()
}

func (b *box) forget() {
	b.p.boxes.CompareAndDelete(b.ID(), b)
	b.layers.mapped.Release()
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
	return machine.Usage{
		CPU: usage.CPU, MemoryBytes: usage.MemoryBytes, PeakMemoryBytes: usage.PeakMemoryBytes, LayerBytes: b.layerBytes(usage),
		DiskBytes: usage.DiskBytes, FileBytes: usage.FileBytes,
	}, err
}

func (b *box) Notices() []string { return b.LockNotices() }

func (b *box) OnTrace(handle func(machine.TraceEvent)) {
	b.Sandbox.OnTrace(func(event sandbox.TraceEvent) { handle(machine.TraceEvent(event)) })
}

// Save names the template that the snapshot has most in common with.
func (b *box) Save(ctx context.Context, draft machine.Draft) error {
	meta := snapshotMeta{
		Image: draft.Spec.Image.ID, Sandbox: b.Spec(), Shape: shapeOf(draft.Spec),
		KernelInfo: draft.KernelInfo, KernelSession: draft.KernelSession,
	}
	template, release := b.p.templates.holdBase(meta.Shape)
	defer release()
	return b.writeSnapshot(ctx, draft, template, meta)
}
