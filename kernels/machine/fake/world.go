package fake

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/session"
)

// A World is what all hosts share, and what no rollback takes back. Its zero value is ready.
type World struct {
	// Watch, if set, is told what kernels do. It runs under a machine's lock.
	Watch func(Event)

	mu      sync.Mutex
	ids     map[string]int
	effects map[string]int
	// uploaded has the snapshots that blobs stand for.
	uploaded sync.Map
}

// An Event is something that a kernel did, in the cell with that code if it is not empty.
type Event struct {
	Machine, Code string
	What          Happening
}

// A Happening is a kind of Event.
type Happening string

// The happenings. A cell that ignores a signal is Interrupted too.
const (
	Began       Happening = "began"
	Interrupted Happening = "interrupted"
	Ended       Happening = "ended"
	Died        Happening = "died"
)

// Effects counts how often the command "effect NAME" has run.
func (w *World) Effects(name string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.effects[name]
}

func (w *World) affect(name string) { w.count(&w.effects, name) }

func (w *World) newID(kind string) string { return kind + strconv.Itoa(w.count(&w.ids, kind)) }

func (w *World) count(table *map[string]int, name string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	if *table == nil {
		*table = map[string]int{}
	}
	(*table)[name]++
	return (*table)[name]
}

// A Host has one node's machines and snapshots.
type Host struct {
	// DiskBytes, unless 0, is the size of the disk that has the snapshots, and OtherBytes what else is on it.
	DiskBytes, OtherBytes atomic.Int64

	world *World

	mu        sync.Mutex // never held together with a machine's
	sandboxes []*Sandbox
	snapshots []*snapshot
}

// A snapshot is a saved machine. It never changes, so hosts can share it.
type snapshot struct {
	description machine.Snapshot
	variables   []session.Variable
	contents    contents
}

// NewHost makes a host with nothing on it.
func (w *World) NewHost() *Host { return &Host{world: w} }

// Sandboxes lists those that are not destroyed, oldest first.
func (h *Host) Sandboxes() []*Sandbox {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.sandboxes)
}

// Sandbox finds one, or gives nil.
func (h *Host) Sandbox(id string) *Sandbox {
	for _, s := range h.Sandboxes() {
		if s.id == id {
			return s
		}
	}
	return nil
}

// Snapshots lists their ids, oldest first.
func (h *Host) Snapshots() (ids []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, snapshot := range h.snapshots {
		ids = append(ids, snapshot.description.ID)
	}
	return ids
}

func (h *Host) snapshot(id string) (*snapshot, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, snapshot := range h.snapshots {
		if snapshot.description.ID == id {
			return snapshot, nil
		}
	}
	return nil, fmt.Errorf("the snapshot %s is missing", id)
}

func (h *Host) add(saved *snapshot) {
	h.removeSnapshot(saved.description.ID)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.snapshots = append(h.snapshots, saved)
}

func (h *Host) removeSnapshot(id string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.snapshots = slices.DeleteFunc(h.snapshots, func(s *snapshot) bool { return s.description.ID == id })
}

// start makes a machine, which goes on at once with any cell that it was in.
func (h *Host) start(id string, from contents) *Sandbox {
	s := &Sandbox{
		id: cmp.Or(id, h.world.newID("m")), world: h.world, contents: from.clone(), asks: map[string]*stream{},
		pipe: link.NewPipe(uint64(from.dropped), from.received), serving: make(chan struct{}, 1),
	}
	s.alive, s.end = context.WithCancelCause(context.Background())
	for _, frame := range from.sent[from.dropped:] {
		s.pipe.Send(frame)
	}
	s.mu.Lock()
	s.proceed()
	s.mu.Unlock()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.sandboxes = append(h.sandboxes, s)
	return s
}

func (h *Host) destroy(id string) {
	if s := h.Sandbox(id); s != nil {
		s.Kill(errDestroyed)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.sandboxes = slices.DeleteFunc(h.sandboxes, func(s *Sandbox) bool { return s.id == id })
}
