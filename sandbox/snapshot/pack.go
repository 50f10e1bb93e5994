package snapshot

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/cellblock/cellblock/internal/durable"
)

// maxNewestPackedBytes is the largest that the newest snapshot of a family is packed at, since rebuilding it slows a wake.
const maxNewestPackedBytes = 256 << 20

// packJob lets Remove end the packing of a snapshot.
type packJob struct {
	cancel context.CancelFunc
	done   chan struct{}
}

// Pack rewrites a snapshot now as a difference from layers. It succeeds and leaves the snapshot
// plain if that has no family, or is very large and its newest. On an error the snapshot stays as it was.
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
	if err != nil || !s.isPackableLocked(e) {
		s.mu.Unlock()
		return err
	}
	job := &packJob{cancel: cancel, done: make(chan struct{})}
	e.job = job
	e.users++
	m := e.manifest
	candidates := s.holdLocked(s.candidatesLocked(m))
	s.running.Add(1)
	s.mu.Unlock()
	defer s.running.Done()

	next, spilled, err := s.rewrite(ctx, p, m, candidates)
	defer s.letGo(append(candidates, spilled...)...)

	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.countLocked(next, 1)
		s.countLocked(m, -1)
		// The plain files stay until their last user leaves.
		e.manifest, e.bytes, e.packAt = next, next.storedBytes()+next.plainBytes(), time.Time{}
	}
	s.leaveLocked(e)
	e.job = nil
	close(job.done)
	if err != nil {
		return fmt.Errorf("pack snapshot %q: %w", id, err)
	}
	return nil
}

func (s *Store) isPackableLocked(e *entry) bool {
	m := e.manifest
	if m.Form != formPlain || m.Family == "" || e.uploads > 0 {
		return false
	}
	if m.plainBytes() <= maxNewestPackedBytes {
		return true
	}
	for _, other := range s.entries {
		if other.manifest.Family == m.Family && other.manifest.Created.After(m.Created) {
			return true
		}
	}
	return false
}

// rewrite adds the packed files beside the plain ones, then replaces the
// manifest, which alone says which form counts. Even after an error, the caller holds the layers that it made.
func (s *Store) rewrite(ctx context.Context, p *packer, m *manifest, candidates []*layer) (*manifest, []*layer, error) {
	base, end, err := s.soundBase(ctx, candidates)
	if err != nil {
		return nil, nil, err
	}
	defer base.close()
	staging, packedDir := s.scratchPath(), s.path(m.ID, packedName)
	defer s.discard(staging)

	next, plan := *m, &packPlan{s: s, plainDir: s.path(m.ID, plainName), outDir: staging, base: base, nextPage: end, pause: s.pacer(ctx)}
	next.Files, err = p.pack(ctx, m.Files, plan)
	// A few pages must not keep all of a deleted file.
	if worthwhile := slices.DeleteFunc(slices.Clone(candidates), plan.usesLittleOf); err == nil && len(worthwhile) < len(candidates) {
		s.letGo(plan.spilled...)
		return s.rewrite(ctx, p, m, worthwhile)
	}
	if err == nil {
		next.Form, next.BaseLayers = formPacked, plan.usedLayers()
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
		} else { // and so do the layers that the new one names, which are held for good
			s.mu.Lock()
			s.holdLocked(next.BaseLayers)
			s.mu.Unlock()
		}
		s.discard(s.path(m.ID, nextManifestName))
		return nil, plan.spilled, err
	}
	return &next, plan.spilled, nil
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
