package snapshot

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"
)

// maxBaseLayers bounds the layers of its family that a snapshot is packed against.
const maxBaseLayers = 32

// A layeredBase is the pages that records point to: each layer from its first page on.
type layeredBase struct {
	layers []storedLayer
	files  []*os.File
}

func (s *Store) openBase(layers []storedLayer) (*layeredBase, error) {
	b := &layeredBase{}
	for _, l := range layers {
		if err := b.add(l, s.layerPath(l.ID)); err != nil {
			b.close()
			return nil, err
		}
	}
	return b, nil
}

func (b *layeredBase) add(l storedLayer, dir string) error {
	f, err := openFile(dir, layerFileName, l.Size)
	if errors.Is(err, ErrDamaged) {
		return damaged("the layer %s is missing or cut short", l.ID)
	} else if err == nil {
		b.layers, b.files = append(b.layers, l), append(b.files, f)
	}
	return err
}

func (b *layeredBase) close() {
	for _, f := range b.files {
		closeRead(f)
	}
}

// at gives the index of the layer that has a page, or -1.
func (b *layeredBase) at(page int64) int {
	return slices.IndexFunc(b.layers, func(l storedLayer) bool { return l.FirstPage <= page && page < l.FirstPage+l.Size/pageSize })
}

// ReadAt ends with the layer in which it begins.
func (b *layeredBase) ReadAt(into []byte, offset int64) (int, error) {
	i := b.at(offset / pageSize)
	if i < 0 {
		return 0, io.EOF
	}
	return b.files[i].ReadAt(into, offset-b.layers[i].FirstPage*pageSize)
}

// candidatesLocked lists the layers that are likely to have a plain snapshot's pages: its
// template's, and those that the last packed snapshot of its family points to.
func (s *Store) candidatesLocked(m *manifest) []storedLayer {
	var last *manifest
	for _, e := range s.entries {
		if other := e.manifest; m.Family != "" && other.Family == m.Family && other.Form == formPacked && (last == nil || other.Created.After(last.Created)) {
			last = other
		}
	}
	if last == nil {
		return m.BaseLayers
	}
	own := slices.DeleteFunc(slices.Clone(last.BaseLayers), func(l storedLayer) bool { return l.IsCommon })
	slices.SortFunc(own, func(a, b storedLayer) int { return cmp.Compare(b.Size, a.Size) })
	return slices.Concat(m.BaseLayers, own[:min(len(own), maxBaseLayers)])
}

// soundBase numbers the pages of those candidates that can be trusted. It leaves a page between
// two layers, so that no run goes from one into the next.
func (s *Store) soundBase(ctx context.Context, candidates []*layer) (base *layeredBase, end int64, err error) {
	var sound []storedLayer
	for _, l := range candidates {
		if err := s.verifyLayer(ctx, l); errors.Is(err, ErrDamaged) {
			s.options.Log.Warn("a snapshot is packed without a layer", "error", err)
			continue
		} else if err != nil {
			return nil, 0, err
		}
		stored := l.storedLayer
		stored.FirstPage, end = end, end+l.Size/pageSize+1
		sound = append(sound, stored)
	}
	base, err = s.openBase(sound)
	return base, end, err
}
