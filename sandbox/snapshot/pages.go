package snapshot

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"os"
)

const (
	// maxIndexedBytes bounds an index at about 10 MB of memory.
	maxIndexedBytes = 512 << 20
	windowPages     = 16
	probeSize       = 128
	minPatchGain    = 64 // of a page's 512 words
)

// probes are the places where a page that changed a little may still equal its original.
var probes = [...]int{512, 1792, 3072}

// pageIndex maps the checksum of a page, or of one of its probes, to a page of
// the base's file that has it.
type pageIndex map[uint32]uint32

func indexPages(ctx context.Context, base *os.File) (pageIndex, error) {
	buffer := buffers.Get().(*[segmentSize]byte)
	defer buffers.Put(buffer)
	index := pageIndex{}
	for offset := int64(0); offset < maxIndexedBytes; offset += segmentSize {
		if err := context.Cause(ctx); err != nil {
			return nil, err
		}
		n, err := base.ReadAt(buffer[:], offset)
		for start := 0; start+pageSize <= n; start += pageSize {
			page, number := buffer[start:start+pageSize], uint32((offset+int64(start))/pageSize)
			index[checksum(page)] = number
			for _, at := range probes {
				index[checksum(page[at:at+probeSize])] = number
			}
		}
		if err == io.EOF {
			break
		} else if err != nil {
			return nil, err
		}
	}
	return index, nil
}

// pageFinder finds pages by content in one file of a base. Without an index it
// finds none.
type pageFinder struct {
	base  *os.File
	index pageIndex
	next  uint32 // where the next page is, if the two files stay in step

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
	if p.index == nil || len(page) < pageSize {
		return run{kind: kindOwn}, nil, nil
	}
	// The page in step comes first: a longer run is one read fewer on waking.
	from, best := run{kind: kindOwn}, minPatchGain-1
	for try := range 2 + len(probes) {
		number, found := inStep, true
		if try == 1 {
			number, found = p.index[checksum(page)]
		} else if try > 1 {
			number, found = p.index[checksum(page[probes[try-2]:][:probeSize])]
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

// read returns nil past the last whole page.
func (p *pageFinder) read(number uint32) ([]byte, error) {
	if number < p.first || number >= p.first+p.count {
		// A jump is likely to be a single page, and reading on a run.
		window := p.window[:pageSize]
		if number == p.first+p.count {
			window = p.window[:]
		}
		n, err := p.base.ReadAt(window, int64(number)*pageSize)
		if err != nil && err != io.EOF {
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
