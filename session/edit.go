package session

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
)

// CopyHistory gives a fork the executions 1 to upTo of another session, with
// blobs of its own. It stores to as the fork's record, unless there is one.
// The fork's epoch must not rise meanwhile.
func (b *Book) CopyHistory(ctx context.Context, fromID string, to Record, upTo uint64) error {
	// The record goes first, so that no blob is ever without a session to delete.
	b.append(entry{Change: Change{Record: to}, Aside: true})
	if err := b.WaitStored(ctx); err != nil {
		return err
	}
	for w := (Window{First: 1, Bytes: pageBytes}); w.First <= upTo; {
		w.Count = int(min(maxPageLength, upTo-w.First+1))
		var parts []part
		err := whileBlobsChange(func() (err error) {
			if parts, err = b.window(ctx, fromID, w); err != nil {
				return err
			}
			return b.copyBlobs(ctx, fromID, to.ID, parts)
		})
		if err != nil {
			return fmt.Errorf("copy the history: %w", err)
		}
		change := Change{Record: to}
		w.First, w.FirstSlot = w.First+uint64(w.Count), 0
		for _, p := range parts {
			change.Executions = append(change.Executions, p.ExecutionChange)
			if w.First = p.Number + 1; p.partial() {
				w.First, w.FirstSlot = p.Number, p.next
			}
		}
		b.append(entry{Change: change, Aside: true})
		if len(parts) == 0 {
			continue
		}
		if _, err := b.head(ctx, to.ID, parts[len(parts)-1].Number); errors.Is(err, ErrNotFound) {
			return fmt.Errorf("copy the history: %w", ErrStale)
		} else if err != nil {
			return err
		}
	}
	return b.WaitStored(ctx)
}

func (b *Book) copyBlobs(ctx context.Context, fromID, toID string, parts []part) error {
	for _, p := range parts {
		refs := []*BlobRef{p.Head.Blob}
		for _, output := range p.Slots {
			refs = append(refs, output.Blob)
		}
		for _, ref := range refs {
			if ref == nil {
				continue
			}
			if err := b.blobs.Copy(ctx, blobKey(fromID, ref.ID), blobKey(toID, ref.ID)); err != nil {
				return err
			}
		}
	}
	return nil
}

// Erase removes an ended execution's code, outputs, error and blobs for good,
// from the journal and the spare file too, and leaves a stub marked Erased. It never replaces the
// stored record, so any goroutine may call it. Forks keep their own copies.
// Its request must have been removed before.
// The executions that it updated keep all but their displays that can be updated.
func (b *Book) Erase(ctx context.Context, r Record, number uint64) error {
	stub, err := b.head(ctx, r.ID, number)
	if err != nil {
		return err
	}
	if stub.Status == StatusRunning {
		return fmt.Errorf("erase execution %d: %w", number, ErrRunning)
	}
	stub.Code, stub.Error, stub.Blob, stub.Erased = "", nil, nil, true
	changes := []ExecutionChange{{Number: number, Head: stub}}
	for _, other := range stub.Updated {
		blanked, err := b.blankDisplays(ctx, r.ID, other)
		if err == nil {
			changes = append(changes, blanked)
		} else if !errors.Is(err, ErrNotFound) { // the store may have forgotten it
			return err
		}
	}
	b.append(entry{Change: Change{Record: r, Executions: changes}, Aside: true})
	b.flushing.Lock() // so that WaitStored waits for every sealed entry
	b.journal.Seal()
	b.flushing.Unlock()
	if stub, err = b.head(ctx, r.ID, number); err != nil {
		return err
	}
	if !stub.Erased {
		return fmt.Errorf("erase execution %d: %w", number, ErrStale)
	}
	return nameDisk(errors.Join(b.feeder.trimTo(b.feeder.position()), b.reserve.scrub(b.feeder.seen().mark)))
}

func (b *Book) blankDisplays(ctx context.Context, id string, number uint64) (ExecutionChange, error) {
	change := ExecutionChange{Number: number, Slots: map[int]Output{}}
	for next := 0; ; {
		p, err := b.slotsFrom(ctx, id, number, next, pageBytes)
		if err != nil {
			return change, err
		}
		change.Length, change.State = p.Length, p.State
		for slot, o := range p.Slots {
			if o.DisplayID != "" {
				change.Slots[slot] = Output{
					Type: o.Type, ExecutionCount: o.ExecutionCount, DisplayID: o.DisplayID,
					Data: map[string]json.RawMessage{"text/plain": []byte(`"(erased)"`)}, Metadata: []byte("{}"),
				}
			}
		}
		if next = p.next; !p.partial() {
			return change, nil
		}
	}
}

func (b *Book) head(ctx context.Context, id string, number uint64) (*Execution, error) {
	if err := b.WaitStored(ctx); err != nil {
		return nil, err
	}
	parts, err := b.window(ctx, id, Window{First: number, Count: 1, Bytes: 1})
	if err != nil {
		return nil, err
	}
	if len(parts) == 0 {
		return nil, fmt.Errorf("execution %d: %w", number, ErrNotFound)
	}
	return parts[0].Head, nil
}
