package snapshot

import (
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// A record is the packed form of one segment: runs that say where its pages
// come from, then the pages that are its own.
const (
	kindOwn   = 0
	kindZero  = 1
	kindBase  = 2
	kindPatch = 3 // the base's pages XOR its own: reading a Python object changes its reference count

	codecRaw  = 0
	codecZstd = 1

	maxRecordSize = segmentSize + pageSize
)

// run is some pages of one kind. Those that use the base begin at its page first.
type run struct{ kind, pages, first uint64 }

func (r run) usesBase() bool { return r.kind >= kindBase }

var (
	errBaseDiffers = errors.New("the base differs")
	errBadRecord   = damaged("a packed record is malformed")

	recordBuffers = sync.Pool{New: func() any { return new([maxRecordSize]byte) }}
	decompressor  = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderConcurrency(maxWorkers), zstd.WithDecoderMaxMemory(2*segmentSize))
	})
)

// recordEncoder reuses its buffers from one record to the next.
type recordEncoder struct {
	compressor          *zstd.Encoder
	runs                []run
	own, sample, record []byte
}

func newRecordEncoder() (*recordEncoder, error) {
	compressor, err := zstd.NewWriter(nil,
		zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(segmentSize), zstd.WithEncoderCRC(false))
	return &recordEncoder{compressor: compressor}, err
}

// sort finds where each page of a segment comes from, and counts those that the base has nothing like.
func (e *recordEncoder) sort(segment []byte, base *pageFinder) (newPages int, err error) {
	e.runs, e.own = e.runs[:0], e.own[:0]
	for start := 0; start < len(segment); start += pageSize {
		page := segment[start:min(start+pageSize, len(segment))]
		from, original, err := base.find(page)
		if err != nil {
			return 0, err
		}
		e.addPage(from)
		if from.kind == kindOwn {
			newPages++
		}
		if from.kind == kindOwn || from.kind == kindPatch {
			e.own = append(e.own, page...)
			added := e.own[len(e.own)-len(page):]
			subtle.XORBytes(added, added, original)
		}
	}
	return newPages, nil
}

// allFromBase is encode for a segment that is one run of the base's pages.
func (e *recordEncoder) allFromBase(first, pages int64) []byte {
	e.runs, e.own = append(e.runs[:0], run{kind: kindBase, pages: uint64(pages), first: uint64(first)}), e.own[:0]
	return e.encode()
}

// encode gives the record of the segment last sorted, which is valid until the next call.
func (e *recordEncoder) encode() []byte {
	head := binary.AppendUvarint(e.record[:0], uint64(len(e.runs)))
	for _, r := range e.runs {
		head = binary.AppendUvarint(head, r.pages<<2|r.kind)
		if r.usesBase() {
			head = binary.AppendUvarint(head, r.first)
		}
	}
	if e.worthCompressing() {
		e.record = e.compressor.EncodeAll(e.own, append(head, codecZstd))
		if len(e.record) <= len(head)+len(e.own) {
			return e.record
		}
	}
	e.record = append(append(head, codecRaw), e.own...)
	return e.record
}

func (e *recordEncoder) addPage(from run) {
	if len(e.runs) > 0 {
		last := &e.runs[len(e.runs)-1]
		if from.kind == last.kind && (!from.usesBase() || from.first == last.first+last.pages) {
			last.pages++
			return
		}
	}
	from.pages = 1
	e.runs = append(e.runs, from)
}

// worthCompressing tries a sample, so that noise and random floats cost little
// time now and none on waking.
func (e *recordEncoder) worthCompressing() bool {
	const pieces, piece = 16, 1024
	if len(e.own) < 4*pieces*piece {
		return len(e.own) > 0
	}
	e.sample = e.sample[:0]
	for i := range pieces {
		e.sample = append(e.sample, e.own[i*(len(e.own)/pieces):][:piece]...)
	}
	size := len(e.sample)
	e.sample = e.compressor.EncodeAll(e.sample, e.sample)
	return len(e.sample)-size < size*9/10
}

// decodeRecord fills segment. base may be nil if the record does not use it.
func decodeRecord(segment, record []byte, base io.ReaderAt) error {
	runs, rest := parseRuns(record, uint64(len(segment)+pageSize-1)/pageSize)
	if len(rest) == 0 || rest[0] > codecZstd {
		return errBadRecord
	}
	own := rest[1:]
	if rest[0] == codecZstd {
		decoder, err := decompressor()
		if err != nil {
			return err
		}
		buffer := recordBuffers.Get().(*[maxRecordSize]byte)
		defer recordBuffers.Put(buffer)
		if own, err = decoder.DecodeAll(own, buffer[:0]); err != nil {
			return errBadRecord
		}
	}
	for _, r := range runs {
		part := segment[:min(int(r.pages)*pageSize, len(segment))]
		segment = segment[len(part):]
		if r.usesBase() {
			if err := readBase(base, part, r.first); err != nil {
				return err
			}
		} else {
			clear(part)
		}
		if r.kind == kindOwn || r.kind == kindPatch {
			if len(own) < len(part) {
				return errBadRecord
			}
			own = own[subtle.XORBytes(part, part, own):]
		}
	}
	if len(own) > 0 {
		return errBadRecord
	}
	return nil
}

func readBase(base io.ReaderAt, part []byte, first uint64) error {
	if base == nil {
		return errBaseDiffers
	}
	_, err := base.ReadAt(part, int64(first)*pageSize)
	if errors.Is(readError("the base", err), ErrDamaged) {
		return errBaseDiffers
	}
	return err
}

// parseRuns returns nothing unless the runs cover exactly this many pages.
func parseRuns(record []byte, pages uint64) (runs []run, rest []byte) {
	valid := true
	next := func() uint64 {
		value, n := binary.Uvarint(record)
		valid = valid && n > 0 && value < 1<<32
		record = record[max(n, 0):]
		return value
	}
	for count := next(); count > 0 && valid; count-- {
		head := next()
		r := run{kind: head & 3, pages: head >> 2}
		if r.usesBase() {
			r.first = next()
		}
		if r.pages == 0 || r.pages > pages {
			return nil, nil
		}
		pages -= r.pages
		runs = append(runs, r)
	}
	if !valid || pages > 0 {
		return nil, nil
	}
	return runs, record
}
