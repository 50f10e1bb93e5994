package session

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
)

// Record.Erased and each Timeline.Undone grow for as long as a session lives, yet
// every change stores a whole record. So a stored record has only the end of each list,
// and names the last of a chain of pages that hold the rest. A page is named after its
// content and is never changed, so checkpoints on any branch share theirs, and a change
// writes only new ones. The Book's callers see whole lists.

const pageLength = 10

// A listPage is an entry of PagesTable.
type listPage struct {
	ID string `json:"id"`
	// Before is the page with the items that precede these, if there are any.
	Before string          `json:"before,omitempty"`
	Items  json.RawMessage `json:"items"`
}

type listPages = map[string]*listPage

// A pagedList is a list with the ids of its pages.
type pagedList[T comparable] struct {
	items []T
	ids   []string
}

// pagedLists are those of one record.
type pagedLists struct {
	epoch  uint64
	undone []pagedList[Span]
	erased []pagedList[uint64]
}

// anyList reports whether a list of the record matches, by its length and its last page.
func (r *Record) anyList(matches func(length int, page string) bool) bool {
	isMatch := func(c *Checkpoint) bool { return c != nil && matches(len(c.Timeline.Undone), c.Timeline.UndonePage) }
	for i := range r.Checkpoints {
		if isMatch(&r.Checkpoints[i]) {
			return true
		}
	}
	if redo := r.Undo.Redo; redo != nil && matches(len(redo.Timeline.Undone), redo.Timeline.UndonePage) {
		return true
	}
	return isMatch(r.Asleep) || isMatch(r.Recovery) || isMatch(r.Fallback) ||
		matches(len(r.Timeline.Undone), r.Timeline.UndonePage) || matches(len(r.Erased), r.ErasedPage)
}

// NeedsPages says that the stored form of this whole record has only the ends of its lists,
// which a release without pages would take for all. A publication is written once, and whole.
func (r Record) NeedsPages() bool {
	return r.Publication == nil && r.anyList(func(length int, _ string) bool { return length > pageLength })
}

// ownTimelines gives the record copies of its timelines, which can be changed in place.
func (r *Record) ownTimelines() []*Timeline {
	timelines := []*Timeline{&r.Timeline}
	r.Checkpoints = slices.Clone(r.Checkpoints)
	for i := range r.Checkpoints {
		timelines = append(timelines, &r.Checkpoints[i].Timeline)
	}
	for _, point := range []**Checkpoint{&r.Asleep, &r.Recovery, &r.Fallback} {
		if *point != nil {
			*point = new(**point)
			timelines = append(timelines, &(*point).Timeline)
		}
	}
	if r.Undo.Redo != nil {
		r.Undo.Redo = new(*r.Undo.Redo)
		timelines = append(timelines, &r.Undo.Redo.Timeline)
	}
	return timelines
}

// shorten gives the stored form of a record, its lists, and the pages that known lacks.
// A record that has that form already stays as it is.
func shorten(r Record, known pagedLists) (Record, pagedLists, listPages) {
	lists := pagedLists{epoch: r.Epoch}
	if !r.NeedsPages() {
		return r, lists, nil
	}
	pages := listPages{}
	for _, t := range r.ownTimelines() {
		lists.undone = shortenList(&t.Undone, &t.UndonePage, known.undone, lists.undone, pages)
	}
	lists.erased = shortenList(&r.Erased, &r.ErasedPage, known.erased, nil, pages)
	return r, lists, pages
}

// shortenList returns done with the list added.
func shortenList[T comparable](items *[]T, lastPage *string, known, done []pagedList[T], pages listPages) []pagedList[T] {
	count := (len(*items) - 1) / pageLength // the last span stays out, since it may grow
	if count <= 0 {
		return done
	}
	list := pagedList[T]{*items, sharedPages(*items, count, known, done)}
	for i := len(list.ids); i < count; i++ {
		page := &listPage{}
		if page.Items, _ = encode(list.items[i*pageLength:][:pageLength]); i > 0 { // numbers always encode
			page.Before = list.ids[i-1]
		}
		sum := sha256.Sum256(append([]byte(page.Before), page.Items...))
		page.ID = hex.EncodeToString(sum[:12])
		list.ids, pages[page.ID] = append(list.ids, page.ID), page
	}
	*items, *lastPage = list.items[count*pageLength:], list.ids[count-1]
	return append(done, list)
}

// sharedPages gives as many of a list's first count pages as another list has too.
func sharedPages[T comparable](items []T, count int, groups ...[]pagedList[T]) (ids []string) {
	for _, group := range groups {
		for _, other := range group {
			// A record's slices are never changed in place, so most changes compare no items.
			if len(other.items) == len(items) && &other.items[0] == &items[0] {
				return other.ids
			}
		}
	}
	for _, other := range slices.Concat(groups...) {
		n := 0
		for n < min(count, len(other.ids)) && slices.Equal(items[n*pageLength:][:pageLength], other.items[n*pageLength:][:pageLength]) {
			n++
		}
		if n > len(ids) {
			ids = slices.Clip(other.ids[:n])
		}
	}
	return ids
}

// A pager knows the lists in each session's latest entry of the journal. The store and the
// reserve have their pages, or will. Of a session that it doesn't know, all are written.
type pager struct {
	mu    sync.Mutex
	known map[string]pagedLists
}

// shorten returns an entry in its stored form. It notes the lists in latest, which is
// for remember once the entries are written.
func (p *pager) shorten(e entry, latest map[string]pagedLists) entry {
	known, isLatest := latest[e.Record.ID]
	if !isLatest {
		p.mu.Lock()
		known = p.known[e.Record.ID]
		p.mu.Unlock()
	}
	record, lists, pages := shorten(e.Record, known)
	if e.Record = record; e.Delete {
		lists = pagedLists{}
	} else if len(pages) > 0 {
		e.Pages = pages
	}
	// The reserve passes over an entry from aside, and the store refuses a stale one.
	if (lists.isEmpty() && known.isEmpty()) || e.Aside || e.Record.Epoch < known.epoch {
		return e
	}
	latest[e.Record.ID] = lists
	return e
}

func (l pagedLists) isEmpty() bool { return l.undone == nil && l.erased == nil }

func (p *pager) remember(latest map[string]pagedLists) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for id, lists := range latest {
		if p.known[id] = lists; lists.isEmpty() {
			delete(p.known, id)
		}
	}
}

func (p *pager) forget(id string) { p.remember(map[string]pagedLists{id: {}}) }

// lengthen gives stored records their whole lists again.
func (b *Book) lengthen(ctx context.Context, records ...*Record) error {
	for _, r := range records {
		if !r.anyList(func(_ int, page string) bool { return page != "" }) {
			continue
		}
		stored, err := readTable[listPage](ctx, b, r.ID, PagesTable)
		if err != nil {
			return err
		}
		whole, missing := withPages(*r, pagesByID(stored))
		if missing != nil { // the store has gone back, or evicted them
			own, err := b.reserve.whole(ctx, r.ID)
			if err != nil {
				return err
			}
			if own != nil {
				maps.Copy(own.Pages, pagesByID(stored))
				whole, missing = withPages(*r, own.Pages)
			}
		}
		if *r = whole; missing != nil {
			b.log.Warn("the oldest marks of undone or erased executions are lost", "session", r.ID, "error", missing)
		}
	}
	return nil
}

func (b *Book) lengthenAll(ctx context.Context, records []Record) error {
	for i := range records {
		if err := b.lengthen(ctx, &records[i]); err != nil {
			return err
		}
	}
	return nil
}

func pagesByID(stored []listPage) listPages {
	pages := make(listPages, len(stored))
	for _, page := range stored {
		pages[page.ID] = &page
	}
	return pages
}

// withPages goes as far back as it can, even if it gives an error.
func withPages(r Record, pages listPages) (Record, error) {
	var err error
	for _, t := range r.ownTimelines() {
		err = cmp.Or(err, lengthenList(&t.Undone, &t.UndonePage, pages))
	}
	err = cmp.Or(err, lengthenList(&r.Erased, &r.ErasedPage, pages))
	return r, err
}

func lengthenList[T any](items *[]T, lastPage *string, pages listPages) (err error) {
	parts := [][]T{*items}
	for id := *lastPage; id != ""; id = pages[id].Before {
		var part []T
		if pages[id] == nil || len(parts) > len(pages) || json.Unmarshal(pages[id].Items, &part) != nil {
			err = fmt.Errorf("page %.40q is missing or damaged", id)
			break
		}
		parts = append(parts, part)
	}
	slices.Reverse(parts)
	*items, *lastPage = slices.Concat(parts...), ""
	return err
}
