package snapshot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// rebuild writes the files of a packed snapshot into dir, verifying them.
func (s *Store) rebuild(ctx context.Context, m *manifest, dir string) error {
	if err := errors.Join(os.Mkdir(dir, 0o700), s.step("rebuilding")); err != nil {
		return err
	}
	if m.Base != "" {
		return s.rebuildFromTemplate(ctx, m, dir)
	}
	base, err := s.openBase(m.BaseLayers)
	if err != nil {
		return err
	}
	defer base.close()
	for _, f := range m.Files {
		if err := rebuildFile(ctx, f, s.path(m.ID, packedName), base, dir); errors.Is(err, errBaseDiffers) {
			return s.blameLayers(ctx, m.BaseLayers)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// blameLayers names the one that no longer has the pages that a record points to.
func (s *Store) blameLayers(ctx context.Context, all []storedLayer) error {
	for _, l := range all {
		if _, err := verify(ctx, s.layerPath(l.ID), l.files(), nil); err != nil {
			return fmt.Errorf("the layer %s: %w", l.ID, err)
		}
	}
	return errBadRecord
}

// rebuildFromTemplate reads version 1, where a record points into the template's file of the same name.
func (s *Store) rebuildFromTemplate(ctx context.Context, m *manifest, dir string) error {
	baseDir, release, err := s.checkoutBase(ctx, m.Base)
	if err != nil {
		return err
	}
	defer release()
	for _, f := range m.Files {
		var base io.ReaderAt
		if opened, err := os.Open(filepath.Join(baseDir, f.Name)); err == nil {
			defer closeRead(opened)
			base = opened
		} else if !errors.Is(err, os.ErrNotExist) {
			return err
		}
		if err := rebuildFile(ctx, f, s.path(m.ID, packedName), base, dir); errors.Is(err, errBaseDiffers) {
			s.distrust(m.Base)
			return damaged("its base %q no longer holds the pages of %s", m.Base, f.Name)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) checkoutBase(ctx context.Context, id string) (string, func(), error) {
	dir, release, err := s.Checkout(ctx, id)
	switch {
	case errors.Is(err, ErrNotFound):
		return "", nil, damaged("its base %q is missing", id)
	case err != nil:
		return "", nil, fmt.Errorf("its base: %w", err)
	}
	return dir, release, nil
}

// distrust makes the next checkout of id read its files again.
func (s *Store) distrust(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.entries[id]; e != nil {
		e.verified = nil
		if e.view != nil {
			e.view.verified = nil
		}
	}
}

func rebuildFile(ctx context.Context, f file, packedDir string, base io.ReaderAt, dir string) (err error) {
	records, err := openFile(packedDir, f.Name, f.packedSize())
	if err != nil {
		return err
	}
	defer closeRead(records)
	out, err := createFile(filepath.Join(dir, f.Name))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	if err := out.Truncate(f.Size); err != nil {
		return err
	}
	return eachSegment(ctx, f.Size, func(i int, segment []byte) error {
		buffer := recordBuffers.Get().(*[maxRecordSize]byte)
		defer recordBuffers.Put(buffer)
		record := buffer[:f.RecordEnds[i]-f.recordStart(i)]
		if _, err := records.ReadAt(record, f.recordStart(i)); err != nil {
			return readError(f.Name, err)
		}
		if checksum(record) != f.RecordSums[i] {
			return badSegment(f.Name, i)
		}
		if err := decodeRecord(segment, record, base); err != nil {
			return err
		}
		// The record is as it was written, so a wrong result is the base's fault.
		if checksum(segment) != f.Sums[i] {
			return errBaseDiffers
		}
		if isZero(segment) {
			return nil // a hole reads the same
		}
		_, err := out.WriteAt(segment, int64(i)*segmentSize)
		return err
	})
}

// isZero compares data with itself one byte on, which runs at memcmp's speed.
func isZero(data []byte) bool {
	return data[0] == 0 && bytes.Equal(data[1:], data[:len(data)-1])
}
