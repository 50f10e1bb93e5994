package session

import (
	"context"
	"maps"
	"slices"
	"time"
)

// This file says which sessions the reserve is to have: those that its gateway owns.

// Recover is Records for a start. It first puts back any that only the data folder has,
// as after Redis has evicted a key. The store refuses those that were deleted.
func (b *Book) Recover(ctx context.Context) ([]Record, error) {
	records, err := b.Records(ctx)
	if err != nil {
		return nil, err
	}
	absent, err := b.reserve.records(ctx, nil)
	for _, record := range records {
		delete(absent, record.ID)
	}
	// Another node may have deleted one so long ago that the store no longer refuses it.
	maps.DeleteFunc(absent, func(_ string, record Record) bool {
		return record.Fence() > 0 && time.Since(record.LastActivity) > TombstoneLife
	})
	if err != nil || len(absent) == 0 {
		return records, err
	}
	for id, record := range absent {
		if err := b.lengthen(ctx, &record); err != nil {
			return nil, err
		}
		stubs, err := b.stubsFor(ctx, record, Record{ID: id}, nil)
		if err == nil {
			err = b.rewrite(ctx, id, stubs)
		}
		if err != nil {
			return nil, err
		}
	}
	return b.Records(ctx)
}

// A Standing says how far the store's account of a gateway's sessions can be trusted.
type Standing int

const (
	// Unchecked is a data folder that has no account of its own yet.
	Unchecked Standing = iota
	// Disputed is a data folder that has another account, such as one from a backup.
	Disputed
	// Confirmed means that what no record names belongs to no session.
	Confirmed
)

// Compare checks the store's records of a gateway's sessions against the data folder's.
func (b *Book) Compare(ctx context.Context, records []Record) (Standing, error) {
	own, err := b.reserve.records(ctx, nil)
	if err != nil || !b.reserve.isWhole() {
		return Unchecked, err
	}
	for _, record := range records {
		copied, isKnown := own[record.ID]
		hasLeft := !isKnown && record.Fence() > 0 // for a node that has yet to write it
		if !record.IsUnborn() && !hasLeft && !isAlike(record, copied) {
			return Disputed, nil
		}
		delete(own, record.ID)
	}
	for _, record := range own {
		if record.Fence() == 0 { // else another node has taken it
			return Disputed, nil
		}
	}
	return Confirmed, nil
}

// isAlike compares two records, whether or not they are in their stored form.
func isAlike(a, b Record) bool {
	a, _, _ = shorten(a, pagedLists{})
	b, _, _ = shorten(b, pagedLists{})
	return isSame(a, b)
}

// Own makes the store's records of a gateway's sessions the data folder's, before any changes.
func (b *Book) Own(ctx context.Context, records []Record) error {
	own, err := b.reserve.records(ctx, nil)
	if err != nil {
		return err
	}
	isWhole := b.reserve.isWhole()
	for _, record := range records {
		if !record.IsUnborn() && (!isWhole || !isAlike(record, own[record.ID])) {
			if err := b.Adopt(ctx, record); err != nil {
				return err
			}
		}
		delete(own, record.ID)
	}
	for id := range own {
		b.Forget(id)
	}
	if b.Flush() == nil { // else the next start does it again
		b.reserve.becomeWhole()
		b.feeder.saveReserve()
	}
	return nil
}

// Adopt appends the record of a session whose tables only the store has so far.
func (b *Book) Adopt(ctx context.Context, record Record) error {
	variables, err := readTable[Variable](ctx, b, record.ID, VariablesTable)
	if err != nil {
		return err
	}
	keys, err := readTable[Key](ctx, b, record.ID, KeysTable)
	if err != nil {
		return err
	}
	requests, err := b.storedRequests(ctx, record.ID)
	if err == nil {
		b.pager.forget(record.ID)
		b.Append(Change{Record: record, Variables: &VariableChange{Reset: true, Set: variables}, Keys: keys, Requests: requests, ResetRequests: true})
	}
	return err
}

// Supersede appends a record from elsewhere that is later than old, the store's.
// The store's requests go, since they may have run meanwhile.
func (b *Book) Supersede(ctx context.Context, old, record Record, variables []Variable) error {
	stubs, err := b.stubsFor(ctx, record, old, nil)
	if err != nil {
		return err
	}
	b.pager.forget(record.ID)
	b.Append(Change{Record: record, Variables: &VariableChange{Reset: true, Set: variables}, ResetRequests: true})
	for some := range slices.Chunk(stubs, stubsPerChange) {
		b.Append(Change{Record: record, Executions: some})
	}
	return nil
}

// Forget drops the data folder's copy of a session that is now another node's.
func (b *Book) Forget(id string) {
	b.pager.forget(id)
	b.reserve.forget(id)
}
