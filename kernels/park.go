package kernels

import (
	"maps"
	"os"
	"slices"

	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/session"
)

// A node parks a session that it may be about to lose: nothing of it runs, and nothing
// of it is dropped. The cluster then has it adopted, disowned or discarded. It never
// makes two such calls for one session at once, Pause aside.

// Find gives any tenant's session that is on this node and not parked, or nil.
func (m *Manager) Find(id string) *Kernel {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.kernels[id]
}

// Has reports whether Find would find a session.
func (m *Manager) Has(id string) bool { return m.Find(id) != nil }

// Park keeps a detached session, and its snapshots.
func (m *Manager) Park(h Handoff) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.kernels, h.Record.ID)
	m.parked[h.Record.ID] = h
}

// Parked gives what Park keeps.
func (m *Manager) Parked(id string) (Handoff, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	h, found := m.parked[id]
	return h, found
}

func (m *Manager) unpark(id string) (Handoff, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	h, found := m.parked[id]
	delete(m.parked, id)
	return h, found
}

// IDs lists this node's sessions, in order.
func (m *Manager) IDs() (present, parked []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Sorted(maps.Keys(m.kernels)), slices.Sorted(maps.Keys(m.parked))
}

func (m *Manager) parkedRecords() (records []session.Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, h := range m.parked {
		records = append(records, h.Record)
	}
	return records
}

// Disown drops what is left of a parked session that is now another node's.
func (m *Manager) Disown(id string) {
	if h, found := m.unpark(id); found {
		m.cfg.Book.Forget(id)
		m.cfg.Audit.Record(audit.Event{Type: audit.Session, Action: "leave", Tenant: h.Record.Tenant, Session: id})
		m.removeFiles(h.Record)
	}
}

// Discard deletes an abandoned session, in place of adopting it.
func (m *Manager) Discard(record session.Record) {
	m.cfg.Book.Append(session.Change{Record: record, Delete: true})
	m.flush()
	m.unpark(record.ID)
	if !record.IsUnborn() { // else it may be a publication, of which the log has not heard
		m.cfg.Audit.Record(audit.Event{Type: audit.Session, Action: "delete", Tenant: record.Tenant, Session: record.ID, Detail: "its request was cut short"})
	}
	m.removeFiles(record)
}

// removeFiles removes all that a session without a Kernel has on this node.
func (m *Manager) removeFiles(record session.Record) {
	m.removeSandbox(record.Sandbox)
	m.removeSandbox(record.Waking)
	_ = os.Remove(m.recordingPath(record.ID)) // most have none
	m.collector.soon()
}
