package snapshot

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/cellblock/cellblock/internal/blob"
)

// A Remote is a place where snapshots and their layers are kept for other stores.
type Remote struct {
	blob.Store
	// Key is the snapshot's.
	Key string
	// LayerKey is where one of its layers is.
	LayerKey func(Layer) string
	// Place reports whether a layer is at its key, or could be put there without being sent.
	Place func(ctx context.Context, key string, l Layer) (isThere bool, err error)
}

// Upload packs a snapshot, and stores it after those of its layers that the remote lacks. If
// the result has a Base and is Packed, whoever downloads it needs that too.
func (s *Store) Upload(ctx context.Context, id string, to Remote) (Info, error) {
	if err := s.Pack(ctx, id); err != nil {
		return Info{}, err
	}
	s.mu.Lock()
	e, err := s.findLocked(id)
	for err == nil && e.job != nil {
		job := e.job
		s.mu.Unlock()
		<-job.done
		s.mu.Lock()
		e, err = s.findLocked(id)
	}
	if err != nil {
		s.mu.Unlock()
		return Info{}, err
	}
	e.users++
	e.uploads++
	info, unused := e.infoLocked(), packedName
	if info.Bytes = e.manifest.storedBytes(); info.Packed {
		unused = plainName
	}
	held := s.holdLocked(e.manifest.allLayers())
	s.mu.Unlock()
	defer s.letGo(held...)

	for i := 0; i < len(held) && err == nil; i++ {
		err = s.uploadLayer(ctx, held[i], to)
	}
	if err == nil {
		err = blob.PutFolder(ctx, to, to.Key, s.path(id), unused)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	e.uploads--
	s.queueLocked(e, s.options.PackDelay)
	s.leaveLocked(e)
	return info, err
}

func (s *Store) uploadLayer(ctx context.Context, l *layer, to Remote) error {
	key := to.LayerKey(l.Layer)
	if isThere, err := to.Place(ctx, key, l.Layer); err != nil || isThere {
		return err
	}
	if err := s.verifyLayer(ctx, l); err != nil {
		return err
	}
	return blob.PutFolder(ctx, to, key, s.layerPath(l.ID))
}

// downloadLayers gets those that are not here and sound. The claim holds them.
func (s *Store) downloadLayers(ctx context.Context, m *manifest, from Remote, claim *draft) error {
	s.mu.Lock()
	claim.held = s.holdLocked(m.allLayers())
	s.mu.Unlock()
	for _, l := range claim.held {
		if err := s.downloadLayer(ctx, l, from); err != nil {
			return fmt.Errorf("the layer %s: %w", l.ID, err)
		}
	}
	return s.secureLayers(ctx, claim.held)
}

func (s *Store) downloadLayer(ctx context.Context, wanted *layer, from Remote) error {
	wanted.fetching.Lock()
	defer wanted.fetching.Unlock()
	if !errors.Is(s.verifyLayer(ctx, wanted), ErrDamaged) {
		return nil
	}
	stored, staging := wanted.storedLayer, s.scratchPath()
	defer s.discard(staging)
	var l *layer
	err := inOrder(
		func() error { return os.Mkdir(staging, 0o700) },
		func() error { return blob.GetFolder(ctx, from, from.LayerKey(stored.Layer), staging) },
		func() error { _, err := verify(ctx, staging, stored.files(), nil); return err },
		func() (err error) { l, err = s.installLayer(staging, stored); return err },
	)
	if err == nil {
		s.letGo(l)
	}
	return err
}

// Download adds a snapshot that another store has uploaded. Like any other, it
// is verified when it is checked out.
func (s *Store) Download(ctx context.Context, id string, from Remote) error {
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
		func() error { return blob.GetFolder(ctx, from, from.Key, staging) },
		func() (err error) { m, err = readManifest(staging, id); return err },
		func() error { return s.downloadLayers(ctx, m, from, claim) },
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
