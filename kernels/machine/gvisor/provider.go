// Package gvisor provides machines that are gVisor sandboxes, with the templates and the warm
// pool that they start from. It is the server's own package, with no promise of stability.
package gvisor

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox"
	"github.com/cellblock/cellblock/sandbox/snapshot"
)

// Config is what a Provider is built from. It closes none of these.
type Config struct {
	Host    *sandbox.Host
	Store   *snapshot.Store
	Images  *images.Store
	DataDir string
	Log     *slog.Logger

	// PoolSize is how many warm kernels of the default image are always kept.
	// Demand adds to it, within PoolMemoryBytes; zero bytes turns the pool off.
	PoolSize        int
	PoolMemoryBytes int64

	// AgreeOnTemplate, if set, gives the id of the template that all nodes use for an identity,
	// once that is in Store. It may build one, and calls keep before it downloads one. It is not
	// asked about a tenant's templates, which each node makes for itself.
	AgreeOnTemplate func(ctx context.Context, identity []byte, keep func(id string), build func() (string, error)) (string, error)
}

// A Provider is the machine.Provider of one data folder.
type Provider struct {
	cfg       Config
	ctx       context.Context // of the work that no session asked for
	cancel    context.CancelFunc
	tasks     sync.WaitGroup
	starts    chan struct{} // one token for each sandbox being started
	templates *templates
	metas     sync.Map // each snapshot's snapshotMeta, by id
	boxes     sync.Map // those that hold layers, by id
}

// New finds the templates on disk that are still current. The pool is empty until KeepWarm.
func New(cfg Config) *Provider {
	p := &Provider{cfg: cfg, starts: make(chan struct{}, 2*runtime.NumCPU())}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.templates = newTemplates(p)
	return p
}

// StopPreparing ends the building of templates and the filling of the pool.
func (p *Provider) StopPreparing() {
	p.templates.mu.Lock() // so that no build begins after it
	defer p.templates.mu.Unlock()
	p.cancel()
}

// Close destroys the warm kernels, and leaves sessions' sandboxes as they are.
func (p *Provider) Close() error {
	p.StopPreparing()
	p.tasks.Wait()
	p.templates.drain()
	return nil
}

// Fresh gives a warm kernel, one from a template, or else a cold one.
func (p *Provider) Fresh(ctx context.Context, spec machine.Spec, folders []machine.Folder) (machine.Ready, error) {
	activate := func(got machine.Ready) (machine.Ready, error) {
		if !spec.Image.Extension {
			return got, nil
		}
		return p.unlessFailed(got, machine.Activate(ctx, got.Machine, spec.Env, spec.Dir))
	}
	if canUseStarted(spec) {
		got, err := p.freshStarted(ctx, spec)
		if err == nil {
			return activate(got)
		}
		if ctx.Err() != nil {
			return machine.Ready{}, err
		}
		p.cfg.Log.Info("no template has the start command, so the session runs it", "image", spec.Image.Name, "error", err)
	}
	if spec.Startup = (machine.Startup{}); canUseTemplate(spec) {
		got, err := p.templates.take(ctx, spec, folders)
		if err == nil {
			return activate(got)
		}
		if ctx.Err() != nil {
			return machine.Ready{}, err
		}
		p.cfg.Log.Warn("no template, so a kernel starts cold", "image", spec.Image.Name, "error", err)
	}
	b, err := p.start(ctx, p.sandboxSpec(spec), folders, func(b *box) error { return machine.StartKernel(ctx, b, spec) })
	if err != nil {
		return machine.Ready{}, err
	}
	return p.unlessFailed(machine.Attach(ctx, b, machine.NewCursor(), machine.AnswerTimeout))
}

// Empty starts a sandbox that has only its guest.
func (p *Provider) Empty(ctx context.Context, spec machine.Spec, folders []machine.Folder) (machine.Machine, error) {
	b, err := p.start(ctx, p.sandboxSpec(spec), folders, func(*box) error { return nil })
	if err != nil {
		return nil, err
	}
	return b, nil
}

// start boots a sandbox. prepare counts as part of the start.
func (p *Provider) start(ctx context.Context, spec sandbox.Spec, folders []machine.Folder, prepare func(*box) error) (*box, error) {
	done, err := p.waitToStart(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	started, err := p.cfg.Host.Start(ctx, machine.NewID(), spec, hostFolders(folders)...)
	if err != nil {
		return nil, fmt.Errorf("start a sandbox: %w", err)
	}
	b := p.newBox(started, p.cfg.Store.NewMapped())
	if err := prepare(b); err != nil {
		p.destroy(b)
		return nil, err
	}
	return b, nil
}

// Restore verifies a snapshot and starts a sandbox from it, under the gVisor and the image
// that it was taken with.
func (p *Provider) Restore(ctx context.Context, id, newID string, folders []machine.Folder) (machine.Machine, string, error) {
	info, meta, err := p.read(id)
	if err != nil {
		return nil, "", err
	}
	done, err := p.waitToStart(ctx)
	if err != nil {
		return nil, "", err
	}
	defer done()
	dir, release, err := p.cfg.Store.Checkout(ctx, id)
	if err != nil {
		return nil, "", Classify(err)
	}
	defer release()
	mapped := p.cfg.Store.NewMapped()
	layers, err := mapped.Open(ctx, id)
	defer func() {
		for _, file := range layers {
			_ = file.Close() // it was only read
		}
	}()
	var restored *sandbox.Sandbox
	if err == nil {
		restored, err = p.cfg.Host.Restore(ctx, cmp.Or(newID, machine.NewID()), meta.Sandbox, sandbox.Saved{Dir: dir, Layers: layers}, hostFolders(folders)...)
	}
	if err != nil {
		mapped.Release()
		return nil, "", Classify(err)
	}
	b := p.newBox(restored, mapped)
	b.tally.Store(&tally{bytes: meta.LayerBytes, at: sandbox.Usage{MemoryBytes: math.MaxInt64}})
	return b, describeChanges(restored.FileChanges(info.Created)), nil
}

// maxStartTurn is how long a start can keep others waiting, since a tenant's kernel may never answer.
const maxStartTurn = 10 * time.Second

// waitToStart keeps a burst of starts from making every one of them slow.
func (p *Provider) waitToStart(ctx context.Context) (done func(), err error) {
	select {
	case p.starts <- struct{}{}:
		leave := sync.OnceFunc(func() { <-p.starts })
		timer := time.AfterFunc(maxStartTurn, leave)
		return func() { timer.Stop(); leave() }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// unlessFailed destroys a new sandbox if the rest of its boot has failed.
func (p *Provider) unlessFailed(got machine.Ready, err error) (machine.Ready, error) {
	if err != nil {
		p.destroy(got.Machine)
		return machine.Ready{}, err
	}
	return got, nil
}

func (p *Provider) destroy(m machine.Machine) {
	if err := m.Destroy(); err != nil {
		p.cfg.Log.Error("a sandbox was not fully removed", "sandbox", m.ID(), "error", err)
	}
}

// Adopt implements machine.Provider.
func (p *Provider) Adopt(id string) (machine.Machine, error) {
	adopted, err := p.cfg.Host.Adopt(id)
	if err != nil {
		return nil, err
	}
	b := p.newBox(adopted, p.cfg.Store.NewMapped())
	if b.Spec().HasLayers {
		b.folding <- struct{}{}
		go b.recount()
	}
	return b, nil
}

// Remove implements machine.Provider.
func (p *Provider) Remove(id string) error {
	if b, found := p.boxes.Load(id); found {
		defer b.(*box).forget()
	}
	return p.cfg.Host.Remove(id)
}

// List implements machine.Provider.
func (p *Provider) List() (all []machine.Listed, err error) {
	ids, err := p.cfg.Host.List()
	for _, id := range ids {
		all = append(all, machine.Listed{ID: id, HasEnded: p.cfg.Host.HasEnded(id)})
	}
	return all, err
}

// Setup implements machine.Provider.
func (p *Provider) Setup(spec machine.Spec) machine.Setup { return setupOf(p.sandboxSpec(spec)) }

// CheckLimits implements machine.Provider.
func (p *Provider) CheckLimits(spec machine.Spec) error {
	for _, shortfall := range p.cfg.Host.Unenforced(p.sandboxSpec(spec)) {
		return fmt.Errorf("%s. To fix: %s", shortfall.What, shortfall.Fix)
	}
	return nil
}

// Disk implements machine.Provider.
func (p *Provider) Disk() (free, total int64) {
	var disk unix.Statfs_t
	if unix.Statfs(filepath.Join(p.cfg.DataDir, "sandboxes"), &disk) != nil {
		return 0, 0
	}
	return int64(disk.Bavail) * disk.Bsize, int64(disk.Blocks) * disk.Bsize
}

// PruneRuntimes removes the old copies of gVisor that no sandbox or snapshot needs.
func (p *Provider) PruneRuntimes() {
	var specs []sandbox.Spec
	for _, info := range p.cfg.Store.List() {
		meta, err := p.metaOf(info)
		if err != nil {
			return // it may need any of them
		}
		specs = append(specs, meta.Sandbox)
	}
	if err := p.cfg.Host.KeepRuntimes(specs); err != nil {
		p.cfg.Log.Error("old copies of gVisor were not removed", "error", err)
	}
}
