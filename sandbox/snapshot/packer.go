package snapshot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/cellblock/cellblock/internal/durable"
)

const (
	// pagesName is the file of runsc's that has the memory and the private files, page by page.
	pagesName = "pages.img"
	// maxInlineSegments that are mostly new go into records. Further ones go into a new layer, where later snapshots find them.
	maxInlineSegments = 16
	// A snapshot uses at least one part in leastUsedShare of such a layer, or else none of it.
	leastUsedShare = 4
	// maxSpillBytes keeps a layer to what a bucket can copy in one request.
	maxSpillBytes = 1 << 30
)

// packer writes packed files. It keeps the indexes of the last base, which the
// next snapshot is likely to share.
type packer struct {
	encoder *recordEncoder
	indexes map[string]pageIndex // by layer
}

// packPlan is where one snapshot's files come from and go.
type packPlan struct {
	s                *Store
	plainDir, outDir string
	base             *layeredBase
	pause            func() // called between segments

	usedPages   map[string]int64 // of the base's layers, by id
	newSegments int
	spill       *layerWriter
	nextPage    int64    // the number of the next page that is spilled
	spilled     []*layer // held
	newLayers   []storedLayer
}

// usedLayers are those that the records point to.
func (plan *packPlan) usedLayers() (used []storedLayer) {
	for _, l := range plan.base.layers {
		if plan.usedPages[l.ID] > 0 {
			used = append(used, l)
		}
	}
	return append(used, plan.newLayers...)
}

func (plan *packPlan) usesLittleOf(l *layer) bool {
	used := plan.usedPages[l.ID] * pageSize
	return !l.IsCommon && used > 0 && used < l.Size/leastUsedShare
}

// pack returns files with their records noted.
func (p *packer) pack(ctx context.Context, files []file, plan *packPlan) (_ []file, err error) {
	if p.encoder == nil {
		if p.encoder, err = newRecordEncoder(); err != nil {
			return nil, err
		}
		p.indexes = map[string]pageIndex{}
	}
	if err := os.Mkdir(plan.outDir, 0o700); err != nil {
		return nil, err
	}
	defer func() {
		if plan.spill != nil {
			plan.spill.abandon()
		}
	}()
	files, plan.usedPages = slices.Clone(files), map[string]int64{}
	for i := range files {
		finder := &pageFinder{}
		if files[i].Name == pagesName {
			if finder, err = p.finderIn(ctx, plan.base); err != nil {
				return nil, err
			}
		}
		if err := p.packFile(ctx, &files[i], finder, plan); err != nil {
			return nil, err
		}
	}
	return files, errors.Join(plan.endSpill(), durable.Sync(plan.outDir))
}

func (p *packer) finderIn(ctx context.Context, base *layeredBase) (_ *pageFinder, err error) {
	maps.DeleteFunc(p.indexes, func(id string, _ pageIndex) bool {
		return !slices.ContainsFunc(base.layers, func(l storedLayer) bool { return l.ID == id })
	})
	finder := &pageFinder{base: base}
	for i, l := range base.layers {
		if p.indexes[l.ID] == nil {
			if p.indexes[l.ID], err = indexPages(ctx, base.files[i], l.Layer); err != nil {
				return nil, err
			}
		}
		finder.indexes = append(finder.indexes, p.indexes[l.ID])
	}
	return finder, nil
}

func (p *packer) packFile(ctx context.Context, f *file, finder *pageFinder, plan *packPlan) (err error) {
	in, err := openFile(plan.plainDir, f.Name, f.Size)
	if err != nil {
		return err
	}
	defer closeRead(in)
	out, err := createFile(filepath.Join(plan.outDir, f.Name))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	buffer := buffers.Get().(*[segmentSize]byte)
	defer buffers.Put(buffer)
	for i := range f.Sums {
		plan.pause()
		if err := context.Cause(ctx); err != nil {
			return err
		}
		offset := int64(i) * segmentSize
		segment := buffer[:min(segmentSize, f.Size-offset)]
		if _, err := in.ReadAt(segment, offset); err != nil {
			return readError(f.Name, err)
		}
		if checksum(segment) != f.Sums[i] {
			return badSegment(f.Name, i)
		}
		record, err := p.packSegment(segment, finder, plan, f.Name == pagesName)
		if err != nil {
			return fmt.Errorf("segment %d of %s: %w", i, f.Name, err)
		}
		if _, err := out.Write(record); err != nil {
			return err
		}
		f.RecordEnds = append(f.RecordEnds, f.packedSize()+int64(len(record)))
		f.RecordSums = append(f.RecordSums, checksum(record))
	}
	return out.Sync()
}

func (p *packer) packSegment(segment []byte, finder *pageFinder, plan *packPlan, maySpill bool) ([]byte, error) {
	newPages, err := p.encoder.sort(segment, finder)
	if err != nil {
		return nil, err
	}
	if maySpill && len(segment) == segmentSize && newPages >= segmentSize/pageSize/2 {
		if plan.newSegments++; plan.newSegments > maxInlineSegments {
			first := plan.nextPage
			return p.encoder.allFromBase(first, segmentSize/pageSize), plan.spillSegment(segment)
		}
	}
	for _, r := range p.encoder.runs {
		if r.usesBase() {
			plan.usedPages[plan.base.layers[plan.base.at(int64(r.first))].ID] += int64(r.pages)
		}
	}
	// The record is about to become the only copy.
	record, decoded := p.encoder.encode(), buffers.Get().(*[segmentSize]byte)
	defer buffers.Put(decoded)
	if check := decoded[:len(segment)]; decodeRecord(check, record, plan.base) != nil || !bytes.Equal(check, segment) {
		return nil, errors.New("it does not unpack to what was packed")
	}
	return record, nil
}

func (plan *packPlan) spillSegment(segment []byte) (err error) {
	if plan.spill == nil {
		if plan.spill, err = plan.s.beginLayer(Layer{}); err != nil {
			return err
		}
		plan.spill.stored.FirstPage = plan.nextPage
	}
	plan.nextPage += segmentSize / pageSize
	if err := plan.spill.add(segment); err != nil || plan.spill.stored.Size < maxSpillBytes {
		return err
	}
	return plan.endSpill()
}

func (plan *packPlan) endSpill() error {
	if plan.spill == nil {
		return nil
	}
	l, err := plan.spill.finish()
	if err != nil {
		return err
	}
	plan.spilled, plan.newLayers, plan.spill = append(plan.spilled, l), append(plan.newLayers, plan.spill.stored), nil
	return plan.s.flushLayer(l)
}
