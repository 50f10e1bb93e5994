package session

import (
	"errors"
	"log/slog"
	"maps"

	"github.com/cellblock/cellblock/session/internal/journal"
)

// A mergedChange has the effect of consecutive changes of a session in one epoch.
type mergedChange struct {
	Record         Record
	aside, deleted bool
	variables      tableChange[Variable]
	requests       tableChange[namedRequest]
	keys           tableChange[Key]
	pages          tableChange[listPage]
	executions     map[uint64]*ExecutionChange
}

func coalesce(entries []journal.Entry, log *slog.Logger) []*mergedChange {
	var merged []*mergedChange
	newest := map[string]*mergedChange{}
	for _, raw := range entries {
		e, err := decodeEntry(raw.Payload)
		if err != nil {
			log.Error("an unreadable journal entry is skipped", "error", err)
			continue
		}
		m := newest[e.Record.ID]
		if m == nil || m.Record.Epoch != e.Record.Epoch || m.deleted || m.aside || e.Aside {
			m = &mergedChange{aside: e.Aside, executions: map[uint64]*ExecutionChange{}}
			merged, newest[e.Record.ID] = append(merged, m), m
		}
		m.add(e)
	}
	return merged
}

func (m *mergedChange) add(c entry) {
	m.Record, m.deleted = c.Record, c.Delete
	if v := c.Variables; v != nil {
		if v.Reset {
			m.variables.reset()
		}
		for _, name := range v.Removed {
			m.variables.set(name, nil)
		}
		for _, variable := range v.Set {
			m.variables.set(variable.Name, &variable)
		}
	}
	m.addRequests(c.Change)
	for _, key := range c.Keys {
		m.keys.set(key.name(), &key)
	}
	for id, page := range c.Pages {
		m.pages.set(id, page)
	}
	for _, next := range c.Executions {
		if old := m.executions[next.Number]; old != nil {
			if next.Head == nil {
				next.Head = old.Head
			}
			if next.Length < old.Length {
				maps.DeleteFunc(old.Slots, func(slot int, _ Output) bool { return slot >= next.Length })
			}
			if old.Slots != nil {
				maps.Copy(old.Slots, next.Slots)
				next.Slots = old.Slots
			}
		}
		m.executions[next.Number] = &next
	}
}

func (m *mergedChange) addRequests(c Change) {
	if c.ResetRequests {
		m.requests.reset()
	}
	for name, request := range c.Requests {
		if m.requests.set(name, nil); request != nil {
			m.requests.set(name, &namedRequest{name, *request})
		}
	}
}

// tables encodes all but the record and the executions.
func (m *mergedChange) tables() (map[Table]TableUpdate, error) {
	updates := map[Table]TableUpdate{}
	return updates, errors.Join(m.variables.addTo(updates, VariablesTable), m.requests.addTo(updates, RequestsTable),
		m.keys.addTo(updates, KeysTable), m.pages.addTo(updates, PagesTable))
}
