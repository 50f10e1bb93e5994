package layers

import (
	"bytes"
	"slices"
	"sort"

	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/memmap"

	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

const (
	// windowBytes of memory are judged together. Where half of that is new, it is data and worth
	// moving. Elsewhere the changes are such as reference counts.
	windowBytes = 256 << 10
	// maxTries bounds the pages of layers that one page is compared with.
	maxTries = 3
	// leastZeroBytes is the shortest run of zeros that is worth a system call.
	leastZeroBytes = 64 << 10
)

// zeros stands for a layer of nothing else.
var zeros = &layer{}

// A plan sorts a sandbox's own pages, in the order of the memory file, into those that an old layer
// has, those for the new layer, zeros, and those that stay. It changes nothing.
type plan struct {
	abi.Fold
	old []*layer // oldest first
	// room is how many more extents there may be.
	room int

	next                      *layer
	matched, moved, cleared   table
	keptBytes, dealtWithBytes uint64
}

func (p *plan) isFull() bool { return len(p.matched)+len(p.moved) >= p.room }

func (p *plan) hasEnough() bool { return p.dealtWithBytes >= p.SliceBytes }

// consider takes the pages of a piece until the plan is full or has enough. With mustMove none of them stays.
func (p *plan) consider(whole piece, pages []byte, mustMove bool) {
	for at := whole.Start; at < whole.End && !p.hasEnough() && !p.isFull(); {
		address := uint64(whole.address) + at - whole.Start
		window := whole.within(memmap.FileRange{Start: at, End: at + windowBytes - address%windowBytes})
		p.considerWindow(window, pages[at-whole.Start:][:window.Length()], mustMove)
		at = window.End
	}
}

func (p *plan) considerWindow(window piece, pages []byte, mustMove bool) {
	runs := p.find(window, pages)
	var newBytes uint64
	for _, run := range runs {
		if run.layer == nil {
			newBytes += run.Length()
		}
	}
	moves := mustMove || !p.MovesNothing && (newBytes >= windowBytes/2 || p.keptBytes >= p.MostKeptBytes)
	for _, run := range runs {
		switch {
		case run.layer == zeros && run.Length() >= leastZeroBytes && !mustMove:
			p.cleared = p.cleared.add(run)
		case run.layer != nil && run.layer.isKept && p.SparesCopied && !moves:
			continue
		case run.layer != nil && run.layer != zeros && run.Length() >= p.leastRun(moves, window):
			p.matched = p.matched.add(run)
		case moves:
			p.move(window.within(run.FileRange))
		default:
			p.keptBytes += run.Length()
			continue
		}
		p.dealtWithBytes += run.Length()
	}
}

// leastRun is longer among data that moves, which would otherwise end up in crumbs. A whole piece is worth a mapping, since it has one.
func (p *plan) leastRun(moves bool, window piece) uint64 {
	if moves {
		return min(windowBytes/4, window.Length())
	}
	return min(uint64(p.LeastRunPages*hostarch.PageSize), window.Length())
}

func (p *plan) move(from piece) {
	to := origin{Address: uint64(from.address), Length: from.Length(), Offset: p.next.size}
	p.moved = p.moved.add(extent{from.FileRange, p.next, to.Offset})
	p.next.size += to.Length
	if last := len(p.next.origins) - 1; last >= 0 && p.next.origins[last].Address+p.next.origins[last].Length == to.Address {
		p.next.origins[last].Length += to.Length
	} else {
		p.next.origins = append(p.next.origins, to)
	}
}

// find divides a window into runs of zeros, of an old layer's pages, and of new pages, which have no layer.
func (p *plan) find(window piece, pages []byte) (runs table) {
	size := uint64(hostarch.PageSize)
	type source struct {
		layer  *layer
		offset uint64
		tries  int
	}
	sources := make([]source, window.Length()/size)
	start, end := uint64(window.address), uint64(window.address)+window.Length()
	for _, l := range slices.Backward(p.old) {
		first := sort.Search(len(l.origins), func(i int) bool { return l.origins[i].Address > start })
		for _, o := range l.origins[max(first-1, 0):] {
			if o.Address >= end {
				break
			}
			for address := max(start, o.Address); address < min(end, o.Address+o.Length); address += size {
				s, offset := &sources[(address-start)/size], o.Offset+address-o.Address
				if s.layer != nil || s.tries == maxTries {
					continue
				}
				if s.tries++; bytes.Equal(pages[address-start:][:size], l.pages[offset:][:size]) {
					s.layer, s.offset = l, offset
				}
			}
		}
	}
	for i, s := range sources {
		at := uint64(i) * size
		if s.layer == nil {
			if s.offset = window.Start + at; isZero(pages[at:][:size]) {
				s.layer = zeros
			}
		}
		runs = runs.add(extent{memmap.FileRange{Start: window.Start + at, End: window.Start + at + size}, s.layer, s.offset})
	}
	return runs
}

func isZero(page []byte) bool { return page[0] == 0 && bytes.Equal(page[1:], page[:len(page)-1]) }
