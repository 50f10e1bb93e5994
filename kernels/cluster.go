package kernels

import (
	"context"
	"errors"
	"slices"

	"github.com/cellblock/cellblock/kernels/limits"
	"github.com/cellblock/cellblock/session"
)

const maxToldOfLoss = 16

// ErrNoLease is a node's answer while another may take its sessions.
var ErrNoLease = Refuse(ErrBusy, "this node has lost touch with Redis, so its sessions are paused")

// A Cluster is what sessions need of the other nodes. A gateway that has none uses SingleNode.
type Cluster interface {
	Ownership
	Directory
	Copies
}

// Ownership decides when a session may run on this node.
type Ownership interface {
	// Start is given the sessions that the last gateway here left, to adopt or park.
	Start(ctx context.Context, m *Manager, records []session.Record) error
	// Keep is given each session that a stop detaches.
	Keep(ctx context.Context, h Handoff) error
	// FirstEpoch is that of a new record.
	FirstEpoch() uint64
	// HoldsLease says that no other node can have taken a session from this one.
	HoldsLease() bool
	// Confirm waits until every later owner would find what the journal has.
	Confirm(ctx context.Context) error
}

// A Directory finds what other nodes have.
type Directory interface {
	// Elsewhere describes a tenant's sessions on other nodes. Some may be here too.
	Elsewhere(tenant string) []View
	// Publications gives all of a tenant's, unless it knows no more than this node does.
	Publications(tenant string) (all []session.Record, isKnown bool)
	// Expiries gives all the notes to a notebook, of which this node wrote own.
	Expiries(tenant string, notebook session.Notebook, own []session.Record) []session.Record
}

// Copies keep what another node would need to go on with a session.
type Copies interface {
	// Changed is called under a session's lock with each record that is about to be
	// appended. It may give a task, which ends with the session's stay.
	Changed(k *Kernel, record *session.Record) (task func(context.Context))
	// Share returns once the session's snapshots are copied.
	Share(ctx context.Context, k *Kernel) error
	// ShareRecord renews the copy of a confirmed record, if it can.
	ShareRecord(ctx context.Context, record session.Record)
	// SharePublication copies a new publication, and notes that in its record.
	SharePublication(ctx context.Context, record *session.Record) error
	// Fetch brings a snapshot here, if it isn't. The caller holds it.
	Fetch(ctx context.Context, sessionID, snapshot string) error
	// FetchRecording gives the session toID the recording of one on another node, which it describes.
	FetchRecording(ctx context.Context, tenant, id, toID string) (session.Record, error)
	// SafePoint is the latest point of recovery that no loss can take.
	SafePoint(record session.Record) *session.Checkpoint
	// Unshared picks the records whose snapshots can be nowhere but in a data folder.
	Unshared(records []session.Record) []session.Record
}

// confirm makes what was appended outlive the gateway, and in a cluster the node.
func (m *Manager) confirm(ctx context.Context) error {
	m.flush()
	return m.cfg.Cluster.Confirm(ctx)
}

// confirm also fails if the session has been given up meanwhile.
func (k *Kernel) confirm(ctx context.Context) error {
	err := k.m.confirm(ctx)
	if closed := k.Err(); closed != nil && (err != nil || errors.Is(closed, ErrMoved)) {
		return closed
	}
	return err
}

// shareSoon is part of each commit.
func (k *Kernel) shareSoon() {
	if task := k.m.cfg.Cluster.Changed(k, &k.record); task != nil {
		k.spawn(func() { task(k.tasks.ctx) })
	}
}

// share gives up when the session closes.
func (k *Kernel) share(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(k.tasks.ctx, cancel)()
	return k.m.cfg.Cluster.Share(ctx, k)
}

// EditRecord calls edit under the session's lock, and commits the record if it has changed.
func (k *Kernel) EditRecord(edit func(*session.Record) (hasChanged bool)) error {
	return k.step(func() {
		if edit(&k.record) {
			k.commit()
		}
	})
}

// HoldSnapshot keeps a snapshot while no record here names it. It may be called under a session's lock.
func (m *Manager) HoldSnapshot(id string) (release func()) { return m.collector.hold(id) }

// VariablesAt gives the table of a snapshot that is here, less what the session has erased since.
func (m *Manager) VariablesAt(record session.Record, snapshot string) ([]session.Variable, error) {
	variables, err := m.snapshotVariables(snapshot)
	for i := range variables {
		variables[i] = unlessErased(record.Erased, variables[i])
	}
	return variables, err
}

// RecordingPath is the file with a session's HTTP exchanges.
func (m *Manager) RecordingPath(id string) string { return m.recordingPath(id) }

func (m *Manager) fetch(ctx context.Context, sessionID, snapshot string) error {
	return m.cfg.Cluster.Fetch(ctx, sessionID, snapshot)
}

// noteClients keeps in the record whom to tell if this node is lost.
func (k *Kernel) noteClients() {
	keys := k.clients.Present()
	keys = keys[:min(len(keys), maxToldOfLoss)]
	if !slices.Equal(keys, k.record.Clients) {
		k.record.Clients = keys
		k.commit()
	}
}

func (m *Manager) elsewhere(tenant string) []View {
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
	return view, !record.IsUnborn() && record.Batch == ""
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
	return float64(l.MemoryBytes+int64(newcomers)*limits.NewcomerBytes) / float64(max(l.CapacityBytes, 1))
}

// Load measures this node.
func (m *Manager) Load() Load {
	count := len(m.all())
	return Load{
		Sessions: count, MemoryBytes: m.room.UsedBytes.Load(), CapacityBytes: m.room.Capacity(),
		IsFull: m.IsShortOfMemory() || (m.cfg.MaxSessions > 0 && count >= m.cfg.MaxSessions),
	}
}
