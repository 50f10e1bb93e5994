package gvisor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox/snapshot"
)

const (
	maxTemplates = 16
	// maxTenantsTemplates keeps one tenant from pushing out the others'.
	maxTenantsTemplates = 4
	// maxBuilds is low because a build belongs to no session, and so to no quota. It holds apart for the
	// gateway's templates and for tenants', whose code may never get ready. A tenant has one build at a time.
	maxBuilds = 2
	// retryTemplateAfter keeps a full disk from making every start try again.
	retryTemplateAfter = time.Minute
)

// startupVariables begin the names that are read only as a process starts or a
// preloaded library is imported, so a restored kernel would miss them.
var startupVariables = []string{
	"PYTHON", "LD_", "GLIBC_", "MALLOC_", "OMP_", "OPENBLAS_", "MKL_", "NUMEXPR_", "NPY_", "NUMPY_", "PANDAS_",
	"CELLBLOCK_", "MPL", "MATPLOTLIB", "IPYTHON", "JUPYTER_CONFIG", "LANG=", "LC_", "HOME=", "XDG_",
}

func canUseTemplate(spec machine.Spec) bool {
	if spec.Image.NoTemplate || !spec.Image.Extension {
		return false // only the extension can make clones differ
	}
	for name := range spec.Env {
		if slices.ContainsFunc(startupVariables, func(prefix string) bool { return strings.HasPrefix(name+"=", prefix) }) {
			return false
		}
	}
	return true
}

// An owner is whom a template is for. The zero value is everyone.
type owner struct {
	isTenant bool
	tenant   string
}

// ownerOf gives a tenant the templates of its images, and its started ones.
func ownerOf(spec machine.Spec) owner {
	return owner{spec.Image.Owner != "" || spec.Startup.IsDue, cmp.Or(spec.Image.Owner, spec.Startup.Tenant)}
}

// A template is a snapshot of a clean kernel, and the warm kernels made from it.
type template struct {
	image images.Image
	shape shape
	owner owner
	built chan struct{} // closed once snapshot or err is set

	// Guarded by the templates' lock.
	snapshot string
	err      error
	used     time.Time
	warm     []machine.Ready
	claims   []time.Time // recent ones, which size the pool
}

// templates holds one template for each shape in use.
type templates struct {
	p       *Provider
	changed chan struct{}
	// removing keeps a snapshot from being held anew between the look at its use and its removal.
	removing sync.Mutex

	mu        sync.Mutex
	byShape   map[shape]*template
	held      map[string]int // snapshots being built, downloaded or saved against
	building  []owner
	lastClaim time.Time
	warmBytes int64 // what one warm kernel was last seen to take
}

// newTemplates finds the templates on disk that are still current.
func newTemplates(p *Provider) *templates {
	ts := &templates{p: p, held: map[string]int{}, changed: make(chan struct{}, 1), byShape: map[shape]*template{}, warmBytes: 128 << 20}
	named, _ := p.cfg.Images.List() // without images there are no templates to keep
	for _, info := range p.cfg.Store.List() {
		meta, err := p.metaOf(info)
		at := slices.IndexFunc(named, func(image images.Image) bool { return image.ID == meta.Image })
		if err != nil || !meta.IsTemplate || at < 0 || meta.Sandbox != p.specOfShape(named[at].RootFS, meta.Shape) {
			continue
		}
		t := &template{image: named[at], shape: meta.Shape, owner: ownerOf(machine.Spec{Startup: meta.Shape.Startup}), built: make(chan struct{}), snapshot: info.ID, used: info.Created}
		close(t.built)
		if other := ts.byShape[t.shape]; other == nil || other.used.Before(t.used) {
			ts.byShape[t.shape] = t
		}
	}
	return ts
}

// get returns a shape's template, which may still be being built.
func (ts *templates) get(spec machine.Spec) *template {
	key := shapeOf(spec)
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t := ts.byShape[key]
	if t != nil && t.err != nil && time.Since(t.used) < retryTemplateAfter {
		return t
	}
	if t == nil || t.err != nil {
		t = &template{image: spec.Image, shape: key, owner: ownerOf(spec), built: make(chan struct{})}
		if ts.p.ctx.Err() != nil || !ts.mayBuildLocked(t.owner) {
			t.err = errors.New("no template can be built just now")
			close(t.built)
			return t
		}
		ts.building = append(ts.building, t.owner)
		delete(ts.byShape, key) // one that failed
		ts.makeRoomLocked(t.owner)
		ts.byShape[key] = t
		ts.p.tasks.Go(func() { ts.build(t, spec) })
	}
	t.used = time.Now()
	return t
}

func (ts *templates) mayBuildLocked(o owner) bool {
	alike := slices.DeleteFunc(slices.Clone(ts.building), func(other owner) bool { return other.isTenant != o.isTenant })
	return len(alike) < maxBuilds && (!o.isTenant || !slices.Contains(alike, o))
}

func (ts *templates) makeRoomLocked(o owner) {
	all := slices.Collect(maps.Values(ts.byShape))
	if own := slices.DeleteFunc(slices.Clone(all), func(t *template) bool { return t.owner != o }); o.isTenant && len(own) >= maxTenantsTemplates {
		all = own
	} else if len(all) < maxTemplates {
		return
	}
	if all = slices.DeleteFunc(all, func(t *template) bool { return len(t.warm) > 0 }); len(all) > 0 {
		delete(ts.byShape, slices.MinFunc(all, func(a, b *template) int { return a.used.Compare(b.used) }).shape)
	}
}

func (ts *templates) build(t *template, spec machine.Spec) {
	spec.Env, spec.Dir = nil, "" // those of the session that asked first
	ctx, cancel := context.WithTimeoutCause(ts.p.ctx, machine.BootTimeout, machine.ErrBootTimeout)
	defer cancel()
	var releases []func()
	keep := func(id string) {
		ts.removing.Lock()
		defer ts.removing.Unlock()
		ts.mu.Lock()
		defer ts.mu.Unlock()
		releases = append(releases, ts.holdLocked(id))
	}
	id, err := ts.p.agreeOnTemplate(ctx, spec, keep, func() (string, error) {
		id := machine.NewID()
		keep(id)
		return id, ts.p.takeTemplate(ctx, id, spec)
	})
	ts.mu.Lock()
	at := slices.Index(ts.building, t.owner)
	ts.building = slices.Delete(ts.building, at, at+1)
	if t.err, t.used = err, time.Now(); err == nil {
		t.snapshot = id
	}
	ts.mu.Unlock()
	close(t.built)
	ts.nudge()
	for _, release := range releases {
		release()
	}
	ts.removeUnused()
}

func (p *Provider) agreeOnTemplate(ctx context.Context, spec machine.Spec, keep func(id string), build func() (string, error)) (string, error) {
	if p.cfg.AgreeOnTemplate == nil || ownerOf(spec).isTenant { // the bucket would keep a tenant's for ever
		return build()
	}
	identity, err := json.Marshal([]any{p.sandboxSpec(spec), shapeOf(spec), processorFeatures()})
	if err != nil {
		return "", err
	}
	return p.cfg.AgreeOnTemplate(ctx, identity, keep, build)
}

// processorFeatures tells apart machines that may not restore each other's snapshots.
func processorFeatures() []byte {
	info, _ := os.ReadFile("/proc/cpuinfo") // without it, all look alike
	return regexp.MustCompile(`(?m)^(flags|Features)\s*:.*`).Find(info)
}

func (p *Provider) takeTemplate(ctx context.Context, id string, spec machine.Spec) error {
	meta := snapshotMeta{Image: spec.Image.ID, Sandbox: p.sandboxSpec(spec), Shape: shapeOf(spec), IsTemplate: true}
	sandboxSpec := meta.Sandbox
	operators, _ := p.cfg.Images.List() // without them it is only slower
	isOperators := slices.ContainsFunc(operators, func(image images.Image) bool { return image.ID == spec.Image.ID })
	if isOperators && !spec.Startup.IsDue { // no user's code runs, so it needn't be throttled. gVisor shows two CPUs at least anyway
		sandboxSpec.Limits.CPUs, sandboxSpec.Limits.DiskBytesPerSecond = max(spec.Limits.CPUs, 2), 0
	}
	b, err := p.start(ctx, sandboxSpec, nil, func(b *box) error { return machine.StartKernel(ctx, b, spec) })
	if err != nil {
		return err
	}
	defer p.destroy(b)
	b.layers.mapped.IsTenants = ownerOf(spec).isTenant
	if spec.Image.Extension {
		if _, err = machine.AskExtension(ctx, b, "preload", map[string]any{"modules": append([]string{}, spec.Image.Preload...)}); err != nil {
			return err
		}
	}
	save := func() error {
		paths, err := b.PrivatePaths()
		if err == nil {
			err = machine.WhileAlive(ctx, b, machine.AnswerTimeout, func(ctx context.Context) error { return b.Link().MarkTemplate(ctx, paths) })
		}
		if err != nil {
			return err
		}
		return b.writeSnapshot(ctx, machine.Draft{ID: id}, "", meta)
	}
	if spec.Startup.IsDue {
		return p.saveStarted(ctx, b, id, spec, save)
	}
	return save()
}

// clone restores a template and makes the kernel unlike its siblings.
func (ts *templates) clone(ctx context.Context, t *template, folders []machine.Folder, rehearse bool) (machine.Ready, error) {
	select {
	case <-t.built:
	case <-ctx.Done():
		return machine.Ready{}, context.Cause(ctx)
	}
	ts.mu.Lock()
	id, err := t.snapshot, t.err
	ts.mu.Unlock()
	if err != nil {
		return machine.Ready{}, err
	}
	m, notice, err := ts.p.Restore(ctx, id, "", folders)
	if errors.Is(err, snapshot.ErrDamaged) || errors.Is(err, snapshot.ErrNotFound) {
		ts.mu.Lock()
		t.snapshot, t.err, t.used = "", err, time.Time{} // the next start builds it anew
		ts.mu.Unlock()
	}
	if err != nil {
		return machine.Ready{}, err
	}
	got := machine.Ready{Machine: m}
	if t.image.Extension {
		err = machine.Renew(ctx, m, machine.Renewal{Reseed: true, IsTemplate: true})
	}
	if err == nil && rehearse {
		_, err = machine.AskExtension(ctx, m, "rehearse", struct{}{})
	}
	if err == nil {
		got, err = machine.Attach(ctx, m, machine.NewCursor(), machine.AnswerTimeout)
	}
	got.Notice = notice
	return ts.p.unlessFailed(got, err)
}

// holdBase names the template that a session's snapshot has most in common with.
func (ts *templates) holdBase(key shape) (id string, release func()) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if t := ts.byShape[key]; t != nil && t.snapshot != "" {
		return t.snapshot, ts.holdLocked(t.snapshot)
	}
	return "", func() {}
}

func (ts *templates) holdLocked(id string) (release func()) {
	ts.held[id]++
	return func() {
		ts.mu.Lock()
		defer ts.mu.Unlock()
		if ts.held[id]--; ts.held[id] == 0 {
			delete(ts.held, id)
		}
	}
}

// removeUnlessUsed removes any snapshot but a template that is current or held.
func (ts *templates) removeUnlessUsed(id string) error {
	ts.removing.Lock()
	defer ts.removing.Unlock()
	ts.mu.Lock()
	isUsed := ts.held[id] > 0
	maps.DeleteFunc(ts.byShape, func(_ shape, t *template) bool { return t.snapshot == id && t.hasLostImage() })
	for _, t := range ts.byShape {
		isUsed = isUsed || t.snapshot == id
	}
	ts.mu.Unlock()
	if isUsed {
		return nil
	}
	defer ts.p.metas.Delete(id)
	return ts.p.cfg.Store.Remove(id)
}

// hasLostImage says that its tenant's image was deleted, which no template prevents.
func (t *template) hasLostImage() bool {
	if t.image.Owner == "" {
		return false
	}
	_, err := os.Stat(t.image.RootFS)
	return errors.Is(err, os.ErrNotExist)
}

// removeUnused removes the templates that newer ones have replaced.
func (ts *templates) removeUnused() {
	for _, info := range ts.p.cfg.Store.List() {
		if meta, err := ts.p.metaOf(info); err == nil && meta.IsTemplate {
			_ = ts.removeUnlessUsed(info.ID) // the collector tries again, and reports it
		}
	}
}

// Prepare builds the template of the default session, so that the first start is quick too.
func (p *Provider) Prepare(ctx context.Context, node Node) error {
	t := p.templates.standing(node)
	if t == nil {
		return nil
	}
	select {
	case <-t.built:
	case <-ctx.Done():
		return ctx.Err()
	}
	p.templates.mu.Lock()
	defer p.templates.mu.Unlock()
	return t.err
}

// standing is the template of the default session, if it has one.
func (ts *templates) standing(node Node) *template {
	spec, err := node.DefaultMachine()
	if err != nil || !canUseTemplate(spec) {
		return nil
	}
	return ts.get(spec)
}
