package session

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

const (
	defaultPageLength = 100
	maxPageLength     = 1000
	pageBytes         = 2 << 20
)

// A Query selects a page of a history.
type Query struct {
	// After and Before are execution numbers, both left out. 0 means no bound.
	After, Before uint64
	// Limit is 100 if not positive, and at most 1000.
	Limit      int
	Descending bool
}

// A Page is part of a history. Large outputs in it are BlobRefs.
type Page struct {
	Executions []Execution `json:"executions"`
	// More says that the query has executions beyond these.
	More bool `json:"more"`
}

// Records returns every session's record, sorted by id.
func (b *Book) Records(ctx context.Context) ([]Record, error) {
	records, err := readAll[Record](ctx, b, func() ([][]byte, error) { return b.store.Records(ctx) })
	slices.SortFunc(records, func(a, b Record) int { return strings.Compare(a.ID, b.ID) })
	return records, cmp.Or(err, b.lengthenAll(ctx, records))
}

// Variables returns a session's variables, sorted by name.
func (b *Book) Variables(ctx context.Context, id string) ([]Variable, error) {
	variables, err := readAll[Variable](ctx, b, func() ([][]byte, error) { return b.store.Table(ctx, id, VariablesTable) })
	slices.SortFunc(variables, func(a, b Variable) int { return strings.Compare(a.Name, b.Name) })
	return variables, err
}

func readAll[T any](ctx context.Context, b *Book, read func() ([][]byte, error)) ([]T, error) {
	if err := b.WaitStored(ctx); err != nil {
		return nil, err
	}
	return decodeAll[T](ctx, read)
}

func decodeAll[T any](ctx context.Context, read func() ([][]byte, error)) ([]T, error) {
	stored, err := read()
	if err != nil {
		return nil, unavailable(ctx, err)
	}
	values := make([]T, len(stored))
	for i, data := range stored {
		if err := json.Unmarshal(data, &values[i]); err != nil {
			return nil, fmt.Errorf("the store holds a damaged %T: %w", values[i], err)
		}
	}
	return values, nil
}

// History returns a page of the executions up to r.Timeline.Last. A page ends
// early at about 2 MiB. Only its first execution can have MoreOutputs.
func (b *Book) History(ctx context.Context, r Record, q Query) (Page, error) {
	if err := b.WaitStored(ctx); err != nil {
		return Page{}, err
	}
	after, last := q.After, r.Timeline.Last
	if q.Before > 0 {
		last = min(last, q.Before-1)
	}
	limit := min(q.Limit, maxPageLength)
	if limit <= 0 {
		limit = defaultPageLength
	}
	page := Page{Executions: []Execution{}}
	// This repeats only over executions that a store has lost.
	for after < last && len(page.Executions) == 0 {
		w := Window{First: after + 1, Count: int(min(uint64(limit), last-after)), Descending: q.Descending, Bytes: pageBytes}
		if q.Descending {
			w.First = last
		}
		parts, err := b.window(ctx, r.ID, w)
		if err != nil {
			return Page{}, err
		}
		reached := w.Number(w.Count - 1)
		for i, part := range parts {
			if part.partial() && i > 0 {
				break
			}
			page.Executions, reached = append(page.Executions, part.execution(r.Timeline)), part.Number
			if i == len(parts)-1 && !part.filled {
				reached = w.Number(w.Count - 1)
			}
		}
		if q.Descending {
			last = reached - 1
		} else {
			after = reached
		}
	}
	page.More = after < last
	return page, nil
}

// Execution returns one execution whole, with its blobs read back in.
func (b *Book) Execution(ctx context.Context, r Record, number uint64) (Execution, error) {
	return b.ExecutionWithin(ctx, r, number, admitAll)
}

func admitAll(int64) error { return nil }

// ExecutionWithin is Execution for a caller who bounds memory: admit is asked about
// each page and each blob, and its error ends the reading.
func (b *Book) ExecutionWithin(ctx context.Context, r Record, number uint64, admit func(bytes int64) error) (Execution, error) {
	if err := b.WaitStored(ctx); err != nil {
		return Execution{}, err
	}
	var whole part
	err := whileBlobsChange(func() (err error) {
		if whole, err = b.whole(ctx, r.ID, number, admit); err != nil {
			return err
		}
		size := whole.Head.Blob.size()
		for _, output := range whole.Slots {
			size += output.Blob.size()
		}
		if err := admit(size); err != nil {
			return err
		}
		for slot, output := range whole.Slots {
			if err := inflate(ctx, b, r.ID, output.Blob, &output); err != nil {
				return err
			}
			whole.Slots[slot] = output
		}
		return inflate(ctx, b, r.ID, whole.Head.Blob, whole.Head)
	})
	if err != nil {
		return Execution{}, err
	}
	return whole.execution(r.Timeline), nil
}

// A part is an execution as read from the store, with the slots before next.
type part struct {
	ExecutionChange
	next int
	// filled says that the window's bytes ran out here.
	filled bool
}

func (p part) partial() bool { return p.next < p.Length }

func (p part) execution(t Timeline) Execution {
	e := *p.Head
	outputs := make([]Output, 0, len(p.Slots))
	for _, slot := range slices.Sorted(maps.Keys(p.Slots)) {
		outputs = append(outputs, p.Slots[slot])
	}
	e.Outputs, e.MoreOutputs, e.Undone = mergeStreams(outputs), p.partial(), t.IsUndone(e.Number)
	return e
}

func (b *Book) window(ctx context.Context, id string, w Window) ([]part, error) {
	stored, err := b.store.Executions(ctx, id, w)
	if err != nil {
		return nil, unavailable(ctx, err)
	}
	parts, size := make([]part, len(stored)), 0
	for i, s := range stored {
		p := part{ExecutionChange: ExecutionChange{Number: s.Number, Head: &Execution{}, Length: s.Length, Slots: map[int]Output{}}}
		decode := func(data []byte, value any) {
			if err == nil {
				err = json.Unmarshal(data, value)
			}
		}
		decode(s.Head.JSON, p.Head)
		decode(s.State, &p.State)
		size += len(s.Head.JSON)
		if s.Number == w.First {
			p.next = w.FirstSlot
		}
		for _, slot := range s.Slots {
			var output Output
			decode(slot.JSON, &output)
			p.Slots[slot.Index], p.next, size = output, slot.Index+1, size+len(slot.JSON)
		}
		if err != nil {
			return nil, fmt.Errorf("execution %d is damaged in the store: %w", s.Number, err)
		}
		if p.filled = size >= w.Bytes; !p.filled { // absent slots are lost ones
			p.next = p.Length
		}
		parts[i] = p
	}
	return parts, nil
}

// whole reads an execution with all of its slots, a page's worth at a time.
func (b *Book) whole(ctx context.Context, id string, number uint64, admit func(int64) error) (part, error) {
	slots := map[int]Output{}
	for next := 0; ; {
		p, err := b.slotsFrom(ctx, id, number, next, pageBytes)
		if err != nil {
			return part{}, err
		}
		size := p.Head.size()
		for _, output := range p.Slots {
			size += output.Size()
		}
		if err := admit(int64(size)); err != nil {
			return part{}, err
		}
		maps.Copy(slots, p.Slots)
		if next = p.next; !p.partial() {
			maps.DeleteFunc(slots, func(slot int, _ Output) bool { return slot >= p.Length }) // cleared meanwhile
			p.Slots = slots
			return p, nil
		}
	}
}

// slotsFrom reads an execution's head, and about bytes of its slots.
func (b *Book) slotsFrom(ctx context.Context, id string, number uint64, first, bytes int) (part, error) {
	parts, err := b.window(ctx, id, Window{First: number, Count: 1, FirstSlot: first, Bytes: bytes})
	if err != nil {
		return part{}, err
	}
	if len(parts) == 0 {
		return part{}, fmt.Errorf("execution %d: %w", number, ErrNotFound)
	}
	return parts[0], nil
}

func (ref *BlobRef) size() int64 {
	if ref == nil {
		return 0
	}
	return ref.Size
}
