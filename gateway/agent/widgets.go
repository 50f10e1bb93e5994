package agent

import (
	"github.com/cellblock/cellblock/notebooks"
	"github.com/cellblock/cellblock/session/widgets"
)

// addWidgets gives a notebook its widgets' state, which stays counted until the request ends.
func (r *reading) addWidgets(n *notebooks.Notebook, saved map[string]widgets.Saved) error {
	if n.SetWidgets(saved); len(saved) == 0 {
		return nil
	}
	return r.take(int64(len(n.Metadata)))
}
