package kernels

import (
	"context"
	"slices"
	"time"

	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/session"
)

const (
	lookUpTimeout = 5 * time.Second
	maxToldOfLoss = 16
)

// ErrNoLease is a node's answer while another may take its sessions.
var ErrNoLease = Refuse(ErrBusy, "this node has lost touch with Redis, so its sessions are paused")

// A Cluster is the other nodes, as this one's sessions need them.
type Cluster interface {
	// HoldsLease says that no other node can have taken a session from this one.
	HoldsLease() bool
	// Elsewhere describes a tenant's sessions on other nodes. Some may be here too.
	Elsewhere(tenant string) []View
	// ShareRecording is Kernel.ShareRecording for a session on any node.
	ShareRecording(ctx context.Context, tenant, id string) (View, error)
	Bucket() *blob.Bucket
}

func (m *Manager) inCluster() bool { return m.cfg.Cluster != nil }

// confirm makes what was appended outlive the gateway, and in a cluster the node:
// it waits until the store has taken it from the rightful owner.
func (m *Manager) confirm(ctx context.Context) error {
	m.flush()
	for isStored := false; m.inCluster(); {
		switch {
		case !m.cfg.Cluster.HoldsLease():
			return ErrNoLease
		case ctx.Err() != nil || isStored:
			return context.Cause(ctx)
		}
		if isStored = m.cfg.Book.WaitStored(ctx) == nil; !isStored {
			wait.Sleep(ctx, 100*time.Millisecond)
		}
	}
	return nil
}

// confirm also fails if the session has been given up meanwhile.
func (k *Kernel) confirm(ctx context.Context) error {
	err := k.m.confirm(ctx)
	if closed := k.Err(); closed != nil && k.m.inCluster() {
		return closed
	}
	return err
}

// answerOnceStored holds a reply, and the queue behind it, until the store has
// the execution. So whatever a client was told, the session's next owner knows.
func (k *Kernel) answerOnceStored(e *execution) {
	if !k.m.inCluster() {
		k.answer(e)
		return
	}
	k.unconfirmed = append(k.unconfirmed, e)
	k.spawn(func() {
		if k.m.confirm(k.ctx) == nil { // else the session is about to be parked, with the reply
			_ = k.step(func() {
				k.unconfirmed = slices.DeleteFunc(k.unconfirmed, func(other *execution) bool { return other == e })
				k.answer(e)
			})
		}
	})
}

// noteClients keeps in the record whom to tell if this node is lost.
func (k *Kernel) noteClients() {
	if !k.m.inCluster() {
		return
	}
	keys := slices.DeleteFunc(k.clients.Present(), func(key string) bool { return key == "" })
	keys = keys[:min(len(keys), maxToldOfLoss)]
	if !slices.Equal(keys, k.record.Clients) {
		k.record.Clients = keys
		k.commit()
	}
}

func (m *Manager) elsewhere(tenant string) []View {
	if !m.inCluster() {
		return nil
	}
	return slices.DeleteFunc(m.cfg.Cluster.Elsewhere(tenant), func(view View) bool { return m.Has(view.ID) })
}

// Describe is the view of a session whose node can't be asked. It reports false
// for one that is still being created.
func (m *Manager) Describe(record session.Record) (View, bool) {
	image, _ := m.cfg.Images.ByID(record.Image) // without it, the language is unknown
	view := View{Record: record, State: StateStarting, Language: image.Kernel.Language, TracksVariables: image.TracksVariables, CPU: record.EarlierCPU}
	switch {
	case record.Asleep != nil:
		view.State = StateHibernated
	case record.Dead != "":
		view.State = StateDead
	}
	return view, !record.IsUnborn()
}

// refreshPublications rereads a tenant's publications, since any node may have
// changed them. While the store is down, those read last stand.
func (m *Manager) refreshPublications(tenant string) {
	if !m.inCluster() {
		return
	}
	ctx, cancel := context.WithTimeout(m.ctx, lookUpTimeout)
	defer cancel()
	records, err := m.cfg.Book.Publications(ctx, tenant)
	if err != nil {
		return
	}
	slices.SortFunc(records, func(a, b session.Record) int { return a.Created.Compare(b.Created) })
	m.mu.Lock()
	defer m.mu.Unlock()
	for key := range m.publications {
		if key.tenant == tenant {
			delete(m.publications, key)
		}
	}
	for _, record := range records {
		key := publicationKey{tenant, record.Publication.Name}
		m.unpublishLocked(key) // two nodes published under one name at once
		m.publications[key] = record
	}
}

// A Load says how much of a node is in use.
type Load struct {
	Sessions int `json:"sessions"`
	// MemoryBytes is what sessions use, of the CapacityBytes that they may.
	MemoryBytes   int64 `json:"memory_bytes"`
	CapacityBytes int64 `json:"capacity_bytes"`
	IsFull        bool  `json:"full"`
}

// Share is the part of the capacity that would be in use with more sessions.
func (l Load) Share(newcomers int) float64 {
	return float64(l.MemoryBytes+int64(newcomers)*newcomerBytes) / float64(max(l.CapacityBytes, 1))
}

// Load measures this node.
func (m *Manager) Load() Load {
	count := len(m.all())
	return Load{
		Sessions: count, MemoryBytes: m.liveMemory.Load(), CapacityBytes: m.memoryCapacity(),
		IsFull: m.IsShortOfMemory() || (m.cfg.MaxSessions > 0 && count >= m.cfg.MaxSessions),
	}
}
