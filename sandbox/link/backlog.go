package link

import (
	"net"
	"slices"
	"sync"
)

const blockBytes = 16 << 10

type block [blockBytes]byte

var freeBlocks = sync.Pool{New: func() any { return new(block) }}

// A backlog is the end of a sequence of bytes. It is kept in blocks, so that it
// shrinks without copying, and takes no memory when empty.
type backlog struct {
	blocks []*block
	// first and end are the places in the sequence of blocks[0][0], and of the next byte.
	first, end uint64
}

func (b *backlog) add(p []byte) {
	for len(p) > 0 {
		used := (b.end - b.first) % blockBytes
		if used == 0 {
			b.blocks = append(b.blocks, freeBlocks.Get().(*block))
		}
		n := copy(b.blocks[len(b.blocks)-1][used:], p)
		p, b.end = p[n:], b.end+uint64(n)
	}
}

// appendRange adds the bytes between two places to out. They are valid until forgotten.
func (b *backlog) appendRange(out net.Buffers, from, to uint64) net.Buffers {
	for from < to {
		rest := b.blocks[(from-b.first)/blockBytes][(from-b.first)%blockBytes:]
		n := min(uint64(len(rest)), to-from)
		out, from = append(out, rest[:n]), from+n
	}
	return out
}

// forget gives up the bytes before a place.
func (b *backlog) forget(before uint64) {
	count := int((before - b.first) / blockBytes)
	if b.first += uint64(count) * blockBytes; before == b.end {
		count, b.first = len(b.blocks), b.end
	}
	for _, unused := range b.blocks[:count] {
		freeBlocks.Put(unused)
	}
	b.blocks = slices.Delete(b.blocks, 0, count)
}
