package snapshot

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/internal/durable"
)

const (
	layersName    = ".layers"
	layerFileName = "pages"
	// writeBehindBytes of a new layer go to the disk while the rest is written, so that its flush is short.
	writeBehindBytes = 16 << 20
)

// A Layer is an immutable file of pages, which any number of snapshots and sandboxes share.
type Layer struct {
	// ID is random, and known only to those who were given the layer.
	ID   string `json:"id"`
	Size int64  `json:"size"`
	// IsCommon marks a template's, which holds nothing of any session.
	IsCommon bool `json:"common,omitempty"`
	// IsTenants marks a common one that only one tenant's sessions have.
	IsTenants bool `json:"tenants,omitempty"`
}

// storedLayer is a Layer as each manifest that needs it describes it.
type storedLayer struct {
	Layer
	Sums []uint32 `json:"sums"`
	// FirstPage is where a base layer stands among the pages that records count.
	FirstPage int64 `json:"first_page,omitempty"`
}

func (l storedLayer) files() []file { return []file{{Name: layerFileName, Size: l.Size, Sums: l.Sums}} }

// layer is one that the store knows. It is removed once nothing counts on it.
type layer struct {
	storedLayer
	// Store.mu guards these. holds are those of sandboxes and of work in progress.
	snapshots, holds int

	// fetching keeps the downloads of several snapshots from each replacing it.
	fetching sync.Mutex

	checking  sync.Mutex // guards the rest
	verified  []stamp
	isFlushed bool
	flushErr  error
}

func (s *Store) layerPath(id string, more ...string) string {
	return s.path(append([]string{layersName, id}, more...)...)
}

// Layers describes those of the ids that the store has.
func (s *Store) Layers(ids []string) (found []Layer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range ids {
		if l := s.layers[id]; l != nil {
			found = append(found, l.Layer)
		}
	}
	return found
}

// countLocked adds to, or with -1 takes from, the snapshots that need each of a manifest's layers.
func (s *Store) countLocked(m *manifest, change int) {
	for _, stored := range m.allLayers() {
		l := s.knowLocked(stored)
		l.snapshots += change
		s.removeIfUnusedLocked(l)
	}
}

func (s *Store) knowLocked(stored storedLayer) *layer {
	if s.layers[stored.ID] == nil {
		s.layers[stored.ID] = &layer{storedLayer: stored}
	}
	return s.layers[stored.ID]
}

// holdLocked keeps layers until letGo.
func (s *Store) holdLocked(all []storedLayer) (held []*layer) {
	for _, stored := range all {
		l := s.knowLocked(stored)
		l.holds++
		held = append(held, l)
	}
	return held
}

func (s *Store) letGo(held ...*layer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range held {
		l.holds--
		s.removeIfUnusedLocked(l)
	}
}

// removeIfUnusedLocked leaves a closed store's layers for the next Open to judge.
func (s *Store) removeIfUnusedLocked(l *layer) {
	if l.snapshots+l.holds > 0 || s.ctx.Err() != nil {
		return
	}
	delete(s.layers, l.ID)
	trash := s.scratchPath()
	if err := os.Rename(s.layerPath(l.ID), trash); err == nil {
		s.discardLaterLocked(trash)
	} else if !errors.Is(err, os.ErrNotExist) {
		s.discard(s.layerPath(l.ID))
	}
}

// sweepLayers removes those that no snapshot names. A sandbox that still maps one has it open, and writes its pages anew.
func (s *Store) sweepLayers() error {
	for _, e := range s.entries {
		if e.err != nil {
			return nil // it may name any
		}
	}
	folders, err := os.ReadDir(s.path(layersName))
	for _, folder := range folders {
		if s.layers[folder.Name()] == nil {
			err = errors.Join(err, os.RemoveAll(s.layerPath(folder.Name())))
		}
	}
	return err
}

// verifyLayer reads a layer, unless it is as this process last saw it.
func (s *Store) verifyLayer(ctx context.Context, l *layer) (err error) {
	l.checking.Lock()
	defer l.checking.Unlock()
	if l.verified, err = verify(ctx, s.layerPath(l.ID), l.files(), l.verified); err != nil {
		return fmt.Errorf("the layer %s: %w", l.ID, err)
	}
	return nil
}

// secureLayers makes sure that a snapshot can count on them.
func (s *Store) secureLayers(ctx context.Context, all []*layer) error {
	for _, l := range all {
		if err := s.verifyLayer(ctx, l); err != nil {
			return err
		}
		if err := s.flushLayer(l); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) flushLayer(l *layer) (err error) {
	l.checking.Lock()
	defer l.checking.Unlock()
	s.flushLocked(l)
	err, l.flushErr = l.flushErr, nil
	return err
}

// flushLocked keeps a failure, which Linux tells only once.
func (s *Store) flushLocked(l *layer) {
	if !l.isFlushed && l.flushErr == nil {
		l.flushErr = errors.Join(durable.Sync(s.layerPath(l.ID, layerFileName)), durable.Sync(s.layerPath(l.ID)), durable.Sync(s.path(layersName)))
		l.isFlushed = l.flushErr == nil
	}
}

// A layerWriter makes a layer in the scratch folder.
type layerWriter struct {
	s      *Store
	dir    string
	out    *os.File
	stored storedLayer
}

// beginLayer takes the new layer's marks from kind.
func (s *Store) beginLayer(kind Layer) (w *layerWriter, err error) {
	kind.ID = rand.Text()
	w = &layerWriter{s: s, dir: s.scratchPath(), stored: storedLayer{Layer: kind}}
	if err = os.Mkdir(w.dir, 0o700); err == nil {
		w.out, err = createFile(filepath.Join(w.dir, layerFileName))
	}
	if err != nil {
		w.abandon()
		return nil, err
	}
	return w, nil
}

// add takes whole segments, and at last one that may be short.
func (w *layerWriter) add(segment []byte) error {
	if _, err := w.out.Write(segment); err != nil {
		return err
	}
	w.stored.Sums = append(w.stored.Sums, checksum(segment))
	if w.stored.Size += int64(len(segment)); w.stored.Size%writeBehindBytes == 0 {
		_ = unix.SyncFileRange(int(w.out.Fd()), w.stored.Size-writeBehindBytes, writeBehindBytes, unix.SYNC_FILE_RANGE_WRITE) // the flush reports failures
	}
	return nil
}

// abandon does nothing once the layer is finished.
func (w *layerWriter) abandon() {
	closeRead(w.out)
	w.s.discard(w.dir)
}

// finish gives the layer, held, and not yet flushed.
func (w *layerWriter) finish() (*layer, error) {
	if err := errors.Join(w.out.Close(), w.s.step("layer written")); err != nil {
		return nil, err
	}
	return w.s.installLayer(w.dir, w.stored)
}

// installLayer moves a layer that is known to be sound into place, in place of any damaged copy, and holds it.
func (s *Store) installLayer(dir string, stored storedLayer) (*layer, error) {
	// With a time long past, any write changes its stamp, so it is trusted at once.
	path := filepath.Join(dir, layerFileName)
	if err := errors.Join(os.Chmod(path, 0o400), os.Chtimes(path, time.Time{}, time.Unix(1, 0))); err != nil {
		return nil, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	l := s.holdLocked([]storedLayer{stored})[0]
	s.mu.Unlock()
	l.checking.Lock()
	if err = os.RemoveAll(s.layerPath(l.ID)); err == nil {
		err = os.Rename(dir, s.layerPath(l.ID))
	}
	l.verified, l.isFlushed, l.flushErr = []stamp{stampOf(info)}, false, nil
	l.checking.Unlock()
	if err = errors.Join(err, s.step("layer installed")); err != nil {
		s.letGo(l)
		return nil, err
	}
	return l, nil
}

func (s *Store) writeLayer(ctx context.Context, size int64, from io.Reader, kind Layer) (*layer, error) {
	w, err := s.beginLayer(kind)
	if err != nil {
		return nil, s.writeError("", err)
	}
	defer w.abandon()
	buffer := buffers.Get().(*[segmentSize]byte)
	defer buffers.Put(buffer)
	for err == nil && w.stored.Size < size {
		segment := buffer[:min(segmentSize, size-w.stored.Size)]
		if _, err = io.ReadFull(from, segment); err == nil {
			err = errors.Join(w.add(segment), context.Cause(ctx))
		}
	}
	var l *layer
	if err == nil {
		l, err = w.finish()
	}
	return l, s.writeError(w.dir, err)
}

func describeLayers(all []storedLayer) (described []Layer) {
	for _, stored := range all {
		if !slices.Contains(described, stored.Layer) {
			described = append(described, stored.Layer)
		}
	}
	return described
}
