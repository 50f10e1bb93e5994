package snapshot

import (
	"bytes"
	"context"
	"io"
	"os"
)

const (
	// maxIndexedBytes bounds an index at a few MB of memory.
	maxIndexedBytes = 1 << 30
	windowPages     = 16
)

// pageIndex maps a page's checksum to a page of the base's file that has it.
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
			index[checksum(buffer[start:start+pageSize])] = uint32((offset + int64(start)) / pageSize)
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

	// Matches come in runs, so it reads ahead: window holds count pages from first.
	window       [windowPages * pageSize]byte
	first, count uint32
	next         uint32 // the page after the last match
}

func (p *pageFinder) find(page []byte) (number uint32, found bool, err error) {
	// Continuing a run saves a checksum now and a read on waking.
	number = p.next
	if !p.windowHas(number, page) {
		if number, found = p.index[checksum(page)]; !found {
			return 0, false, nil
		}
		if number-p.first >= p.count {
			n, err := p.base.ReadAt(p.window[:], int64(number)*pageSize)
			if err != nil && err != io.EOF {
				return 0, false, err
			}
			p.first, p.count = number, uint32(n/pageSize)
		}
		if !p.windowHas(number, page) {
			return 0, false, nil
		}
	}
	p.next = number + 1
	return number, true, nil
}

func (p *pageFinder) windowHas(number uint32, page []byte) bool {
	i := number - p.first // wraps past count if number is before the window
	return i < p.count && bytes.Equal(p.window[i*pageSize:][:pageSize], page)
}
