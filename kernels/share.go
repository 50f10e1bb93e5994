package kernels

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/kernels/machine/gvisor"
	"github.com/cellblock/cellblock/session"
)

// In a cluster each session keeps its own copy of its snapshots in the bucket, so
// that its owner alone decides what can be deleted. Templates belong to all.

const (
	templateContentKey = "templates/v1/content/"
	templateNameKey    = "templates/v1/names/"
	recordingName      = "recording"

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

// sharingDue lists the snapshots that the bucket lacks, and what it has in vain.
func sharingDue(record session.Record) (missing, stale []string) {
	wanted := snapshotsOf(record)
	for _, id := range wanted {
		if _, found := record.Shared[id]; !found && !slices.Contains(missing, id) {
			missing = append(missing, id)
		}
	}
	for name := range record.Shared {
		if !slices.Contains(wanted, name) && name != record.Luggage && (record.Fallback == nil || name != record.Fallback.Snapshot) {
			stale = append(stale, name)
		}
	}
	return missing, stale
}

func withShared(record session.Record, name string, size int64) session.Record {
	shared := map[string]int64{name: size}
	maps.Copy(shared, record.Shared)
	record.Shared = shared
	return record
}

// shareSoon is part of each commit.
func (k *Kernel) shareSoon() {
	if !k.m.inCluster() {
		return
	}
	if k.record.Recovery == nil || isShared(k.record, k.record.Recovery) {
		k.record.Fallback = k.record.Recovery
	}
	if missing, stale := sharingDue(k.record); k.isSharing || len(missing)+len(stale) == 0 {
		return
	}
	k.isSharing = true
	k.spawn(func() {
		wait.Sleep(k.ctx, shareDelay)
		if err := k.share(k.ctx); err != nil && k.ctx.Err() == nil {
			k.m.cfg.Log.Warn("a snapshot is not in the bucket yet", "session", k.id, "error", err)
			k.m.counters.snapshotFailures.Add(1)
			wait.Sleep(k.ctx, retryShareAfter)
		}
		_ = k.step(func() {
			k.isSharing = false
			k.shareSoon()
		})
	})
}

// share brings the bucket into line with the record.
func (k *Kernel) share(ctx context.Context) error {
	if !k.m.inCluster() {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(k.ctx, cancel)()
	select {
	case k.sharing <- struct{}{}:
		defer func() { <-k.sharing }()
	case <-ctx.Done():
		return errors.Join(k.Err(), ctx.Err())
	}
	var missing, stale []string
	if err := k.step(func() {
		missing, _ = sharingDue(k.record)
		for _, id := range missing {
			context.AfterFunc(ctx, k.m.collector.hold(id))
		}
	}); err != nil {
		return err
	}
	for _, id := range missing {
		size, err := k.m.upload(ctx, k.View().Record, id)
		if err != nil {
			return errors.Join(k.Err(), err)
		}
		_ = k.step(func() {
			k.record = withShared(k.record, id, size)
			k.record.Shares++
			k.commit()
		})
	}
	_ = k.step(func() {
		if _, stale = sharingDue(k.record); len(stale) > 0 {
			k.record.Shared = maps.Clone(k.record.Shared)
			maps.DeleteFunc(k.record.Shared, func(name string, _ int64) bool { return slices.Contains(stale, name) })
			k.record.Shares++
			k.commit()
		}
	})
	err := k.confirm(ctx)
	if err == nil && len(missing)+len(stale) > 0 {
		k.m.uploadRecord(ctx, k.View().Record)
	}
	if len(stale) > 0 {
		k.m.tasks.Go(func() { k.m.deleteShared(k.id, stale) })
	}
	return err
}

// deleteShared waits until no record in the store names the objects.
func (m *Manager) deleteShared(id string, names []string) {
	ctx, cancel := context.WithTimeout(m.ctx, time.Minute)
	defer cancel()
	err := m.confirm(ctx)
	for _, name := range names {
		if err == nil {
			err = m.cfg.Cluster.Bucket().Delete(ctx, sharedKey(id, name))
		}
	}
	if err != nil && m.ctx.Err() == nil {
		m.cfg.Log.Warn("an unused snapshot stays in the bucket until its session is deleted", "session", id, "error", err)
	}
}

func (m *Manager) upload(ctx context.Context, record session.Record, id string) (size int64, err error) {
	select {
	case m.uploads <- struct{}{}:
		defer func() { <-m.uploads }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	info, err := m.cfg.SnapshotStore.Upload(ctx, id, m.cfg.Cluster.Bucket(), sharedKey(record.ID, id))
	if err == nil && info.Packed {
		err = m.uploadTemplate(ctx, info.Base)
	}
	if err = errors.Join(err, m.uploadRecording(ctx, record)); err != nil {
		return 0, Refuse(ErrBusy, "the snapshot is saved on its node, but not yet in the bucket: %v", err)
	}
	return info.Bytes, nil
}

func (m *Manager) uploadTemplate(ctx context.Context, id string) error {
	exists, err := m.cfg.Cluster.Bucket().Has(ctx, templateContentKey+id)
	if err == nil && !exists {
		_, err = m.cfg.SnapshotStore.Upload(ctx, id, m.cfg.Cluster.Bucket(), templateContentKey+id)
	}
	return err
}

// fetch gets a session's snapshot from the bucket, unless it is here. The caller
// keeps it from being collected.
func (m *Manager) fetch(ctx context.Context, sessionID, id string) error {
	if !m.inCluster() {
		return nil
	}
	err := gvisor.Classify(m.fetchParts(ctx, sessionID, id))
	if err == nil || errors.Is(err, blob.ErrNotFound) || errors.Is(err, machine.ErrDamaged) {
		return err
	}
	return Refuse(ErrBusy, "the snapshot can't be fetched just now: %v", err)
}

func (m *Manager) fetchParts(ctx context.Context, sessionID, id string) error {
	if err := m.download(ctx, id, sharedKey(sessionID, id)); err != nil {
		return err
	}
	if info, _ := m.cfg.SnapshotStore.Get(id); info.Packed {
		if err := m.download(ctx, info.Base, templateContentKey+info.Base); err != nil {
			return err
		}
	}
	info, _ := m.cfg.SnapshotStore.Get(id) // it was just downloaded
	image, spec, err := gvisor.Needs(info)
	if err == nil {
		_, err = m.cfg.Images.Pull(ctx, m.cfg.Cluster.Bucket(), image)
	}
	if err != nil {
		return err
	}
	return m.cfg.Host.DownloadRuntimes(ctx, m.cfg.Cluster.Bucket(), spec)
}

func (m *Manager) download(ctx context.Context, id, key string) error {
	select {
	case result := <-m.downloads.DoChan(id, func() (any, error) {
		if _, found := m.cfg.SnapshotStore.Get(id); found {
			return nil, nil
		}
		own, cancel := context.WithTimeout(m.ctx, machine.SaveTimeout) // other callers may be waiting too
		defer cancel()
		return nil, m.cfg.SnapshotStore.Download(own, id, m.cfg.Cluster.Bucket(), key)
	}):
		return result.Err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// AgreeOnTemplate gives every node the same template of a shape, so that a
// session's snapshots stay small wherever it has been. keep holds a snapshot.
func (m *Manager) AgreeOnTemplate(ctx context.Context, identity []byte, keep func(id string), build func() (string, error)) (string, error) {
	if !m.inCluster() {
		return build()
	}
	bucket, name := m.cfg.Cluster.Bucket(), fmt.Sprintf("%s%x", templateNameKey, sha256.Sum256(identity))
	var own string
	agreed, _, err := bucket.Read(ctx, name)
	if err == nil && len(agreed) == 0 {
		if own, err = build(); err != nil {
			return "", err
		}
		if err = m.uploadTemplate(ctx, own); err == nil {
			agreed, err = bucket.Agree(ctx, name, []byte(own))
		}
	}
	if id := string(agreed); err == nil {
		keep(id)
		if err = m.download(ctx, id, templateContentKey+id); err == nil {
			if own != "" && own != id {
				_ = bucket.Delete(ctx, templateContentKey+own) // nothing is based on it
			}
			return id, nil
		}
	}
	m.cfg.Log.Warn("this node has a template of its own", "error", err)
	if own == "" {
		return build()
	}
	return own, nil
}

func (m *Manager) uploadRecording(ctx context.Context, record session.Record) error {
	if record.Recording == "" {
		return nil
	}
	file, err := os.Open(m.recordingPath(record.ID))
	if err != nil {
		return err
	}
	defer file.Close()
	return m.cfg.Cluster.Bucket().Put(ctx, sharedKey(record.ID, recordingName), file)
}

// ShareRecording puts the session's HTTP exchanges so far in the bucket.
func (k *Kernel) ShareRecording(ctx context.Context) error {
	return k.m.uploadRecording(ctx, k.View().Record)
}

// downloadRecording makes a session's recording that of the session with the id.
func (m *Manager) downloadRecording(ctx context.Context, record session.Record, id string) error {
	if record.Recording == "" {
		return nil
	}
	content, err := m.cfg.Cluster.Bucket().Open(ctx, sharedKey(record.ID, recordingName))
	if errors.Is(err, blob.ErrNotFound) {
		return nil // its node was lost before its first checkpoint
	} else if err != nil {
		return err
	}
	defer content.Close()
	if err := os.MkdirAll(m.cfg.RecordingsDir, 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(m.recordingPath(id), os.O_CREATE|os.O_TRUNC|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}
