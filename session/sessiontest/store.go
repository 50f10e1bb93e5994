// Package sessiontest has what a session.Book is built on, in memory, for tests alone.
package sessiontest

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/cellblock/cellblock/session"
)

// A Store is a session.Store and a session.Directory that any number of books can share.
type Store struct {
	mu       sync.Mutex
	identity string
	feeds    map[string]uint64
	sessions map[string]*stored
	deleted  map[string]bool
	garbage  map[string]bool
}

type stored struct {
	epoch   uint64
	record  []byte
	group   string
	tables  map[session.Table]map[string][]byte
	history map[uint64]*execution
}

type execution struct {
	head    session.Value
	state   []byte
	length  int
	slots   map[int]session.Value
	isFinal bool
}

// NewStore makes an empty store.
func NewStore() *Store {
	return &Store{feeds: map[string]uint64{}, sessions: map[string]*stored{}, deleted: map[string]bool{}, garbage: map[string]bool{}}
}

// Identity implements session.Store.
func (s *Store) Identity(_ context.Context, fresh string) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.identity = cmp.Or(s.identity, fresh)
	return s.identity, nil
}

// Position implements session.Store.
func (s *Store) Position(_ context.Context, feed string) (uint64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.feeds[feed], nil
}

// Apply implements session.Store.
func (s *Store) Apply(_ context.Context, batch session.Batch) (receipt session.Receipt, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch s.feeds[batch.Feed] {
	case batch.To:
	case batch.From:
		for _, update := range batch.Updates {
			if !s.update(update) {
				receipt.Refused = append(receipt.Refused, update.ID)
			}
		}
		s.feeds[batch.Feed] = batch.To
	default:
		return receipt, session.ErrPosition
	}
	receipt.Garbage = len(s.garbage) > 0
	return receipt, nil
}

func (s *Store) update(u session.Update) (isAccepted bool) {
	old := s.sessions[u.ID]
	if s.deleted[u.ID] || (old != nil && u.Epoch < old.epoch) {
		for _, e := range u.Executions {
			s.discardAll(e)
		}
		return false
	}
	for _, key := range u.Garbage {
		s.discard(key)
	}
	if u.Delete {
		delete(s.sessions, u.ID)
		s.deleted[u.ID] = true
		return true
	}
	now := cmp.Or(old, &stored{tables: map[session.Table]map[string][]byte{}, history: map[uint64]*execution{}})
	if s.sessions[u.ID] = now; old == nil || !u.KeepRecord {
		now.epoch, now.record, now.group = u.Epoch, u.Record, cmp.Or(u.Group, now.group)
	}
	for table, change := range u.Tables {
		now.tables[table] = edited(now.tables[table], change.Reset, change.Values)
	}
	for _, e := range u.Executions {
		if now.history[e.Number] == nil {
			now.history[e.Number] = &execution{slots: map[int]session.Value{}}
		}
		s.write(now.history[e.Number], e)
	}
	return true
}

// edited gives a new table. An empty value removes its name.
func edited(table map[string][]byte, isReset bool, changes map[string][]byte) map[string][]byte {
	result := map[string][]byte{}
	if !isReset {
		maps.Copy(result, table)
	}
	maps.Copy(result, changes)
	maps.DeleteFunc(result, func(_ string, value []byte) bool { return len(value) == 0 })
	return result
}

func inOrder(table map[string][]byte) (values [][]byte) {
	for _, name := range slices.Sorted(maps.Keys(table)) {
		values = append(values, table[name])
	}
	return values
}

func (s *Store) write(to *execution, e session.StoredExecution) {
	if to.isFinal {
		s.discardAll(e)
		return
	}
	replace := func(old, next session.Value) session.Value {
		if old.Blob != next.Blob {
			s.discard(old.Blob)
		}
		return next
	}
	for slot := e.Length; slot < to.length; slot++ {
		to.slots[slot] = replace(to.slots[slot], session.Value{})
	}
	if len(e.Head.JSON) > 0 {
		to.head = replace(to.head, e.Head)
	}
	for _, slot := range e.Slots {
		to.slots[slot.Index] = replace(to.slots[slot.Index], slot.Value)
	}
	to.length, to.state, to.isFinal = e.Length, e.State, e.Final
}

func (s *Store) discard(blobKey string) {
	if blobKey != "" {
		s.garbage[blobKey] = true
	}
}

func (s *Store) discardAll(e session.StoredExecution) {
	s.discard(e.Head.Blob)
	for _, slot := range e.Slots {
		s.discard(slot.Blob)
	}
}

func (s *Store) records(matches func(id, group string) bool) (records [][]byte, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(s.sessions)) {
		if matches(id, s.sessions[id].group) {
			records = append(records, s.sessions[id].record)
		}
	}
	return records, nil
}

// Records implements session.Store.
func (s *Store) Records(context.Context) ([][]byte, error) {
	return s.records(func(_, _ string) bool { return true })
}

// Record implements session.Directory.
func (s *Store) Record(_ context.Context, id string) ([][]byte, error) {
	return s.records(func(other, _ string) bool { return other == id })
}

// Group implements session.Directory.
func (s *Store) Group(_ context.Context, group string) ([][]byte, error) {
	return s.records(func(_, other string) bool { return other == group })
}

// find gives an empty session in place of a missing one.
func (s *Store) find(id string) *stored { return cmp.Or(s.sessions[id], &stored{}) }

// Table implements session.Store.
func (s *Store) Table(_ context.Context, id string, table session.Table) ([][]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return inOrder(s.find(id).tables[table]), nil
}

// Executions implements session.Store.
func (s *Store) Executions(_ context.Context, id string, w session.Window) (found []session.StoredExecution, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	room := w.Bytes
	for i, slot := 0, w.FirstSlot; i < w.Count && room > 0; i, slot = i+1, 0 {
		e := s.find(id).history[w.Number(i)]
		if e == nil || e.head.JSON == nil {
			continue
		}
		read := session.StoredExecution{Number: w.Number(i), Head: session.Value{JSON: e.head.JSON}, State: e.state, Length: e.length}
		for room -= len(e.head.JSON); slot < e.length && room > 0; slot++ {
			if data := e.slots[slot].JSON; len(data) > 0 {
				read.Slots = append(read.Slots, session.StoredSlot{Index: slot, Value: session.Value{JSON: data}})
				room -= len(data)
			}
		}
		found = append(found, read)
	}
	return found, nil
}

// Garbage implements session.Store.
func (s *Store) Garbage(_ context.Context, limit int) ([]string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.garbage))[:min(limit, len(s.garbage))], nil
}

// ForgetGarbage implements session.Store.
func (s *Store) ForgetGarbage(_ context.Context, keys []string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range keys {
		delete(s.garbage, key)
	}
	return nil
}

// Close implements session.Store. The next book finds all as it was.
func (s *Store) Close() error { return nil }
