package gvisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/remote"
)

// A started template has its image's start command running. That is the tenant's code, and
// whatever it made up as it began, such as a secret key, is the same in every copy. So each
// tenant has its own, and no copy waits in the warm pool, where no quota would bound it.

// maxStartedBytes bounds one, since it counts toward no tenant's storage.
const maxStartedBytes = 2 << 30

var (
	errNeedsNetwork = errors.New("the start command uses the network, which a template lacks")
	errNeedsSudo    = errors.New("the start command uses sudo, which only a session can have")
)

// canUseStarted is true if the start command can't tell a template from the session's own
// sandbox, and a readiness check says when to take it.
func canUseStarted(spec machine.Spec) bool {
	image := spec.Image
	return spec.Startup.IsDue && image.Start != "" && image.Ready != "" && !image.NoTemplate && (image.Extension || !image.HasKernel()) &&
		len(spec.Env) == 0 && len(spec.Mounts) == 0 && !spec.Isolation.Trace
}

// freshStarted gives a copy of the spec's started template.
func (p *Provider) freshStarted(ctx context.Context, spec machine.Spec) (machine.Ready, error) {
	got, err := p.templates.clone(ctx, p.templates.get(spec), nil, false)
	got.HasStarted = err == nil
	return got, err
}

// saveStarted runs the start command until it is ready, and then calls save. It fails if the command
// has asked for sudo, or for a network that its sessions would have, since they could get another result.
func (p *Provider) saveStarted(ctx context.Context, b *box, id string, spec machine.Spec, save func() error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if spec.Startup.HasNetwork {
		b.Link().HandleOutbound(func(net.Conn, link.Target) { cancel(errNeedsNetwork) })
	}
	b.Link().HandleQuestions(func(question link.Question) link.Answer {
		if question == link.MaySudo {
			cancel(errNeedsSudo)
		}
		return link.Answer{Error: "this sandbox belongs to no session", IsEarly: true}
	})
	err := machine.WhileAlive(ctx, b, machine.BootTimeout, func(ctx context.Context) error {
		return remote.New(b.Link(), spec.StartCommand()).RunStartup(ctx, spec.Image.Start, spec.Image.Ready)
	})
	if err == nil {
		err = save()
	}
	if err = cmp.Or(context.Cause(ctx), err); err != nil {
		return err
	}
	return p.checkStartedSize(id)
}

// checkStartedSize leaves a snapshot that is too large to be removed as unused.
func (p *Provider) checkStartedSize(id string) error {
	info, _ := p.cfg.Store.Get(id)
	size := info.Bytes
	for _, layer := range info.Layers {
		size += layer.Size
	}
	if size > maxStartedBytes {
		return fmt.Errorf("the start command's memory and files take %d MiB, and a template may have %d", size>>20, maxStartedBytes>>20)
	}
	return nil
}
