package cluster

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/session"
)

// Each session keeps its own copy of its snapshots in the bucket, so that its owner
// alone decides what can be deleted.

const (
	maxUploads = 4
	// shareDelay lets a run of atomic cells cost one upload.
	shareDelay      = 500 * time.Millisecond
	retryShareAfter = 5 * time.Second
)

func sharedKey(sessionID, name string) string { return session.SharedPrefix(sessionID) + name }

func isShared(record session.Record, point *session.Checkpoint) bool {
	if point == nil {
		return false
	}
	_, found := record.Shared[point.Snapshot]
	return found
}

// isAllShared says that nothing of a session is on its node alone.
func isAllShared(record session.Record) bool {
	missing, _ := sharingDue(record)
	return record.Sandbox == "" && len(missing) == 0
}

// sharingDue lists the snapshots that the bucket lacks, and what it has in vain. The point of
// recovery comes first, so that a new fork is safe before all that it inherited is sent.
func sharingDue(record session.Record) (missing, stale []string) {
	wanted := record.Snapshots()
	if record.Recovery != nil {
		wanted = slices.Insert(wanted, 0, record.Recovery.Snapshot)
	}
	for _, id := range wanted {
		if _, found := record.Shared[id]; !found && !slices.Contains(missing, id) {
			missing = append(missing, id)
		}
	}
	for name := range record.Shared {
		if !slices.Contains(wanted, name) && name != record.Handoff && (record.Fallback == nil || name != record.Fallback.Snapshot) {
			stale = append(stale, name)
		}
	}
	slices.Sort(stale)
	return missing, stale
}

func addShared(record *session.Record, sizes map[string]int64) {
	shared, layers := map[string]int64{}, map[string]int64{}
	for name, size := range sizes {
		if strings.HasPrefix(name, machine.LayerPrefix) {
			layers[name] = size
		} else {
			shared[name] = size
		}
	}
	maps.Copy(shared, record.Shared)
	maps.Copy(layers, record.SharedLayers)
	record.Shared, record.SharedLayers = shared, layers
}

// Changed implements kernels.Cluster.
func (m *Mover) Changed(k *kernels.Kernel, record *session.Record) func(context.Context) {
	if record.Recovery == nil || isShared(*record, record.Recovery) {
		record.Fallback = record.Recovery
	}
	if !m.schedule(k, *record) {
		return nil
	}
	return func(ctx context.Context) {
		for isDue := true; isDue; isDue = ctx.Err() == nil && m.schedule(k, k.View().Record) {
			wait.Sleep(ctx, shareDelay)
			if err := m.Share(ctx, k); err != nil && ctx.Err() == nil {
				m.cfg.Log.Warn("a snapshot is not in the bucket yet", "session", k.ID(), "error", err)
				m.kernels.CountSnapshotFailure()
				wait.Sleep(ctx, retryShareAfter)
			}
			m.scheduled.Delete(k)
		}
	}
}

// schedule reports whether the caller is to share a session. An uncommitted fork waits,
// since the bucket's copy of its record would go on saying that it is to be deleted.
func (m *Mover) schedule(k *kernels.Kernel, record session.Record) bool {
	if missing, stale := sharingDue(record); len(missing)+len(stale) == 0 || record.Batch != "" {
		return false
	}
	_, isScheduled := m.scheduled.LoadOrStore(k, true)
	return !isScheduled
}

// Share implements kernels.Cluster. It brings the bucket into line with the record.
func (m *Mover) Share(ctx context.Context, k *kernels.Kernel) error {
	unlock, err := m.sharing.lock(ctx, k.ID())
	if err != nil {
		return errors.Join(k.Err(), err)
	}
	defer unlock()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var missing, stale []string
	if err := k.EditRecord(func(record *session.Record) bool {
		missing, _ = sharingDue(*record)
		for _, id := range missing {
			context.AfterFunc(ctx, m.kernels.HoldSnapshot(id))
		}
		return false
	}); err != nil {
		return err
	}
	for _, id := range missing {
		sizes, err := m.upload(ctx, k.View().Record, id)
		if err != nil {
			delete(sizes, id) // its layers may be there all the same, and must be deleted in time
		}
		_ = k.EditRecord(func(record *session.Record) bool { // a closed session is noticed below
			if len(sizes) > 0 {
				addShared(record, sizes)
				record.Shares++
			}
			return len(sizes) > 0
		})
		if err != nil {
			return errors.Join(k.Err(), err)
		}
	}
	_ = k.EditRecord(func(record *session.Record) bool {
		if _, stale = sharingDue(*record); len(stale) > 0 {
			record.Shared = maps.Clone(record.Shared)
			maps.DeleteFunc(record.Shared, func(name string, _ int64) bool { return slices.Contains(stale, name) })
			record.Shares++
		}
		return len(stale) > 0
	})
	err = m.Confirm(ctx)
	if err = cmp.Or(k.Err(), err); err == nil && len(missing)+len(stale) > 0 {
		m.ShareRecord(ctx, k.View().Record)
	}
	if len(stale) > 0 {
		m.tasks.Go(func() { m.deleteShared(k.ID(), stale) })
	}
	if err == nil && len(stale) > 0 {
		if err := m.deleteUnusedLayers(ctx, k); err != nil && ctx.Err() == nil {
			m.cfg.Log.Warn("unused layers stay in the bucket for now", "session", k.ID(), "error", err)
		}
	}
	return err
}

// deleteUnusedLayers runs under the session's sharing lock, so that no upload counts on a layer that is about to go.
func (m *Mover) deleteUnusedLayers(ctx context.Context, k *kernels.Kernel) error {
	view := k.View()
	unused := slices.Sorted(maps.Keys(view.SharedLayers))
	for name := range view.Shared {
		if len(unused) == 0 {
			return nil
		}
		used, err := m.cfg.Snapshots.LayersOf(ctx, sharedKey(k.ID(), name))
		if err != nil {
			return err
		}
		unused = slices.DeleteFunc(unused, func(layer string) bool { return slices.Contains(used, layer) })
	}
	for _, layer := range unused {
		if err := m.cfg.Snapshots.Delete(ctx, sharedKey(k.ID(), layer)); err != nil {
			return err
		}
	}
	return k.EditRecord(func(record *session.Record) bool {
		record.SharedLayers = maps.Clone(record.SharedLayers)
		maps.DeleteFunc(record.SharedLayers, func(name string, _ int64) bool { return slices.Contains(unused, name) })
		return len(unused) > 0
	})
}

// SharePublication implements kernels.Cluster.
func (m *Mover) SharePublication(ctx context.Context, record *session.Record) error {
	sizes, err := m.upload(ctx, *record, record.Recovery.Snapshot)
	if err == nil {
		addShared(record, sizes)
		record.Shares++
		m.ShareRecord(ctx, *record)
	}
	return err
}

// deleteShared waits until no record in the store names the objects.
func (m *Mover) deleteShared(id string, names []string) {
	ctx, cancel := context.WithTimeout(m.ctx, time.Minute)
	defer cancel()
	err := m.Confirm(ctx)
	for _, name := range names {
		if err == nil {
			err = m.cfg.Snapshots.Delete(ctx, sharedKey(id, name))
		}
	}
	if err != nil && m.ctx.Err() == nil {
		m.cfg.Log.Warn("an unused snapshot stays in the bucket until its session is deleted", "session", id, "error", err)
	}
}

func (m *Mover) upload(ctx context.Context, record session.Record, id string) (sizes map[string]int64, err error) {
	select {
	case m.uploads <- struct{}{}:
		defer func() { <-m.uploads }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	sizes, err = m.cfg.Snapshots.Upload(ctx, id, sharedKey(record.ID, id))
	if err = errors.Join(err, m.ShareRecording(ctx, record)); err != nil {
		return sizes, kernels.Refuse(kernels.ErrBusy, "the snapshot is saved on its node, but not yet in the bucket: %v", err)
	}
	return sizes, nil
}

// Fetch implements kernels.Cluster.
func (m *Mover) Fetch(ctx context.Context, sessionID, id string) error {
	err := m.cfg.Snapshots.Download(ctx, id, sharedKey(sessionID, id))
	if err == nil || errors.Is(err, blob.ErrNotFound) || errors.Is(err, machine.ErrDamaged) {
		return err
	}
	return kernels.Refuse(kernels.ErrBusy, "the snapshot can't be fetched just now: %v", err)
}

// SafePoint implements kernels.Cluster. A lost node takes all that is not in the bucket.
func (m *Mover) SafePoint(record session.Record) *session.Checkpoint { return record.Fallback }

// Unshared implements kernels.Cluster. Any snapshot may be in the bucket alone.
func (m *Mover) Unshared([]session.Record) []session.Record { return nil }
