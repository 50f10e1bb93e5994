package session

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/cellblock/cellblock/internal/blob"
)

const (
	// inlineBytes is the most JSON of one output, or one head, that a store holds.
	inlineBytes  = 64 << 10
	excerptBytes = 2 << 10
)

// A packer turns a change into an Update, moving large values into blobs.
type packer struct {
	blobs     blob.Store
	sessionID string
	// stamp is unique, so a blob's key is never reused once it is garbage.
	stamp string
}

func (p packer) update(ctx context.Context, c *mergedChange) (u Update, err error) {
	u = Update{ID: p.sessionID, Epoch: c.Record.Epoch, Group: c.Record.group(), KeepRecord: c.aside, Delete: c.deleted}
	if c.deleted {
		if u.Garbage = []string{sessionPrefix(p.sessionID)}; c.Record.Fence() > 0 {
			u.Garbage = append(u.Garbage, SharedPrefix(p.sessionID))
		}
		return u, nil
	}
	if u.Record, err = encode(&c.Record); err != nil {
		return u, err
	}
	if u.Tables, err = c.tables(); err != nil {
		return u, err
	}
	for _, number := range slices.Sorted(maps.Keys(c.executions)) {
		stored, err := p.execution(ctx, c.executions[number])
		if err != nil {
			return u, err
		}
		if stored.Final {
			u.Garbage = append(u.Garbage, fmt.Sprintf("%s%d/", sessionPrefix(p.sessionID), number))
		}
		u.Executions = append(u.Executions, stored)
	}
	return u, nil
}

func (p packer) execution(ctx context.Context, c *ExecutionChange) (stored StoredExecution, err error) {
	stored = StoredExecution{Number: c.Number, Length: c.Length}
	if stored.State, err = encode(c.State); err != nil {
		return stored, err
	}
	if head := c.Head; head != nil {
		stored.Final = head.Erased
		stored.Head, err = p.value(ctx, head, head.Blob, c.Number, -1, func(ref *BlobRef) any {
			excerpt := *head
			excerpt.Code, excerpt.Blob = clip(head.Code, excerptBytes), ref
			if head.Error != nil {
				excerpt.Error = new(head.Error.clipped(excerptBytes))
			}
			return excerpt
		})
		if err != nil {
			return stored, err
		}
	}
	for _, slot := range slices.Sorted(maps.Keys(c.Slots)) {
		o := c.Slots[slot]
		value, err := p.value(ctx, &o, o.Blob, c.Number, slot, func(ref *BlobRef) any {
			return Output{
				Type: o.Type, Name: o.Name, ExecutionCount: o.ExecutionCount,
				ErrorName: clip(o.ErrorName, excerptBytes), DisplayID: o.DisplayID, Blob: ref,
			}
		})
		if err != nil {
			return stored, err
		}
		stored.Slots = append(stored.Slots, StoredSlot{slot, value})
	}
	return stored, nil
}

// value encodes whole, or its stand-in if it is large. One that was copied from
// another history may have its blob already. The head is slot -1.
func (p packer) value(ctx context.Context, whole any, ref *BlobRef, number uint64, slot int, standIn func(*BlobRef) any) (Value, error) {
	data, err := encode(whole)
	switch {
	case ref != nil:
		return Value{data, blobKey(p.sessionID, ref.ID)}, err
	case err != nil || len(data) <= inlineBytes:
		return Value{JSON: data}, err
	}
	ref = &BlobRef{ID: fmt.Sprintf("%d-%d-%s", number, slot+1, p.stamp), Size: int64(len(data))}
	key := blobKey(p.sessionID, ref.ID)
	if err := p.blobs.Put(ctx, key, bytes.NewReader(data)); err != nil {
		return Value{}, err
	}
	data, err = encode(standIn(ref))
	return Value{data, key}, err
}
