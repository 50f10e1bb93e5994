package kernels

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/sandbox"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/snapshot"
	"github.com/cellblock/cellblock/session"
)

const (
	maxTemplates = 16
	// maxBuilds is low because a build belongs to no session, and so to no quota.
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

func canUseTemplate(image images.Image, record session.Record) bool {
	if image.NoTemplate || !image.Extension {
		return false // only the extension can make clones differ
	}
	for name := range record.Env {
		if slices.ContainsFunc(startupVariables, func(prefix string) bool { return strings.HasPrefix(name+"=", prefix) }) {
			return false
		}
	}
	return true
}

// A template is a snapshot of a clean kernel, and the warm kernels made from it.
type template struct {
	image images.Image
	shape shape
	built chan struct{} // closed once snapshot or err is set

	// Guarded by the templates' lock.
	snapshot string
	err      error
	used     time.Time
	warm     []*machine
	claims   []time.Time // recent ones, which size the pool
}

// templates holds one template for each shape in use.
type templates struct {
	m       *Manager
	ctx     context.Context
	stop    context.CancelFunc
	changed chan struct{}

	mu        sync.Mutex
	byShape   map[shape]*template
	building  int
	lastClaim time.Time
	warmBytes int64 // what one warm kernel was last seen to take
}

// newTemplates finds the templates on disk that are still current.
func newTemplates(m *Manager) *templates {
	ts := &templates{m: m, changed: make(chan struct{}, 1), byShape: map[shape]*template{}, warmBytes: 128 << 20}
	ts.ctx, ts.stop = context.WithCancel(m.ctx)
	named, _ := m.cfg.Images.List() // without images there are no templates to keep
	for _, info := range m.cfg.Snapshots.List() {
		meta, err := readMeta(info)
		at := slices.IndexFunc(named, func(image images.Image) bool { return image.ID == meta.Image })
		if err != nil || !meta.IsTemplate || at < 0 || meta.Sandbox != m.sandboxSpec(named[at].RootFS, meta.Shape) {
			continue
		}
		t := &template{image: named[at], shape: meta.Shape, built: make(chan struct{}), snapshot: info.ID, used: info.Created}
		close(t.built)
		if other := ts.byShape[t.shape]; other == nil || other.used.Before(t.used) {
			ts.byShape[t.shape] = t
		}
	}
	return ts
}

// get returns a shape's template, which may still be being built.
func (ts *templates) get(image images.Image, key shape) *template {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t := ts.byShape[key]
	if t != nil && t.err != nil && time.Since(t.used) < retryTemplateAfter {
		return t
	}
	if t == nil || t.err != nil {
		t = &template{image: image, shape: key, built: make(chan struct{})}
		if ts.ctx.Err() != nil || ts.building >= maxBuilds {
			t.err = errors.New("no template can be built just now")
			close(t.built)
			return t
		}
		ts.building++
		ts.makeRoomLocked()
		ts.byShape[key] = t
		ts.m.tasks.Go(func() { ts.build(t) })
	}
	t.used = time.Now()
	return t
}

func (ts *templates) makeRoomLocked() {
	var oldest *template
	for _, t := range ts.byShape {
		if len(t.warm) == 0 && (oldest == nil || t.used.Before(oldest.used)) {
			oldest = t
		}
	}
	if len(ts.byShape) >= maxTemplates && oldest != nil {
		delete(ts.byShape, oldest.shape)
	}
}

func (ts *templates) build(t *template) {
	m, spec := ts.m, ts.m.sandboxSpec(t.image.RootFS, t.shape)
	ctx, cancel := context.WithTimeoutCause(ts.ctx, bootTimeout, errBootTimeout)
	defer cancel()
	keep := func(id string) { context.AfterFunc(ctx, m.collector.hold(id)) }
	id, err := m.agreeOnTemplate(ctx, spec, t.shape, keep, func() (string, error) {
		id := newID()
		keep(id)
		return id, m.takeTemplate(ctx, id, t, spec)
	})
	ts.mu.Lock()
	ts.building--
	if t.err, t.used = err, time.Now(); err == nil {
		t.snapshot = id
	}
	ts.mu.Unlock()
	close(t.built)
	ts.nudge()
}

func (m *Manager) takeTemplate(ctx context.Context, id string, t *template, spec sandbox.Spec) error {
	// No user's code runs yet, so it needn't be throttled. gVisor shows two CPUs at least anyway.
	unthrottled := spec
	unthrottled.Limits.CPUs, unthrottled.Limits.DiskBytesPerSecond = max(spec.Limits.CPUs, 2), 0
	box, err := m.startCold(ctx, unthrottled, t.shape.kernelSpec(t.image), nil)
	if err != nil {
		return err
	}
	defer m.destroy(box)
	if _, err = askExtension(ctx, box, "preload", map[string]any{"modules": append([]string{}, t.image.Preload...)}); err != nil {
		return err
	}
	paths, err := box.PrivatePaths()
	if err == nil {
		err = whileAlive(ctx, box, answerTimeout, func(ctx context.Context) error { return box.Link().Settle(ctx, paths) })
	}
	if err != nil {
		return err
	}
	return m.writeSnapshot(ctx, box, id, "", snapshotMeta{Image: t.image.ID, Sandbox: spec, Shape: t.shape, IsTemplate: true}, nil)
}

// clone restores a template and makes the kernel unlike its siblings.
func (ts *templates) clone(ctx context.Context, t *template, folders []sandbox.Folder, rehearse bool) (*machine, error) {
	select {
	case <-t.built:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	ts.mu.Lock()
	id, err := t.snapshot, t.err
	ts.mu.Unlock()
	if err != nil {
		return nil, err
	}
	box, err := ts.m.restore(ctx, id, folders)
	if errors.Is(err, snapshot.ErrDamaged) || errors.Is(err, snapshot.ErrNotFound) {
		ts.mu.Lock()
		t.snapshot, t.err, t.used = "", err, time.Time{} // the next start builds it anew
		ts.mu.Unlock()
	}
	if err != nil {
		return nil, err
	}
	return ts.m.bootRestored(ctx, box, id, link.Cursor{Epoch: newID()}, func(box *sandbox.Sandbox) error {
		_, err := askExtension(ctx, box, "renew", renewal{Reseed: true, IsTemplate: true})
		if err == nil && rehearse {
			_, err = askExtension(ctx, box, "rehearse", struct{}{})
		}
		return err
	})
}

// holdBase names the template that a session's snapshot has most in common with.
func (ts *templates) holdBase(key shape) (id string, release func()) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if t := ts.byShape[key]; t != nil && t.snapshot != "" {
		return t.snapshot, ts.m.collector.hold(t.snapshot)
	}
	return "", func() {}
}

func (ts *templates) snapshots() (ids []string) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for _, t := range ts.byShape {
		ids = append(ids, t.snapshot)
	}
	return ids
}

// Prepare builds the default image's template, so the first session is quick too.
func (m *Manager) Prepare(ctx context.Context) error {
	t := m.templates.standing()
	if t == nil {
		return nil
	}
	select {
	case <-t.built:
	case <-ctx.Done():
		return ctx.Err()
	}
	m.templates.mu.Lock()
	defer m.templates.mu.Unlock()
	return t.err
}

// standing is the template of the default image in the default shape, if it has one.
func (ts *templates) standing() *template {
	image, err := ts.m.cfg.Images.Get(DefaultSpec)
	if err != nil || !canUseTemplate(image, session.Record{}) {
		return nil
	}
	return ts.get(image, shapeOf(ts.m.recordOfProfile(session.Record{Image: image.ID}, ts.m.cfg.DefaultProfile)))
}
