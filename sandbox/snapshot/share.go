package snapshot

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/cellblock/cellblock/internal/blob"
)

// Upload packs a snapshot, and stores it under a key. If the result is Packed,
// whoever downloads it needs its Base too.
func (s *Store) Upload(ctx context.Context, id string, to blob.Store, key string) (Info, error) {
	if err := s.Pack(ctx, id); err != nil {
		return Info{}, err
	}
	s.mu.Lock()
	e, err := s.findLocked(id)
	if err != nil {
		s.mu.Unlock()
		return Info{}, err
	}
	e.users++
	info, unused := e.infoLocked(), packedName
	if info.Bytes = e.manifest.storedBytes(); info.Packed {
		unused = plainName
	}
	s.mu.Unlock()

	err = blob.PutFolder(ctx, to, key, s.path(id), unused)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.leaveLocked(e)
	return info, err
}

// Download adds a snapshot that another store has uploaded. Like any other, it
// is verified when it is checked out.
func (s *Store) Download(ctx context.Context, id string, from blob.Store, key string) error {
	claim, err := s.claim(Draft{ID: id})
	if err != nil {
		return fmt.Errorf("download snapshot %q: %w", id, err)
	}
	defer s.unclaim(id, claim)
	ctx, cancel := s.untilClose(ctx)
	defer cancel()
	staging := s.scratchPath()
	defer s.discard(staging)
	var m *manifest
	if err := inOrder(
		func() error { return os.Mkdir(staging, 0o700) },
		func() error { return blob.GetFolder(ctx, from, key, staging) },
		func() (err error) { m, err = readManifest(staging, id); return err },
		func() error { return s.publish(staging, m, claim) },
	); err != nil {
		if errors.Is(err, blob.ErrNotFound) {
			err = errors.Join(ErrNotFound, err)
		}
		return fmt.Errorf("download snapshot %q: %w", id, s.writeError(staging, err))
	}
	s.list(m)
	return nil
}
