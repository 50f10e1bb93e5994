package snapshot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/cellblock/cellblock/internal/durable"
)

// maxPackedBytes is the largest snapshot to pack. Rebuilding a larger one would
// slow its waking, and its template is a small share of it.
const maxPackedBytes = 512 << 20

const sampleSegments = 16

var errNoGain = errors.New("packing would save too little")

// packer writes packed files. It keeps the indexes of the last base, which the
// next snapshot is likely to share.
type packer struct {
	encoder *recordEncoder
	base    *entry
	indexes map[string]pageIndex
}

// packPlan is where one snapshot's files come from and go.
type packPlan struct {
	plainDir, baseDir, outDir string
	base                      *entry
	room                      int64  // packing is given up past this many bytes
	pause                     func() // called between segments
}

// pack returns files with their records noted.
func (p *packer) pack(ctx context.Context, files []file, plan *packPlan) (_ []file, err error) {
	if p.encoder == nil {
		if p.encoder, err = newRecordEncoder(); err != nil {
			return nil, err
		}
	}
	if p.base != plan.base {
		p.base, p.indexes = plan.base, map[string]pageIndex{}
	}
	if err := os.Mkdir(plan.outDir, 0o700); err != nil {
		return nil, err
	}
	files = slices.Clone(files)
	for i := range files {
		if err := p.packFile(ctx, &files[i], plan); err != nil {
			return nil, err
		}
	}
	return files, durable.Sync(plan.outDir)
}

func (p *packer) packFile(ctx context.Context, f *file, plan *packPlan) (err error) {
	in, err := openFile(plan.plainDir, f.Name, f.Size)
	if err != nil {
		return err
	}
	defer closeRead(in)
	base, err := openBaseFile(plan.baseDir, f.Name)
	if err != nil {
		return err
	}
	defer closeRead(base)
	if base != nil && p.indexes[f.Name] == nil {
		if p.indexes[f.Name], err = indexPages(ctx, base); err != nil {
			return err
		}
	}
	finder := &pageFinder{base: base, index: p.indexes[f.Name]}
	out, err := createFile(filepath.Join(plan.outDir, f.Name))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()

	original, decoded := buffers.Get().(*[segmentSize]byte), buffers.Get().(*[segmentSize]byte)
	defer buffers.Put(original)
	defer buffers.Put(decoded)
	encode := func(i int) (segment, record []byte, err error) {
		plan.pause()
		if err := context.Cause(ctx); err != nil {
			return nil, nil, err
		}
		offset := int64(i) * segmentSize
		segment = original[:min(segmentSize, f.Size-offset)]
		if _, err := in.ReadAt(segment, offset); err != nil {
			return nil, nil, readError(f.Name, err)
		}
		if checksum(segment) != f.Sums[i] {
			return nil, nil, badSegment(f.Name, i)
		}
		record, err = p.encoder.encode(segment, finder)
		return segment, record, err
	}

	// Give up early on a large file that a sample shows will not shrink.
	if count := len(f.Sums); count >= 2*sampleSegments {
		var sampled int64
		for i := range sampleSegments {
			_, record, err := encode((2*i + 1) * count / (2 * sampleSegments))
			if err != nil {
				return err
			}
			sampled += int64(len(record))
		}
		if sampled*int64(count)/sampleSegments > plan.room {
			return errNoGain
		}
	}

	for i := range f.Sums {
		segment, record, err := encode(i)
		if err != nil {
			return err
		}
		if plan.room -= int64(len(record)); plan.room < 0 {
			return errNoGain
		}
		// The record is about to become the only copy.
		check := decoded[:len(segment)]
		if decodeRecord(check, record, base) != nil || !bytes.Equal(check, segment) {
			return fmt.Errorf("segment %d of %s does not unpack to what was packed", i, f.Name)
		}
		if _, err := out.Write(record); err != nil {
			return err
		}
		f.RecordEnds = append(f.RecordEnds, f.packedSize()+int64(len(record)))
		f.RecordSums = append(f.RecordSums, checksum(record))
	}
	return out.Sync()
}
