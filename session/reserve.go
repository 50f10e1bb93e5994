package session

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/cellblock/cellblock/session/internal/spare"
)

// A reserve has the records and their tables as of the journal's end: in the spare
// file, and the latest changes in memory. It is saved before the journal is trimmed,
// so the data folder always knows its sessions, whatever becomes of the store.
type reserve struct {
	file   Spare
	saving sync.Mutex // guards file and saved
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
			wasForgotten := u != nil
			u = &unsaved{}
			u.variables.isReset, u.requests.isReset = wasForgotten, wasForgotten
			r.changes[e.Record.ID] = u
		}
		if !u.deleted && e.Record.Epoch >= u.Record.Epoch {
			change := *e
			change.Executions = nil
			u.add(change)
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
	u.variables, u.requests, u.keys, u.pages = u.variables.clone(), u.requests.clone(), u.keys.clone(), u.pages.clone()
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
	edit := spare.Edit{ID: id, Record: update.Record, Tables: map[string]spare.TableEdit{}}
	for table, change := range update.Tables {
		edit.Tables[string(table)] = spare.TableEdit(change)
	}
	return edit, err
}

// records gives them all by id, in their stored form, and visits the deletions if it is given a way to.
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

// whole gives an entry that sets all of a session's record and tables, or nil if it is gone.
func (r *reserve) whole(ctx context.Context, id string) (*entry, error) {
	r.saving.Lock()
	defer r.saving.Unlock()
	record, saved, err := r.file.Session(id)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	u := r.changes[id]
	switch {
	case u == nil && record != nil:
		u = &unsaved{}
		err = json.Unmarshal(record, &u.Record)
	case u == nil || u.deleted || u.isForgotten:
		return nil, nil
	}
	variables, variablesErr := u.variables.over(ctx, saved[string(VariablesTable)], func(v Variable) string { return v.Name })
	requests, requestsErr := u.requests.over(ctx, saved[string(RequestsTable)], func(r namedRequest) string { return r.Name })
	keys, keysErr := u.keys.over(ctx, saved[string(KeysTable)], Key.name)
	pages, pagesErr := u.pages.over(ctx, saved[string(PagesTable)], func(p listPage) string { return p.ID })
	return &entry{Pages: pagesByID(pages), Change: Change{
		Record: u.Record, Variables: &VariableChange{Reset: r.state.IsWhole, Set: variables}, Keys: keys,
		Requests: requestsByName(requests), ResetRequests: true, // the store's may have run since
	}}, errors.Join(err, variablesErr, requestsErr, keysErr, pagesErr)
}

// scrub leaves nothing in the file of the requests that have been removed.
func (r *reserve) scrub(mark spare.Mark) error {
	if err := r.save(mark); err != nil {
		return err
	}
	r.saving.Lock()
	defer r.saving.Unlock()
	return r.file.Scrub()
}

func (r *reserve) close() error {
	r.saving.Lock()
	defer r.saving.Unlock()
	return r.file.Close()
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
