package widgets

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/session"
)

var references = regexp.MustCompile(`"` + referencePrefix + `([0-9a-f]{32})"`)

// A Saved is a widget as a notebook's file holds it.
type Saved struct {
	State   map[string]json.RawMessage
	Buffers []Buffer
	// Outputs are an Output widget's, and nil for any other.
	Outputs []session.Output
}

// A Copy is a board's widgets at one moment, for any goroutine.
type Copy struct{ widgets map[string]Saved }

// Copy is quick, and leaves the work to Saved.
func (b *Board) Copy() Copy {
	c := Copy{map[string]Saved{}}
	for id, w := range b.models {
		if isPartial := w.text("_model_name") == "" || w.text("_model_module") == ""; isPartial || w.isWithdrawn {
			continue
		}
		saved := Saved{State: maps.Clone(w.state)}
		for _, name := range slices.Sorted(maps.Keys(w.buffers)) {
			saved.Buffers = append(saved.Buffers, w.buffers[name]...)
		}
		if w.outputs != nil {
			saved.Outputs = w.outputs.reducer.Outputs()
		}
		if w.kind() == "Password" {
			saved.State["value"] = json.RawMessage(`""`)
		}
		c.widgets[id] = saved
	}
	return c
}

// Saved gives the widgets by id, without secrets. It leaves out those that refer to
// a forgotten one, since no notebook could show them.
func (c Copy) Saved(cleaner session.Cleaner) map[string]Saved {
	users, missing := map[string][]string{}, []string{}
	for id, saved := range c.widgets {
		for name, value := range saved.State {
			found := references.FindAllSubmatch(value, maxVisits)
			for _, match := range found {
				used := string(match[1])
				if _, isKnown := c.widgets[used]; !isKnown {
					missing = append(missing, id)
				}
				users[used] = append(users[used], id)
			}
			isStructure := len(found) > 0 || strings.HasPrefix(name, "_model_") || strings.HasPrefix(name, "_view_")
			saved.State[name] = cleaner.JSON(value, isStructure)
		}
		for i, buffer := range saved.Buffers {
			saved.Buffers[i].Path = cleaner.JSON(buffer.Path, true)
		}
		for i, output := range saved.Outputs {
			saved.Outputs[i] = cleaner.Output(output)
		}
	}
	for len(missing) > 0 {
		id := missing[0]
		missing = append(missing[1:], users[id]...)
		delete(users, id)
		delete(c.widgets, id)
	}
	return c.widgets
}
