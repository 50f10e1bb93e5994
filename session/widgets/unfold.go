package widgets

import (
	"slices"

	"github.com/cellblock/cellblock/session"
)

// Unfold puts in each widget's place what it shows, which is nothing if it is empty or closed.
func Unfold(outputs []session.Output) []session.Output {
	if !slices.ContainsFunc(outputs, func(o session.Output) bool { return o.Widget != "" || o.Parts != nil }) {
		return outputs
	}
	unfolded := make([]session.Output, 0, len(outputs))
	for _, output := range outputs {
		if output.Parts == nil && (output.Widget == "" || textOf(output) != "") {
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
