package layers

import (
	"cmp"
	"iter"
	"slices"
	"sort"

	"gvisor.dev/gvisor/pkg/sentry/memmap"
)

// maxExtents keeps every host process well under Linux's default of 65,530 mappings. Each
// extent is one, and splits another.
const maxExtents = 16_000

// An extent is a range of the memory file for which a layer stands, from an offset on.
// One without a layer is the memory file's own.
type extent struct {
	memmap.FileRange
	layer  *layer
	offset uint64
}

func (e extent) within(part memmap.FileRange) extent {
	part = part.Intersect(e.FileRange)
	return extent{part, e.layer, e.offset + part.Start - e.Start}
}

func (e extent) goesOnIn(next extent) bool {
	return e.End == next.Start && e.layer == next.layer && e.offset+e.Length() == next.offset
}

// A table is sorted, and its extents don't overlap.
type table []extent

// split divides a range into the extents in it and the gaps between them, in order.
func (t table) split(whole memmap.FileRange) iter.Seq[extent] {
	return func(yield func(extent) bool) {
		at := whole.Start
		for _, e := range t[sort.Search(len(t), func(i int) bool { return t[i].End > at }):] {
			if e.Start >= whole.End {
				break
			}
			if e.Start > at && !yield(extent{FileRange: memmap.FileRange{Start: at, End: e.Start}}) {
				return
			}
			if at = e.End; !yield(e.within(whole)) {
				return
			}
		}
		if at < whole.End {
			yield(extent{FileRange: memmap.FileRange{Start: at, End: whole.End}})
		}
	}
}

// with gives a new table in which the extents of newer replace what they overlap.
func (t table) with(newer table) table {
	all := slices.Clone(newer)
	for _, old := range t {
		for part := range newer.split(old.FileRange) {
			if part.layer == nil {
				all = append(all, old.within(part.FileRange))
			}
		}
	}
	slices.SortFunc(all, func(a, b extent) int { return cmp.Compare(a.Start, b.Start) })
	var joined table
	for _, e := range all {
		joined = joined.add(e)
	}
	return joined
}

// add appends an extent that lies after all the others.
func (t table) add(e extent) table {
	if last := len(t) - 1; last >= 0 && t[last].goesOnIn(e) {
		t[last].End = e.End
		return t
	}
	return append(t, e)
}

// joined has the same ranges in as few extents as can be, and no longer says which layers stand for them.
func (t table) joined() (ranges table) {
	for _, e := range t {
		ranges = ranges.add(extent{e.FileRange, t[0].layer, e.Start})
	}
	return ranges
}

func (t table) bytes() (total uint64) {
	for _, e := range t {
		total += e.Length()
	}
	return total
}
