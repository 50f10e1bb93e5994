package kernels

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cellblock/cellblock/internal/wait"
)

// A collector removes the snapshots that nothing refers to.
type collector struct {
	m          *Manager
	wanted     chan struct{}
	collecting chan struct{} // a lock, held while the journal syncs

	mu    sync.Mutex // may be taken under any other lock
	holds map[string]int
	// spared is every snapshot that was held at any time during the present
	// collection. So one that passes from a record to another is never missed.
	spared map[string]bool
}

func newCollector(m *Manager) *collector {
	return &collector{m: m, wanted: make(chan struct{}, 1), collecting: make(chan struct{}, 1), holds: map[string]int{}, spared: map[string]bool{}}
}

// hold keeps a snapshot while no record names it. release can be called again.
func (c *collector) hold(id string) (release func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holds[id]++
	c.spared[id] = true
	return sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.holds[id]--; c.holds[id] == 0 {
			delete(c.holds, id)
			c.soon()
		}
	})
}

func (c *collector) soon() {
	wait.Wake(c.wanted)
}

func (c *collector) run() {
	for {
		select {
		case <-c.wanted:
		case <-time.After(time.Minute): // for snapshots that were in use when removed
		case <-c.m.ctx.Done():
			return
		}
		c.collect()
		c.m.keepDiskHeadroom()
		wait.Sleep(c.m.ctx, 200*time.Millisecond)
	}
}

// collect must be called without any lock. deleted is what a user has just given up.
func (c *collector) collect(deleted ...string) {
	c.collecting <- struct{}{}
	defer func() { <-c.collecting }()
	c.mu.Lock()
	clear(c.spared)
	for id := range c.holds {
		c.spared[id] = true
	}
	c.mu.Unlock()

	stored, needed := c.m.cfg.Snapshots.List(), c.m.neededSnapshots()
	var garbage, templates []string
	c.mu.Lock()
	for _, info := range stored {
		if info.IsTemplate { // no record names one, and the provider keeps those that it uses
			templates = append(templates, info.ID)
		} else if !needed[info.ID] && !c.spared[info.ID] {
			garbage = append(garbage, info.ID)
		}
	}
	c.mu.Unlock()
	// After a power cut no record may name a snapshot that is gone. What a user has
	// deleted goes anyway, since that is how a full disk gets room for the journal.
	if len(garbage) > 0 && c.m.cfg.Book.Sync() != nil {
		garbage = slices.DeleteFunc(garbage, func(id string) bool { return !slices.Contains(deleted, id) })
	}
	for _, id := range append(garbage, templates...) {
		if err := c.m.cfg.Snapshots.Remove(id); err != nil {
			c.m.cfg.Log.Error("a snapshot was not removed", "snapshot", id, "error", err)
		}
	}
}

func (m *Manager) neededSnapshots() map[string]bool {
	// At one moment, so that a session that is being parked or resumed is seen.
	m.mu.Lock()
	kernels, records := slices.Collect(maps.Values(m.kernels)), slices.Collect(maps.Values(m.publications))
	for _, p := range m.parked {
		records = append(records, p.Record)
	}
	m.mu.Unlock()
	for _, k := range kernels {
		records = append(records, k.View().Record)
	}
	ids := slices.Clone(m.strays.Snapshots)
	for _, record := range records {
		ids = append(ids, record.AllSnapshots()...)
	}
	needed := map[string]bool{}
	for _, id := range ids {
		needed[id] = true
	}
	return needed
}
