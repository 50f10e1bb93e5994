package kernels

import (
	"maps"

	"github.com/cellblock/cellblock/session"
)

// parts has the size of each thing on disk that snapshots need, by name: the snapshots themselves,
// and their layers. Since layers are shared, sizes are added up only after the parts are put together.
type parts map[string]int64

func (p parts) bytes() (total int64) {
	for _, size := range p {
		total += size
	}
	return total
}

// partsHere are none if the snapshot is not on this node.
func (m *Manager) partsHere(snapshot string) parts {
	saved := m.cfg.Snapshots.Get(snapshot)
	if saved.Bytes == 0 {
		return nil
	}
	all := parts{snapshot: saved.Bytes}
	maps.Copy(all, saved.Layers)
	return all
}

// partsOf one of a record's snapshots are those here, or else in the bucket, where it is taken to need all the session's layers.
func (m *Manager) partsOf(record session.Record, snapshot string) parts {
	all := m.partsHere(snapshot)
	if all == nil && record.Shared[snapshot] > 0 {
		all = parts{snapshot: record.Shared[snapshot]}
		maps.Copy(all, record.SharedLayers)
	}
	return all
}

// BytesOf is the space that one of a record's snapshots takes now, with the layers that it may share.
func (m *Manager) BytesOf(record session.Record, snapshot string) int64 {
	return m.partsOf(record, snapshot).bytes()
}

// SnapshotBytes is the disk space that all snapshots take, templates included.
func (m *Manager) SnapshotBytes() int64 { return m.cfg.Snapshots.Bytes() }
