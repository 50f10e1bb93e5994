package gvisor

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/kernels/machine"
)

const (
	// demandWindow is how long a start counts toward the pool's size.
	demandWindow = time.Minute
	// refillDelay leaves the cores to the first cell of the session just started.
	refillDelay = 150 * time.Millisecond
)

// A Node says what the pool should hold.
type Node interface {
	// DefaultMachine is that of a session which asks for nothing.
	DefaultMachine() (machine.Spec, error)
	IsShortOfMemory() bool
}

// KeepWarm fills the pool in the background, until StopPreparing or Close.
func (p *Provider) KeepWarm(node Node) { p.tasks.Go(func() { p.templates.keepWarm(node) }) }

// take returns a clean kernel that no one has used: a warm one if there is any.
func (ts *templates) take(ctx context.Context, spec machine.Spec, folders []machine.Folder) (machine.Ready, error) {
	t := ts.get(spec)
	// Folders are given at the restore, and no quota would bound a tenant's code in the pool, so none waits warm.
	if len(folders) > 0 || t.owner.isTenant {
		return ts.clone(ctx, t, folders, false)
	}
	ts.mu.Lock()
	ts.lastClaim = time.Now()
	t.claims = append(t.claims[max(0, len(t.claims)-255):], ts.lastClaim)
	ts.mu.Unlock()
	defer ts.nudge()
	for got, found := ts.pop(t); found; got, found = ts.pop(t) {
		if machine.IsRunning(got.Machine) {
			return got, nil
		}
		ts.p.destroy(got.Machine)
	}
	return ts.clone(ctx, t, nil, false)
}

func (ts *templates) pop(t *template) (got machine.Ready, found bool) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if len(t.warm) == 0 {
		return got, false
	}
	got = t.warm[0]
	t.warm = slices.Delete(t.warm, 0, 1)
	return got, true
}

func (ts *templates) nudge() {
	wait.Wake(ts.changed)
}

// keepWarm brings each pool to its size, one kernel at a time.
func (ts *templates) keepWarm(node Node) {
	for ts.p.ctx.Err() == nil {
		short, spare, delay := ts.plan(ts.standing(node), node.IsShortOfMemory())
		switch {
		case spare != nil:
			if got, found := ts.pop(spare); found {
				ts.p.destroy(got.Machine)
			}
		case short != nil && delay > 0:
			wait.Sleep(ts.p.ctx, delay)
		case short != nil:
			ts.refill(short)
		default:
			select {
			case <-ts.changed:
			case <-time.After(2 * time.Second):
			case <-ts.p.ctx.Done():
			}
		}
	}
}

// plan finds a pool that is too small and one that is too large. The memory
// budget goes first to the standing template, then to the most recently used.
func (ts *templates) plan(standing *template, isShortOfMemory bool) (short, spare *template, delay time.Duration) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	room := int(ts.p.cfg.PoolMemoryBytes / ts.warmBytes)
	if isShortOfMemory {
		room = 0
	}
	var all []*template
	for _, t := range ts.byShape {
		if t != standing {
			all = append(all, t)
		}
	}
	slices.SortFunc(all, func(a, b *template) int { return b.used.Compare(a.used) })
	if standing != nil {
		all = slices.Insert(all, 0, standing)
	}
	for _, t := range all {
		t.claims = slices.DeleteFunc(t.claims, func(at time.Time) bool { return time.Since(at) > demandWindow })
		size := (len(t.claims) + 1) / 2
		if t == standing {
			size = max(size, ts.p.cfg.PoolSize)
		}
		size = min(size, room)
		room -= size
		switch {
		case len(t.warm) > size:
			spare = t
		case len(t.warm) < size && t.snapshot != "" && (short == nil || len(t.warm) < len(short.warm)):
			short = t
		}
	}
	return short, spare, refillDelay - time.Since(ts.lastClaim)
}

func (ts *templates) refill(t *template) {
	ctx, cancel := context.WithTimeoutCause(ts.p.ctx, machine.BootTimeout, machine.ErrBootTimeout)
	defer cancel()
	got, err := ts.clone(ctx, t, nil, true)
	if err == nil {
		got, err = ts.p.unlessFailed(got, runEmptyCell(ctx, got.Machine))
	}
	if err != nil {
		if ts.p.ctx.Err() == nil {
			ts.p.cfg.Log.Warn("the warm pool was not refilled", "image", t.image.Name, "error", err)
		}
		wait.Sleep(ts.p.ctx, 5*time.Second)
		return
	}
	usage, _ := got.Machine.Usage() // on failure the estimate stands
	ts.mu.Lock()
	// Only ever up, or the pool would grow and shrink with each measurement.
	ts.warmBytes = max(ts.warmBytes, usage.MemoryBytes)
	isCurrent := ts.byShape[t.shape] == t
	if isCurrent {
		t.warm = append(t.warm, got)
	}
	ts.mu.Unlock()
	if !isCurrent {
		ts.p.destroy(got.Machine)
	}
}

// runEmptyCell brings in the pages of a cell's own way through the kernel. Being
// silent, it leaves no output, count or history.
func runEmptyCell(ctx context.Context, m machine.Machine) error {
	return machine.WhileAlive(ctx, m, machine.AnswerTimeout, func(ctx context.Context) error {
		_, err := m.Link().Ask(ctx, "execute_request", map[string]any{"code": "pass", "silent": true, "store_history": false})
		return err
	})
}

// Warm is the number of kernels that are ready in the pool.
func (p *Provider) Warm() int {
	p.templates.mu.Lock()
	defer p.templates.mu.Unlock()
	count := 0
	for _, t := range p.templates.byShape {
		count += len(t.warm)
	}
	return count
}

// drain destroys the warm kernels, once keepWarm has ended.
func (ts *templates) drain() {
	var warm []machine.Ready
	ts.mu.Lock()
	for _, t := range ts.byShape {
		warm, t.warm = append(warm, t.warm...), nil
	}
	ts.mu.Unlock()
	var group errgroup.Group
	group.SetLimit(cap(ts.p.starts))
	for _, got := range warm {
		group.Go(func() error { ts.p.destroy(got.Machine); return nil })
	}
	_ = group.Wait() // destroy reports its own failures
}
