// Package kernels runs sessions: their life cycle, queue and message routing,
// and their checkpoints. It is the server's own package, with no promise of stability.
package kernels

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/kernels/limits"
	"github.com/cellblock/cellblock/session"
)

// A Manager holds every session of one gateway. It is safe for concurrent use.
type Manager struct {
	cfg       Config
	ctx       context.Context // ends when the manager closes
	cancel    context.CancelFunc
	tasks     sync.WaitGroup
	measuring chan func() // work for the audit log
	room      limits.Room
	// pointSlots has a token for each undo point that is being taken.
	pointSlots chan struct{}
	counters   counters
	collector  *collector
	strays     holdings

	// mu guards the rest. It is never taken while a Kernel's lock is held.
	mu           sync.Mutex
	kernels      map[string]*Kernel
	parked       map[string]Handoff
	publications map[publicationKey]session.Record
	ended        []endedSession   // the last that a limit ended, so that their users learn why
	expiries     []session.Record // this node's notes to notebooks
	stopping     bool
}

type endedSession struct {
	tenant, id string
	why        error
}

const maxEndedSessions = 1024

// Open takes over the sessions and sandboxes that an earlier gateway left, and
// removes what belongs to no session. In a cluster the sessions are left parked.
func Open(ctx context.Context, cfg Config) (*Manager, error) {
	if cfg.Memory == nil {
		cfg.Memory = func() (int64, int64) { return 0, 0 }
	}
	m := &Manager{
		cfg:       cfg,
		measuring: make(chan func(), measuringBacklog), room: limits.Room{BudgetBytes: cfg.LiveMemoryBytes, Memory: cfg.Memory},
		parked: map[string]Handoff{}, pointSlots: make(chan struct{}, maxPointsAtOnce()),
		kernels: map[string]*Kernel{}, publications: map[publicationKey]session.Record{},
	}
	m.ctx, m.cancel = context.WithCancel(context.WithoutCancel(ctx))
	m.collector = newCollector(m)
	m.tasks.Go(m.measureForAudit)
	if err := m.adoptAll(ctx); err != nil {
		_ = m.Close(ctx, false) // it fails only to hibernate
		return nil, fmt.Errorf("take over earlier sessions: %w", err)
	}
	m.collector.collect()
	m.tasks.Go(m.collector.run)
	m.tasks.Go(m.watchIdleness)
	return m, nil
}

// Book is where history and variables are read, without touching a kernel.
func (m *Manager) Book() *session.Book { return m.cfg.Book }

// Get finds a session. Another tenant's is as absent as one that never was.
func (m *Manager) Get(tenant, id string) (*Kernel, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	k := m.kernels[id]
	if p, isParked := m.parked[id]; isParked && p.Record.Tenant == tenant {
		return nil, ErrMoved
	}
	if k == nil || k.tenant != tenant || !k.residency.isListed() {
		for _, ended := range m.ended {
			if ended.id == id && ended.tenant == tenant {
				return nil, ended.why
			}
		}
		return nil, Refuse(ErrNotFound, "there is no session or kernel with the id %.80q", id)
	}
	return k, nil
}

// List describes a tenant's sessions on every node, oldest first.
func (m *Manager) List(tenant string) []View {
	views := m.cfg.Cluster.Elsewhere(tenant)
	views = append(m.ListHere(tenant), views...)
	slices.SortStableFunc(views, func(a, b View) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID)) })
	return slices.CompactFunc(views, func(a, b View) bool { return a.ID == b.ID })
}

// ListHere describes a tenant's sessions on this node, in no order.
func (m *Manager) ListHere(tenant string) (views []View) {
	for _, k := range m.all() {
		if k.tenant == tenant && k.residency.isListed() {
			views = append(views, k.View())
		}
	}
	for _, record := range m.parkedRecords() {
		if record.Tenant != tenant {
			continue
		}
		if view, isCreated := m.Describe(record); isCreated {
			views = append(views, view)
		}
	}
	return views
}

// all is in order of id, so that a simulation can be replayed.
func (m *Manager) all() []*Kernel {
	m.mu.Lock()
	kernels := slices.AppendSeq(make([]*Kernel, 0, len(m.kernels)), maps.Values(m.kernels))
	m.mu.Unlock()
	slices.SortFunc(kernels, func(a, b *Kernel) int { return cmp.Compare(a.id, b.id) })
	return kernels
}

// register counts a session against the cap from before its sandbox starts.
func (m *Manager) register(k *Kernel) error {
	most, owned := m.quota(k.tenant).Sessions, 0
	if most > 0 {
		owned = len(m.elsewhere(k.tenant))
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, other := range m.kernels {
		if other.tenant == k.tenant {
			owned++
		}
	}
	switch {
	case most > 0 && owned >= most:
		return m.overQuota(k.tenant, "tenant_sessions", "the tenant is at its quota of %d sessions; delete one", most)
	case m.stopping:
		return errStopping
	case !m.cfg.Cluster.HoldsLease():
		return ErrNoLease
	case m.cfg.MaxSessions > 0 && len(m.kernels) >= m.cfg.MaxSessions:
		return Refuse(ErrBusy, "this gateway is at its limit of %d sessions", m.cfg.MaxSessions)
	}
	m.kernels[k.id] = k
	return nil
}

// Delete ends a session, and removes its sandbox, history and snapshots.
func (k *Kernel) Delete() error { return k.end(errDeleted) }

// end takes the lock itself.
func (k *Kernel) end(reason error) error {
	k.residency.become(deleted)
	box, wasOpen := k.close(reason)
	if !wasOpen {
		return k.Err()
	}
	// The record goes first: a crash after this leaves only an orphan to sweep.
	k.m.cfg.Book.Append(session.Change{Record: k.View().Record, Delete: true})
	k.m.flush()
	k.network.close()
	k.log(audit.Event{Type: audit.Session, Action: "delete", Detail: reason.Error(), CPU: k.View().CPU})
	k.m.flushAudit()
	var err error
	if box != nil {
		err = box.Destroy()
	} else {
		k.m.removeSandbox(k.View().Sandbox)
	}
	k.tasks.Wait()
	err = cmp.Or(err, k.m.confirm(k.m.ctx))
	_ = os.Remove(k.m.recordingPath(k.id)) // most have none
	k.m.mu.Lock()
	delete(k.m.kernels, k.id)
	k.m.mu.Unlock()
	record := k.View().Record
	// A kernel that was replaced, or is being, may have left a snapshot that no record names.
	if snapshots := record.AllSnapshots(); len(snapshots) > 0 || record.Run > 0 || record.LinkEpoch == "" {
		k.m.collector.collect(snapshots...)
	}
	return err
}

// StopCreating makes the node refuse new sessions, for good.
func (m *Manager) StopCreating() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stopping = true
}

// Close stops the gateway's side of every session. Sandboxes keep running unless
// hibernate is set; one that can't be saved before ctx ends keeps running too. It
// fails if a session that was to hibernate is not saved.
func (m *Manager) Close(ctx context.Context, hibernate bool) (err error) {
	var unsaved atomic.Int32
	var firstCause atomic.Pointer[error]
	fail := func(id string, err error) {
		m.cfg.Log.Error("a session could not hibernate", "session", id, "error", err)
		unsaved.Add(1)
		firstCause.CompareAndSwap(nil, new(fmt.Errorf("session %s: %w", id, err)))
	}
	m.StopCreating()
	listed, unlisted := m.giveUpUnlisted()
	// Their creators are told that they failed, so the next gateway must not find them.
	var ending sync.WaitGroup
	ending.Go(func() {
		inParallel(unlisted, func(k *Kernel) {
			_ = k.end(errStopping)
			k.tasks.Wait() // for one that something else is ending
		})
	})
	defer ending.Wait()
	inParallel(listed, func(k *Kernel) {
		if k.residency.become(closing) && hibernate {
			if err := k.Suspend(ctx); err != nil && !errors.Is(err, ErrNotFound) {
				fail(k.id, err)
			}
		}
		d, err := k.detach(errStopping)
		if d.release(); err != nil { // it is being deleted or parked
			return
		}
		if err := m.cfg.Cluster.Keep(ctx, d.Handoff); err != nil {
			m.cfg.Log.Warn("an absent client's messages are only in the history", "session", k.id, "error", err)
		}
	})
	for _, k := range unlisted {
		k.tasks.cancel(errStopping) // so that its creator is told why, even if its end has not begun
	}
	m.cancel()
	m.tasks.Wait()
	for _, record := range m.parkedRecords() {
		if hibernate && record.Sandbox != "" {
			fail(record.ID, ErrNoLease)
		}
	}
	if cause := firstCause.Load(); cause != nil {
		err = fmt.Errorf("not every session was saved (%d failed). They stay on this machine for the next start, and a reboot before it ends those that still run. The first was %w", unsaved.Load(), *cause)
	}
	return err
}

// flush makes what was appended survive the gateway. If the disk refuses, the
// book keeps it in memory and tries again, and sessions go on.
func (m *Manager) flush() {
	if err := m.cfg.Book.Flush(); err != nil {
		m.cfg.Log.Error("the journal could not be written", "error", err)
	}
}

func inParallel[T any](items []T, do func(T)) {
	var group sync.WaitGroup
	slots := make(chan struct{}, 2*runtime.NumCPU())
	for _, item := range items {
		slots <- struct{}{}
		group.Go(func() {
			defer func() { <-slots }()
			do(item)
		})
	}
	group.Wait()
}
