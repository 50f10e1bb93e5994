package session

import (
	"log/slog"
	"maps"

	"github.com/cellblock/cellblock/session/internal/journal"
)

// A mergedChange has the effect of consecutive changes of a session in one epoch.
type mergedChange struct {
	Record         Record
	aside, deleted bool
	resetVariables bool
	variables      map[string]*Variable // nil for a removed one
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
			m = &mergedChange{aside: e.Aside, variables: map[string]*Variable{}, executions: map[uint64]*ExecutionChange{}}
			merged, newest[e.Record.ID] = append(merged, m), m
		}
		m.add(e.Change)
	}
	return merged
}

func (m *mergedChange) add(c Change) {
	m.Record, m.deleted = c.Record, c.Delete
	if v := c.Variables; v != nil {
		if v.Reset {
			m.resetVariables = true
			clear(m.variables)
		}
		for _, name := range v.Removed {
			m.variables[name] = nil
		}
		for _, variable := range v.Set {
			m.variables[variable.Name] = &variable
		}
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
