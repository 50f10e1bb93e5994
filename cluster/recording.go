package cluster

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/session"
)

const recordingName = "recording"

// ShareRecording puts the HTTP exchanges so far of a session on this node in the bucket.
func (m *Mover) ShareRecording(ctx context.Context, record session.Record) error {
	if record.Recording == "" {
		return nil
	}
	file, err := os.Open(m.kernels.RecordingPath(record.ID))
	if err != nil {
		return err
	}
	defer file.Close()
	return m.cfg.Blobs.Put(ctx, sharedKey(record.ID, recordingName), file)
}

// FetchRecording implements kernels.Cluster.
func (m *Mover) FetchRecording(ctx context.Context, tenant, id, toID string) (session.Record, error) {
	source, err := m.cfg.Peers.ShareRecording(ctx, tenant, id)
	if err == nil {
		err = m.downloadRecording(ctx, source.Record, toID)
	}
	return source.Record, err
}

// downloadRecording makes a session's recording that of the session with the id.
func (m *Mover) downloadRecording(ctx context.Context, record session.Record, id string) error {
	if record.Recording == "" {
		return nil
	}
	content, err := m.cfg.Blobs.Open(ctx, sharedKey(record.ID, recordingName))
	if errors.Is(err, blob.ErrNotFound) {
		return nil // its node was lost before its first checkpoint
	} else if err != nil {
		return err
	}
	defer content.Close()
	path := m.kernels.RecordingPath(id)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_TRUNC|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}
