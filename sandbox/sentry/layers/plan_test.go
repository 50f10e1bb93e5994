package layers

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/memmap"

	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

type place struct {
	layer  *layer
	offset uint64
}

func TestATableIsTheLastWordOnEachOffset(t *testing.T) {
	const size = 200
	random, all := rand.New(rand.NewPCG(1, 2)), []*layer{{id: "a"}, {id: "b"}}
	for range 300 {
		var got table
		var want [size]place
		for range 6 {
			var newer table
			for at := uint64(random.IntN(40)); at < size; at += uint64(random.IntN(3) * random.IntN(40)) {
				e := extent{memmap.FileRange{Start: at, End: min(size, at+1+uint64(random.IntN(20)))}, all[random.IntN(2)], at + uint64(random.IntN(2))}
				for newer = append(newer, e); at < e.End; at++ {
					want[at] = place{e.layer, e.offset + at - e.Start}
				}
			}
			got = got.with(newer)
		}
		whole := memmap.FileRange{Start: uint64(random.IntN(size / 2)), End: uint64(size/2 + random.IntN(size/2))}
		at, last := whole.Start, extent{}
		for e := range got.split(whole) {
			if e.Start != at || e.Length() == 0 || (e.layer != nil && last.goesOnIn(e)) {
				t.Fatalf("%v follows %v", e, last)
			}
			for last = e; at < e.End; at++ {
				if e.layer != want[at].layer || (e.layer != nil && e.offset+at-e.Start != want[at].offset) {
					t.Fatalf("%d is in %v, and not at %v", at, e, want[at])
				}
			}
		}
		if at != whole.End {
			t.Fatalf("the parts of %v end at %d", whole, at)
		}
	}
}

func TestAPlanLeavesEveryByteAsItWas(t *testing.T) {
	const pages, page = 400, hostarch.PageSize
	var matched, moved, cleared uint64
	for seed := range uint64(40) {
		random, memory := rand.New(rand.NewPCG(seed, 0)), make([]byte, pages*page)
		whole := piece{memmap.FileRange{Start: 7 * page, End: (7 + pages) * page}, hostarch.Addr(random.IntN(1000) * page)}
		contents := func(e extent) []byte { return memory[e.Start-whole.Start:][:e.Length()] }
		var old []*layer
		for range 6 {
			for range random.IntN(12) {
				run, value := memory[random.IntN(pages)*page:], byte(random.IntN(3))
				for at := 0; at < min(len(run), random.IntN(400)*page); at += page {
					run[at+page-1] = value
				}
			}
			p := &plan{old: old, room: 50, next: &layer{}, Fold: abi.Fold{
				SliceBytes: uint64(1+random.IntN(600)) * page, MostKeptBytes: uint64(random.IntN(100)) * page, LeastRunPages: random.IntN(8),
			}}
			p.consider(whole, memory, random.IntN(5) == 0)
			for _, e := range p.moved {
				p.next.pages = append(p.next.pages, contents(e)...)
			}
			for _, e := range slices.Concat(p.matched, p.moved) {
				if !bytes.Equal(contents(e), e.layer.pages[e.offset:][:e.Length()]) {
					t.Fatalf("seed %d: %v has other bytes in its layer", seed, e.FileRange)
				}
			}
			for _, e := range p.cleared {
				if !isZero(contents(e)) {
					t.Fatalf("seed %d: %v is not zeros", seed, e.FileRange)
				}
			}
			if uint64(len(p.next.pages)) != p.next.size || p.dealtWithBytes > p.SliceBytes+windowBytes || len(p.matched)+len(p.moved) > p.room+windowBytes/page {
				t.Fatalf("seed %d: a layer of %d bytes in %d extents, from %+v", seed, p.next.size, len(p.moved), p.Fold)
			}
			old, matched, moved, cleared = append(old, p.next), matched+p.matched.bytes(), moved+p.moved.bytes(), cleared+p.cleared.bytes()
		}
	}
	if min(matched, moved, cleared) < 1<<20 {
		t.Errorf("only %d bytes were matched, %d moved and %d cleared", matched, moved, cleared)
	}
}
