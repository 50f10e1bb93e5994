package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cellblock/cellblock/internal/durable"
)

// Draft is what the caller says about a new snapshot.
type Draft struct {
	ID string
	// Layers are the ids of those that its memory is in, which the caller holds.
	Layers []string
	// Template names the snapshot whose layers this one is packed against, unless it maps a template's itself.
	Template string
	// Family is the same for snapshots that are likely to have the same private files. One without a family stays plain.
	Family string
	// PacksFirst makes Save slower, and spares the disk the plain files, which are mostly the template's pages.
	PacksFirst bool
	// IsRoutine is passed on to what OnShortage has set.
	IsRoutine  bool
	Meta       json.RawMessage // up to 1 MiB; kept in memory
	Attachment []byte          // read back with Store.Attachment
}

// draft holds a Save's id, its layers and its share of the quota.
type draft struct {
	layers, baseLayers []storedLayer
	held               []*layer
	reserved           int64
	isRoutine          bool
}

// Save stores the regular files that write puts into an empty folder. When it
// returns, the snapshot is durable, or else nothing of it is left.
func (s *Store) Save(ctx context.Context, d Draft, write func(dir string) error) (Info, error) {
	claim, err := s.claim(d)
	if err != nil {
		return Info{}, fmt.Errorf("save snapshot %q: %w", d.ID, err)
	}
	defer s.unclaim(d.ID, claim)
	ctx, cancel := s.untilClose(ctx)
	defer cancel()

	staging := s.scratchPath()
	defer s.discard(staging)
	m := &manifest{
		Version: formatVersion, ID: d.ID, Created: time.Now().UTC(), Family: d.Family, Layers: claim.layers, BaseLayers: claim.baseLayers,
		Meta: bytes.Clone(d.Meta), Form: formPlain,
		AttachmentLen: int64(len(d.Attachment)), AttachmentSum: checksum(d.Attachment),
	}
	err = s.stage(ctx, staging, m, d, write)
	if err == nil {
		err = s.secureLayers(ctx, claim.held[:len(claim.layers)])
	}
	if err == nil {
		err = s.publish(staging, m, claim)
	}
	if err != nil {
		return Info{}, fmt.Errorf("save snapshot %q: %w", d.ID, s.writeError(staging, err))
	}
	info := s.list(m)
	if d.PacksFirst {
		return s.packOrFlush(ctx, m)
	}
	return info, nil
}

// packOrFlush makes a listed snapshot durable in one form or the other, or else removes it.
func (s *Store) packOrFlush(ctx context.Context, m *manifest) (Info, error) {
	err := s.Pack(ctx, m.ID)
	info, _ := s.Get(m.ID)
	if info.Packed {
		return info, nil
	}
	if err = cmp.Or(context.Cause(ctx), err); err == nil {
		err = flushFiles(s.path(m.ID, plainName), m.Files)
	}
	if err != nil {
		return Info{}, fmt.Errorf("save snapshot %q: %w", m.ID, errors.Join(s.writeError("", err), s.Remove(m.ID)))
	}
	return info, nil
}

func flushFiles(dir string, files []file) (err error) {
	for i := range files {
		err = errors.Join(err, durable.Sync(filepath.Join(dir, files[i].Name)))
	}
	return errors.Join(err, durable.Sync(dir))
}

// list turns a published draft into an entry.
func (s *Store) list(m *manifest) Info {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := &entry{manifest: m, bytes: m.storedBytes(), plain: m.Form != formPacked}
	s.entries[m.ID] = e
	delete(s.drafts, m.ID)
	s.countLocked(m, 1)
	for _, relative := range s.entries { // a large one waits for a later one
		if relative == e || relative.manifest.Family == m.Family && relative.packAt.IsZero() && relative.manifest.plainBytes() > maxNewestPackedBytes {
			s.queueLocked(relative, s.options.PackDelay)
		}
	}
	return e.infoLocked()
}

func (s *Store) unclaim(id string, claim *draft) {
	defer s.running.Done()
	defer s.letGo(claim.held...)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.drafts[id] == claim {
		delete(s.drafts, id)
	}
}

func (s *Store) claim(d Draft) (*draft, error) {
	if err := checkID(d.ID); err != nil {
		return nil, fmt.Errorf("the id %w", err)
	}
	if len(d.Meta) > maxMetaBytes || len(d.Meta) > 0 && !json.Valid(d.Meta) {
		return nil, fmt.Errorf("its metadata must be JSON of at most %s", formatBytes(maxMetaBytes))
	}
	s.askForRoom(1, d.IsRoutine)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil, ErrClosed
	}
	if s.entries[d.ID] != nil || s.drafts[d.ID] != nil {
		return nil, ErrExists
	}
	if used, quota := s.usageLocked(), s.options.QuotaBytes; quota > 0 && used >= quota {
		return nil, fmt.Errorf("%w: %s of %s are in use", ErrQuota, formatBytes(used), formatBytes(quota))
	}
	claim := &draft{isRoutine: d.IsRoutine}
	for _, id := range d.Layers {
		if s.layers[id] == nil {
			return nil, damaged("the layer %s is missing", id)
		}
		claim.layers = append(claim.layers, s.layers[id].storedLayer)
	}
	if d.Family != "" {
		claim.baseLayers = slices.DeleteFunc(slices.Clone(claim.layers), func(l storedLayer) bool { return !l.IsCommon })
		if template, err := s.findLocked(d.Template); err == nil && len(claim.baseLayers) == 0 {
			claim.baseLayers = template.manifest.Layers
		}
	}
	claim.held = s.holdLocked(slices.Concat(claim.layers, claim.baseLayers))
	s.drafts[d.ID] = claim
	s.running.Add(1)
	return claim, nil
}

// stage fills the staging folder, and m.Files.
func (s *Store) stage(ctx context.Context, staging string, m *manifest, d Draft, write func(string) error) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	plain := filepath.Join(staging, plainName)
	if err := os.MkdirAll(plain, 0o700); err != nil {
		return err
	}
	if err := write(plain); err != nil {
		return err
	}
	if err := s.step("written"); err != nil {
		return err
	}
	var err error
	if m.Files, err = listFiles(plain); err != nil {
		return err
	}
	// Spare the disk a flush of what cannot be kept.
	if err := s.reserve(m, &draft{}); err != nil {
		return err
	}

	// Flushing waits for the disk and summing for the CPU, so they overlap.
	var flushes errgroup.Group
	flushes.Go(func() error {
		err := writeDurably(filepath.Join(staging, attachmentName), d.Attachment)
		if d.PacksFirst {
			return err
		}
		return errors.Join(err, flushFiles(plain, m.Files))
	})
	for i := 0; i < len(m.Files) && err == nil; i++ {
		m.Files[i].Sums, err = sumFile(ctx, plain, m.Files[i])
	}
	if err == nil {
		err = m.write(filepath.Join(staging, manifestName))
	}
	return errors.Join(err, flushes.Wait(), durable.Sync(staging), s.step("staged"))
}

func listFiles(dir string) ([]file, error) {
	items, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	if len(items) == 0 {
		return nil, errors.New("no file was written")
	}
	files := make([]file, len(items))
	for i, item := range items {
		info, err := item.Info()
		if err != nil {
			return nil, err
		}
		if !info.Mode().IsRegular() {
			return nil, fmt.Errorf("%q is not a regular file", item.Name())
		}
		if err := checkID(item.Name()); err != nil {
			return nil, fmt.Errorf("the file name %w", err)
		}
		files[i] = file{Name: item.Name(), Size: info.Size()}
	}
	return files, nil
}

// OnShortage sets what is called, with the bytes that are lacking, before the
// quota refuses a snapshot. It may remove others.
func (s *Store) OnShortage(makeRoom func(bytes int64, isRoutine bool)) { s.onShortage.Store(&makeRoom) }

func (s *Store) askForRoom(size int64, isRoutine bool) {
	if makeRoom, quota := s.onShortage.Load(), s.options.QuotaBytes; makeRoom != nil && quota > 0 {
		if lacking := s.Usage() + size - quota; lacking > 0 {
			(*makeRoom)(lacking, isRoutine)
		}
	}
}

// costLocked is what a new snapshot adds to the usage.
func (s *Store) costLocked(m *manifest) int64 {
	cost := m.storedBytes()
	for _, l := range describeLayers(m.allLayers()) {
		if known := s.layers[l.ID]; known == nil || known.snapshots == 0 {
			cost += l.Size
		}
	}
	return cost
}

// reserve gives a draft its share of the quota.
func (s *Store) reserve(m *manifest, claim *draft) error {
	s.mu.Lock()
	wanted := s.costLocked(m)
	s.mu.Unlock()
	s.askForRoom(wanted, claim.isRoutine)
	s.mu.Lock()
	defer s.mu.Unlock()
	size := s.costLocked(m)
	if err := s.checkQuotaLocked(size); err != nil {
		return err
	}
	claim.reserved = size
	return nil
}

func (s *Store) checkQuotaLocked(size int64) error {
	if used, quota := s.usageLocked(), s.options.QuotaBytes; quota > 0 && used+size > quota {
		return fmt.Errorf("%w: it needs %s, and %s of %s are in use", ErrQuota, formatBytes(size), formatBytes(used), formatBytes(quota))
	}
	return nil
}

// publish gives the staging folder its name, or leaves it where it is.
func (s *Store) publish(staging string, m *manifest, claim *draft) error {
	if err := s.reserve(m, claim); err != nil {
		return err
	}
	if err := os.Rename(staging, s.path(m.ID)); err != nil {
		return err
	}
	if err := errors.Join(s.step("published"), durable.Sync(s.dir)); err != nil {
		return errors.Join(err, os.Rename(s.path(m.ID), staging))
	}
	return nil
}
