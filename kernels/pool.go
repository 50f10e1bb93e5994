package kernels

import (
	"context"
	"slices"
	"time"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/sandbox"
)

const (
	// demandWindow is how long a start counts toward the pool's size.
	demandWindow = time.Minute
	// refillDelay leaves the cores to the first cell of the session just started.
	refillDelay = 150 * time.Millisecond
)

// take returns a clean kernel that no one has used: a warm one if there is any.
func (ts *templates) take(ctx context.Context, image images.Image, key shape, folders []sandbox.Folder) (*machine, error) {
	t := ts.get(image, key)
	if len(folders) > 0 {
		return ts.clone(ctx, t, folders, false) // folders are given at the restore, so none waits warm
	}
	ts.mu.Lock()
	ts.lastClaim = time.Now()
	t.claims = append(t.claims[max(0, len(t.claims)-255):], ts.lastClaim)
	ts.mu.Unlock()
	defer ts.nudge()
	for got := ts.pop(t); got != nil; got = ts.pop(t) {
		if !hasEnded(got.box) {
			return got, nil
		}
		ts.m.destroy(got.box)
	}
	return ts.clone(ctx, t, nil, false)
}

func (ts *templates) pop(t *template) *machine {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if len(t.warm) == 0 {
		return nil
	}
	got := t.warm[0]
	t.warm = slices.Delete(t.warm, 0, 1)
	return got
}

func (ts *templates) nudge() {
	wait.Wake(ts.changed)
}

// keepWarm brings each pool to its size, one kernel at a time.
func (ts *templates) keepWarm() {
	for ts.ctx.Err() == nil {
		short, spare, delay := ts.plan(ts.standing(), ts.m.isShortOfMemory())
		switch {
		case spare != nil:
			if got := ts.pop(spare); got != nil {
				ts.m.destroy(got.box)
			}
		case short != nil && delay > 0:
			wait.Sleep(ts.ctx, delay)
		case short != nil:
			ts.refill(short)
		default:
			select {
			case <-ts.changed:
			case <-time.After(2 * time.Second):
			case <-ts.ctx.Done():
			}
		}
	}
}

// plan finds a pool that is too small and one that is too large. The memory
// budget goes first to the standing template, then to the most recently used.
func (ts *templates) plan(standing *template, isShortOfMemory bool) (short, spare *template, delay time.Duration) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	room := int(ts.m.cfg.PoolMemoryBytes / ts.warmBytes)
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
			size = max(size, ts.m.cfg.PoolSize)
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
	ctx, cancel := context.WithTimeoutCause(ts.ctx, bootTimeout, errBootTimeout)
	defer cancel()
	got, err := ts.clone(ctx, t, nil, true)
	if err == nil {
		got, err = ts.m.finishing(got.box, func() (*machine, error) { return got, runEmptyCell(ctx, got.box) })
	}
	if err != nil {
		if ts.ctx.Err() == nil {
			ts.m.cfg.Log.Warn("the warm pool was not refilled", "image", t.image.Name, "error", err)
		}
		wait.Sleep(ts.ctx, 5*time.Second)
		return
	}
	usage, _ := got.box.Usage() // on failure the estimate stands
	ts.mu.Lock()
	// Only ever up, or the pool would grow and shrink with each measurement.
	ts.warmBytes = max(ts.warmBytes, usage.MemoryBytes)
	isCurrent := ts.byShape[t.shape] == t
	if isCurrent {
		t.warm = append(t.warm, got)
	}
	ts.mu.Unlock()
	if !isCurrent {
		ts.m.destroy(got.box)
	}
}

// runEmptyCell brings in the pages of a cell's own way through the kernel. Being
// silent, it leaves no output, count or history.
func runEmptyCell(ctx context.Context, box *sandbox.Sandbox) error {
	return whileAlive(ctx, box, answerTimeout, func(ctx context.Context) error {
		_, err := box.Link().Ask(ctx, "execute_request", map[string]any{"code": "pass", "silent": true, "store_history": false})
		return err
	})
}

// Warm is the number of kernels that are ready in the pool.
func (m *Manager) Warm() int {
	m.templates.mu.Lock()
	defer m.templates.mu.Unlock()
	count := 0
	for _, t := range m.templates.byShape {
		count += len(t.warm)
	}
	return count
}

// drain destroys the warm kernels, once keepWarm has ended.
func (ts *templates) drain() {
	var warm []*machine
	ts.mu.Lock()
	for _, t := range ts.byShape {
		warm, t.warm = append(warm, t.warm...), nil
	}
	ts.mu.Unlock()
	inParallel(warm, func(got *machine) { ts.m.destroy(got.box) })
}
