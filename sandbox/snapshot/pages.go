package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
)

const (
	// sparseStride is how many pages of a session's layer share an entry in its index. The rest are found in step.
	sparseStride = 16
	windowPages  = 16
	probeSize    = 128
	minPatchGain = 64 // of a page's 512 words
)

// probes are the places where a page that changed a little may still equal its original.
var probes = [...]int{512, 1792, 3072}

// pageIndex maps the checksum of a page, or of one of its probes, to a page of a layer that has it.
type pageIndex map[uint32]uint32

// indexPages looks closely only at a template's layer, whose pages turn up singly, and slightly changed.
func indexPages(ctx context.Context, f *os.File, l Layer) (pageIndex, error) {
	stride, page, index := int64(sparseStride), make([]byte, pageSize), pageIndex{}
	if l.IsCommon {
		stride = 1
	}
	for number := int64(0); number < l.Size/pageSize; number += stride {
		if _, err := f.ReadAt(page, number*pageSize); err != nil || ctx.Err() != nil {
			return nil, cmp.Or(err, context.Cause(ctx))
		}
		index[checksum(page)] = uint32(number)
		for i := 0; l.IsCommon && i < len(probes); i++ {
			index[checksum(page[probes[i]:][:probeSize])] = uint32(number)
		}
	}
	return index, nil
}

// pageFinder finds pages by content in a base. Without indexes it finds none.
type pageFinder struct {
	base    *layeredBase
	indexes []pageIndex // one for each of its layers
	next    uint32      // where the next page is, if the two files stay in step

	// Matches come in runs, so it reads ahead: window holds count pages from first.
	window       [windowPages * pageSize]byte
	first, count uint32
}

// find says where page comes from. For a patch it also returns the base's page,
// which is valid until the next call.
func (p *pageFinder) find(page []byte) (from run, original []byte, err error) {
	inStep := p.next
	p.next++
	if isZero(page) {
		return run{kind: kindZero}, nil, nil
	}
	if p.indexes == nil || len(page) < pageSize {
		return run{kind: kindOwn}, nil, nil
	}
	// The page in step comes first: a longer run is one read fewer on waking.
	from, best := run{kind: kindOwn}, minPatchGain-1
	for try := range 2 + len(probes) {
		number, found := inStep, true
		if try == 1 {
			number, found = p.look(page)
		} else if try > 1 {
			number, found = p.look(page[probes[try-2]:][:probeSize])
		}
		if !found {
			continue
		}
		if original, err = p.read(number); err != nil {
			return run{}, nil, err
		}
		if bytes.Equal(original, page) {
			p.next = number + 1
			return run{kind: kindBase, first: uint64(number)}, nil, nil
		}
		if gain := patchGain(page, original); gain > best {
			from, best = run{kind: kindPatch, first: uint64(number)}, gain
		}
	}
	if from.kind == kindOwn {
		return from, nil, nil
	}
	p.next = uint32(from.first) + 1
	original, err = p.read(uint32(from.first))
	return from, original, err
}

func (p *pageFinder) look(content []byte) (number uint32, found bool) {
	sum := checksum(content)
	for i, index := range p.indexes {
		if number, found = index[sum]; found {
			return uint32(p.base.layers[i].FirstPage) + number, true
		}
	}
	return 0, false
}

// read returns nil past the last whole page.
func (p *pageFinder) read(number uint32) ([]byte, error) {
	if number < p.first || number >= p.first+p.count {
		// A jump is likely to be a single page, and reading on a run.
		window := p.window[:pageSize]
		if number == p.first+p.count {
			window = p.window[:]
		}
		n, err := p.base.ReadAt(window, int64(number)*pageSize)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		if p.first, p.count = number, uint32(n/pageSize); p.count == 0 {
			return nil, nil
		}
	}
	return p.window[(number-p.first)*pageSize:][:pageSize], nil
}

// patchGain is how many more zero words page has once it is XORed with original.
func patchGain(page, original []byte) (gain int) {
	for i := 0; i < len(original); i += 8 {
		word := binary.LittleEndian.Uint64(page[i:])
		if word == binary.LittleEndian.Uint64(original[i:]) {
			gain++
		}
		if word == 0 {
			gain--
		}
	}
	return gain
}
