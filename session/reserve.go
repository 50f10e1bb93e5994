package session

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cellblock/cellblock/session/internal/spare"
)

// A reserve has the records and variables as of the journal's end: in the spare
// file, and the latest changes in memory. It is saved before the journal is trimmed,
// so the data folder always knows its sessions, whatever becomes of the store.
type reserve struct {
	file   Spare
	saving sync.Mutex
	saved  spare.State

	mu      sync.Mutex
	state   spare.State
	changes map[string]*unsaved
}

// An unsaved is what has happened to a session since some save. Saving it twice does no harm.
type unsaved struct {
	mergedChange
	isForgotten bool
	count       int
}

func newReserve(file Spare, state spare.State) *reserve {
	return &reserve{file: file, saved: state, state: state, changes: map[string]*unsaved{}}
}

// note takes entries in the journal's order.
func (r *reserve) note(entries ...*entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range entries {
		if e.Aside {
			continue
		}
		u := r.changes[e.Record.ID]
		if u == nil || u.isForgotten {
			u = &unsaved{mergedChange: mergedChange{variables: map[string]*Variable{}, resetVariables: u != nil}}
			r.changes[e.Record.ID] = u
		}
		if !u.deleted && e.Record.Epoch >= u.Record.Epoch {
			u.add(Change{Record: e.Record, Variables: e.Variables, Delete: e.Delete})
			u.count++
		}
	}
}

func (r *reserve) forget(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if u := r.changes[id]; u == nil || !u.deleted {
		r.changes[id] = &unsaved{isForgotten: true}
	}
}

// save keeps the earlier mark if it is given none.
func (r *reserve) save(mark spare.Mark) error {
	r.saving.Lock()
	defer r.saving.Unlock()
	r.mu.Lock()
	if mark.Feed != "" {
		r.state.Mark = mark
	}
	state, sources, copies := r.state, maps.Clone(r.changes), make(map[string]unsaved, len(r.changes))
	for id, u := range r.changes {
		copies[id] = u.clone()
	}
	r.mu.Unlock()
	if len(copies) == 0 && state == r.saved {
		return nil
	}
	var edits []spare.Edit
	for id, u := range copies {
		edit, err := u.edit(id)
		if err != nil {
			return err
		}
		edits = append(edits, edit)
	}
	if err := r.file.Write(state, edits); err != nil {
		return err
	}
	r.saved = state
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.changes, func(id string, u *unsaved) bool { return u == sources[id] && u.count == copies[id].count })
	return nil
}

func (u unsaved) clone() unsaved {
	u.variables = maps.Clone(u.variables)
	return u
}

func (u unsaved) deletion() spare.Deletion {
	return spare.Deletion{ID: u.Record.ID, Epoch: u.Record.Epoch, At: time.Now().UTC(), IsCommon: u.Record.Fence() > 0}
}

func (u unsaved) edit(id string) (spare.Edit, error) {
	switch {
	case u.isForgotten:
		return spare.Edit{ID: id}, nil
	case u.deleted:
		return spare.Edit{ID: id, Deletion: new(u.deletion())}, nil
	}
	update, err := packer{}.update(context.Background(), &u.mergedChange) // without executions it stores no blob
	return spare.Edit{ID: id, Record: update.Record, ResetVariables: update.ResetVariables, Variables: update.Variables}, err
}

// records gives them all by id, and visits the deletions if it is given a way to.
func (r *reserve) records(ctx context.Context, visit func(spare.Deletion)) (map[string]Record, error) {
	r.saving.Lock()
	defer r.saving.Unlock()
	saved, err := decodeAll[Record](ctx, r.file.Records)
	if err == nil && visit != nil {
		err = r.file.Deletions(visit)
	}
	records := byID(saved)
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, u := range r.changes {
		if records[id] = u.Record; u.deleted || u.isForgotten {
			delete(records, id)
		}
		if u.deleted && visit != nil {
			visit(u.deletion())
		}
	}
	return records, err
}

func byID(records []Record) map[string]Record {
	found := make(map[string]Record, len(records))
	for _, record := range records {
		found[record.ID] = record
	}
	return found
}

// whole gives a change that sets all of a session's record and variables, or nil if it is gone.
func (r *reserve) whole(ctx context.Context, id string) (*Change, error) {
	r.saving.Lock()
	defer r.saving.Unlock()
	var record []byte
	saved, err := decodeAll[Variable](ctx, func() (variables [][]byte, err error) {
		record, variables, err = r.file.Session(id)
		return variables, err
	})
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	change, u := &Change{Variables: &VariableChange{Reset: r.state.IsWhole, Set: saved}}, r.changes[id]
	switch {
	case u == nil && record != nil:
		return change, json.Unmarshal(record, &change.Record)
	case u == nil || u.deleted || u.isForgotten:
		return nil, nil
	}
	table := slices.DeleteFunc(saved, func(v Variable) bool {
		_, isChanged := u.variables[v.Name]
		return isChanged || u.resetVariables
	})
	for _, variable := range u.variables {
		if variable != nil {
			table = append(table, *variable)
		}
	}
	change.Record, change.Variables.Set = u.Record, table
	return change, nil
}

func (r *reserve) isWhole() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state.IsWhole
}

func (r *reserve) becomeWhole() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state.IsWhole = true
}
