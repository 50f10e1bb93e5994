package kernels

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cellblock/cellblock/internal/refusal"
	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/sandbox"
	"github.com/cellblock/cellblock/sandbox/snapshot"
	"github.com/cellblock/cellblock/session"
)

const (
	snapshotMetaVersion = 1
	tidyTimeout         = 2 * time.Second
	saveTimeout         = linkPatience - time.Minute
)

// errDiedInSave keeps a dead kernel's snapshot from replacing the point of recovery.
var errDiedInSave = Refuse(ErrConflict, "the snapshot was not saved, since the kernel died")

// snapshotMeta is stored with each snapshot. The attachment beside it is the
// variable table, as a JSON array.
type snapshotMeta struct {
	Version int          `json:"version"`
	Image   string       `json:"image"`
	Sandbox sandbox.Spec `json:"sandbox"`
	Shape   shape        `json:"shape"`
	// IsTemplate marks a snapshot that holds nothing of any user.
	IsTemplate bool `json:"is_template,omitempty"`
	// These answer a client while the session sleeps.
	KernelInfo    json.RawMessage `json:"kernel_info,omitempty"`
	KernelSession string          `json:"kernel_session,omitempty"`
}

// A snapshotDraft is what a snapshot needs from its session, gathered under the
// lock so that it can be written outside it.
type snapshotDraft struct {
	point   session.Checkpoint
	write   func(context.Context) error
	release func()
}

// draftSnapshot with isLast leaves the sandbox paused, since it would do again,
// after waking, whatever it did after the snapshot.
func (k *Kernel) draftSnapshot(isLast bool) *snapshotDraft {
	id, box, variables := newID(), k.box, slices.Collect(maps.Values(k.variables.byName))
	meta := snapshotMeta{
		Image: k.record.Image, Sandbox: box.Spec(), Shape: shapeOf(k.record),
		KernelInfo: k.kernelInfo, KernelSession: k.kernelSession,
	}
	isForStop := isLast && k.residency.isLeaving()
	canTidy := k.image.Extension && len(k.running)+len(k.busy) == 0
	return &snapshotDraft{
		point:   session.Checkpoint{ID: id, Snapshot: id, Created: time.Now().UTC(), Timeline: k.record.Timeline, Run: k.record.Run},
		release: k.m.collector.hold(id),
		write: func(ctx context.Context) error {
			if !isForStop { // a quota must not cost a tenant what it has
				if err := k.m.checkStorage(k.tenant); err != nil {
					return err
				}
			}
			if canTidy {
				k.leaveOldFolder(ctx, box)
				if err := tidy(ctx, box); err != nil {
					return err
				}
			}
			if isLast {
				if err := box.Pause(ctx); err != nil {
					return err
				}
			}
			base, release := k.m.templates.holdBase(meta.Shape)
			defer release()
			if err := k.m.writeSnapshot(ctx, box, id, base, meta, variables); err != nil || !isLast {
				return err
			}
			// The sandbox ends next, so the record that names the snapshot must not be lost.
			if err := k.m.cfg.Book.Sync(); err != nil {
				return Refuse(ErrStorage, "the snapshot could not be recorded, and the session runs on: %v", err)
			}
			return nil
		},
	}
}

// tidy fails only for a kernel that is gone. A snapshot works without a slow or refused one.
func tidy(ctx context.Context, box *sandbox.Sandbox) error {
	ctx, cancel := context.WithTimeout(ctx, tidyTimeout)
	defer cancel()
	for range 5 { // the link may be dialling again
		_, err := askExtension(ctx, box, "tidy", struct{}{})
		if refused := (*ExtensionError)(nil); err == nil || errors.As(err, &refused) || !wait.Sleep(ctx, 100*time.Millisecond) {
			return nil
		}
	}
	return errDiedInSave
}

func (m *Manager) writeSnapshot(ctx context.Context, box *sandbox.Sandbox, id, base string, meta snapshotMeta, variables []session.Variable) error {
	ctx, cancel := context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	meta.Version = snapshotMetaVersion
	draft := snapshot.Draft{ID: id, Base: base}
	var metaErr, tableErr error
	draft.Meta, metaErr = json.Marshal(meta)
	draft.Attachment, tableErr = json.Marshal(variables)
	if err := errors.Join(metaErr, tableErr); err != nil {
		return err
	}
	write := func(dir string) error { return box.Checkpoint(ctx, dir) }
	_, err := m.cfg.Snapshots.Save(ctx, draft, write)
	for room := int64(firstDiskRoom); errors.Is(err, snapshot.ErrDiskFull) && m.makeRoomOnDisk(room); room *= 2 {
		_, err = m.cfg.Snapshots.Save(ctx, draft, write)
	}
	if err == nil {
		return nil
	}
	m.counters.snapshotFailures.Add(1)
	if errors.Is(err, snapshot.ErrQuota) || errors.Is(err, snapshot.ErrDiskFull) {
		return Refuse(ErrStorage, "the snapshot was not saved, and the session runs on: %v", err)
	}
	if errors.Is(err, sandbox.ErrStaleFile) {
		return Refuse(errors.Join(ErrConflict, sandbox.ErrStaleFile), "the snapshot was not saved, and the session runs on: %v", err)
	}
	return fmt.Errorf("the snapshot was not saved: %w", err)
}

func (m *Manager) snapshotMeta(id string) (snapshotMeta, error) {
	info, found := m.cfg.Snapshots.Get(id)
	if !found {
		return snapshotMeta{}, fmt.Errorf("the snapshot %s is missing", id)
	}
	return readMeta(info)
}

func readMeta(info snapshot.Info) (meta snapshotMeta, err error) {
	if json.Unmarshal(info.Meta, &meta) != nil {
		return meta, fmt.Errorf("the snapshot %s is damaged", info.ID)
	}
	if meta.Version > snapshotMetaVersion {
		return meta, fmt.Errorf("the snapshot %s was saved by a newer Cellblock (version %d of its description)", info.ID, meta.Version)
	}
	return meta, nil
}

func (m *Manager) snapshotVariables(id string) (table []session.Variable, err error) {
	raw, err := m.cfg.Snapshots.Attachment(id)
	if err == nil {
		err = json.Unmarshal(raw, &table)
	}
	return table, err
}

// restoreFor is restore with a session's host folders.
func (m *Manager) restoreFor(ctx context.Context, record session.Record, id string) (box *sandbox.Sandbox, err error) {
	folders, err := m.folders(record)
	if err == nil {
		err = m.fetch(ctx, record.ID, id)
	}
	if err == nil {
		box, err = m.restore(ctx, id, folders)
	}
	if refusal.IsDiskFull(err) {
		err = Refuse(ErrStorage, "the gateway's disk has no room to restore the snapshot, which is kept: %v", err)
	}
	return box, err
}

// restore verifies a snapshot and starts a sandbox from it, under the gVisor and
// the image that it was taken with.
func (m *Manager) restore(ctx context.Context, id string, folders []sandbox.Folder) (*sandbox.Sandbox, error) {
	meta, err := m.snapshotMeta(id)
	if err != nil {
		return nil, err
	}
	done, err := m.waitToStart(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	dir, release, err := m.cfg.Snapshots.Checkout(ctx, id)
	if err != nil {
		return nil, err
	}
	defer release()
	return m.cfg.Host.Restore(ctx, newID(), meta.Sandbox, dir, folders...)
}

func snapshotsOf(record session.Record) []string {
	var ids []string
	for _, point := range record.Checkpoints {
		ids = append(ids, point.Snapshot)
	}
	for _, point := range []*session.Checkpoint{record.Asleep, record.Recovery} {
		if point != nil {
			ids = append(ids, point.Snapshot)
		}
	}
	return ids
}

// SnapshotBytes is the disk space that all snapshots take, templates included.
func (m *Manager) SnapshotBytes() int64 { return m.cfg.Snapshots.Usage() }
