package kernels

import (
	"context"
	"maps"
	"time"

	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/session"
)

// roomWait is how long a start waits for idle sessions to make room.
const roomWait = 10 * time.Second

// A Quota bounds all of a tenant's sessions together. Zero means no limit.
type Quota struct {
	Sessions int
	// MemoryBytes bounds the sum of the memory limits of sessions that are awake.
	MemoryBytes int64
	// StorageBytes bounds snapshots, histories and named workspaces.
	StorageBytes int64
	// Profiles are those that the tenant may use, its default first. Empty means all.
	Profiles []string
}

func (m *Manager) quota(tenant string) Quota {
	if m.cfg.Quota == nil {
		return Quota{}
	}
	return m.cfg.Quota(tenant)
}

func (m *Manager) overQuota(tenant, name, format string, args ...any) error {
	err := Refuse(ErrQuota, format, args...)
	m.cfg.Audit.Record(audit.Event{Type: audit.Limit, Tenant: tenant, Name: name, Detail: err.Error()})
	return err
}

// IsShortOfMemory reports whether sandboxes are over their budget, or the machine is running out.
func (m *Manager) IsShortOfMemory() bool { return m.room.IsShort() }

// admit lets a session without a sandbox get one, if its tenant and the node have room.
func (m *Manager) admit(ctx context.Context, k *Kernel, record session.Record) error {
	most, onOtherNodes := m.quota(k.tenant).MemoryBytes, int64(0)
	if most > 0 {
		for _, view := range m.elsewhere(k.tenant) {
			if view.ID != k.id && view.State != StateHibernated && view.State != StateDead {
				onOtherNodes += int64(view.Limits.MemoryBytes)
			}
		}
	}
	if inUse, fits := m.room.Reserve(&k.meter.Seat, int64(record.Limits.MemoryBytes), onOtherNodes, most); !fits {
		return m.overQuota(k.tenant, "tenant_memory", "the tenant's memory quota is %v, its sessions that are awake hold %v, and this one needs %v; hibernate or delete one",
			policy.Size(most), policy.Size(inUse), record.Limits.MemoryBytes)
	}
	for deadline := time.Now().Add(roomWait); m.IsShortOfMemory(); wait.Sleep(ctx, 50*time.Millisecond) {
		if time.Now().After(deadline) || ctx.Err() != nil {
			m.cfg.Audit.Record(audit.Event{Type: audit.Limit, Tenant: k.tenant, Session: k.id, Name: "node_memory"})
			return Refuse(ErrBusy, "this node's memory is full, and no session is idle enough to make room")
		}
	}
	m.room.Admit(&k.meter.Seat)
	return nil
}

// checkStorage refuses to store more for a tenant that is at its quota. It takes
// every session's lock in turn.
func (m *Manager) checkStorage(tenant string) error {
	if most := m.quota(tenant).StorageBytes; most > 0 {
		if used := m.StorageBytes(tenant); used >= most && !m.makeRoomFor(tenant, used-most+1, allSpare) {
			return m.overQuota(tenant, "tenant_storage", "the tenant's storage quota is %v, and its snapshots, histories, workspaces and images take %d MiB; delete some", policy.Size(most), used>>20)
		}
	}
	return nil
}

// recordsOf lists a tenant's publications and sessions, on every node.
func (m *Manager) recordsOf(tenant string) []session.Record {
	records := m.Publications(tenant)
	for _, view := range m.List(tenant) {
		records = append(records, view.Record)
	}
	return records
}

// StorageBytes is what counts against a tenant's storage quota.
func (m *Manager) StorageBytes(tenant string) (used int64) {
	all, records := parts{}, m.recordsOf(tenant)
	used += m.ownImageBytes(tenant, records)
	for _, record := range records {
		used += record.HistoryBytes + record.HistoryExtraBytes
		for _, id := range record.AllSnapshots() {
			maps.Copy(all, m.partsOf(record, id))
		}
	}
	used += all.bytes()
	if m.cfg.Workspaces != nil {
		used += m.cfg.Workspaces.Bytes(tenant)
	}
	return used
}
