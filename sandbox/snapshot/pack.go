package snapshot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/cellblock/cellblock/internal/durable"
)

// packJob lets Remove end the packing of a snapshot.
type packJob struct {
	cancel context.CancelFunc
	done   chan struct{}
}

// Pack rewrites a snapshot now as a difference from its Base. It succeeds and
// leaves the snapshot plain if that has no Base, is very large, or would not
// shrink by a third. On an error the snapshot stays as it was.
func (s *Store) Pack(ctx context.Context, id string) error {
	s.hurry.Add(1)
	defer s.hurry.Add(-1)
	return s.pack(ctx, id)
}

func (s *Store) pack(ctx context.Context, id string) error {
	ctx, cancel := s.untilClose(ctx)
	defer cancel()
	var p *packer
	select {
	case p = <-s.packer:
		defer func() { s.packer <- p }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}

	s.mu.Lock()
	e, err := s.findLocked(id)
	if err != nil || !e.packableLocked() {
		s.mu.Unlock()
		return err
	}
	job := &packJob{cancel: cancel, done: make(chan struct{})}
	e.job = job
	e.users++
	m, base := e.manifest, s.entries[e.manifest.Base]
	s.running.Add(1)
	s.mu.Unlock()
	defer s.running.Done()

	next, err := s.rewrite(ctx, p, m, base)

	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		e.manifest, e.bytes, e.packAt = next, next.storedBytes(), time.Time{}
		if next.Form == formPacked {
			e.bytes += next.plainBytes() // until their last user leaves
		}
	}
	s.leaveLocked(e)
	e.job = nil
	close(job.done)
	if err != nil {
		return fmt.Errorf("pack snapshot %q: %w", id, err)
	}
	return nil
}

func (e *entry) packableLocked() bool {
	m := e.manifest
	return m.Form == formPlain && m.Base != "" && m.plainBytes() <= maxPackedBytes
}

// rewrite adds the packed files beside the plain ones, then replaces the
// manifest, which alone says which form counts.
func (s *Store) rewrite(ctx context.Context, p *packer, m *manifest, base *entry) (*manifest, error) {
	baseDir, release, err := s.checkoutBase(ctx, m.Base)
	if err != nil {
		return nil, err
	}
	defer release()
	staging, packedDir := s.scratchPath(), s.path(m.ID, packedName)
	defer s.discard(staging)

	next := *m
	files, err := p.pack(ctx, m.Files, &packPlan{
		plainDir: s.path(m.ID, plainName), baseDir: baseDir, outDir: staging,
		base: base, room: m.plainBytes() * 2 / 3, pause: s.pacer(ctx),
	})
	switch {
	case errors.Is(err, errNoGain):
		next.Form, err = formKept, nil
	case err == nil:
		next.Form, next.Files = formPacked, files
		err = inOrder(
			func() error { return s.step("packed") },
			func() error { return os.Rename(staging, packedDir) },
			func() error { return durable.Sync(s.path(m.ID)) },
		)
	}
	if err == nil {
		err = s.replaceManifest(&next)
	}
	if err != nil {
		err = s.writeError(staging, err)
		// After a late failure either manifest may be on disk, so the packed
		// files go only once the old one is known to be in place.
		current, readErr := readManifest(s.path(m.ID), m.ID)
		if readErr == nil && (current.Form == formPlain || s.replaceManifest(new(*m)) == nil) {
			s.discard(packedDir)
		}
		s.discard(s.path(m.ID, nextManifestName))
		return nil, err
	}
	return &next, nil
}

func (s *Store) replaceManifest(m *manifest) error {
	next := s.path(m.ID, nextManifestName)
	return inOrder(
		func() error { return m.write(next) },
		func() error { return s.step("manifest written") },
		func() error { return os.Rename(next, s.path(m.ID, manifestName)) },
		func() error { return s.step("manifest replaced") },
		func() error { return durable.Sync(s.path(m.ID)) },
	)
}

// inOrder stops at the first step that fails.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
