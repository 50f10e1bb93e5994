package agent

import (
	"slices"

	"github.com/cellblock/cellblock/notebooks"
	"github.com/cellblock/cellblock/session"
	"github.com/cellblock/cellblock/session/widgets"
)

// addWidgets gives a notebook its widgets' state, which stays counted until the request ends.
func (r *reading) addWidgets(n *notebooks.Notebook, saved map[string]widgets.Saved) error {
	if n.SetWidgets(saved); len(saved) == 0 {
		return nil
	}
	return r.take(int64(len(n.Metadata)))
}

// unfold puts in each widget's place what it shows, which is nothing if it is empty or closed.
func unfold(outputs []session.Output) []session.Output {
	if !slices.ContainsFunc(outputs, func(o session.Output) bool { return o.Widget != "" || o.Parts != nil }) {
		return outputs
	}
	unfolded := make([]session.Output, 0, len(outputs))
	for _, output := range outputs {
		if output.Parts == nil && (output.Widget == "" || plainText(output) != "") {
			unfolded = append(unfolded, output)
		}
		for i, part := range output.Parts {
			if part.Widget, part.Aside = output.Widget, output.Aside; i == 0 && part.Type == "display_data" {
				part.Type, part.ExecutionCount = output.Type, output.ExecutionCount
			}
			unfolded = append(unfolded, part)
		}
	}
	return unfolded
}
