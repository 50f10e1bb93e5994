package notebooks

import (
	"encoding/base64"
	"encoding/json"
	"maps"
	"strings"
	"time"

	"github.com/cellblock/cellblock/internal/rawjson"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/session"
	"github.com/cellblock/cellblock/session/widgets"
)

// What a run leaves in a notebook beside its outputs, in the form that nbclient gives it.

const (
	widgetStateType      = "application/vnd.jupyter.widget-state+json"
	maxLanguageInfoBytes = 16 << 10
)

// SetLanguageInfo records what a kernel says of its language, as far as the format allows it.
func (n *Notebook) SetLanguageInfo(info json.RawMessage) {
	if len(info) > maxLanguageInfoBytes || rawjson.Text(rawjson.Field(info, "name")) == "" {
		return
	}
	info = session.Cleaner{}.JSON(info, false)
	for _, name := range []string{"file_extension", "mimetype", "pygments_lexer", "codemirror_mode"} {
		if kind := rawjson.Field(info, name).Kind(); kind != '"' && (kind != '{' || name != "codemirror_mode") {
			info = rawjson.Set(info, name, nil)
		}
	}
	// nbconvert imports an exporter whose name has a dot, and does so outside any sandbox.
	if strings.Contains(rawjson.Text(rawjson.Field(info, "nbconvert_exporter")), ".") {
		info = rawjson.Set(info, "nbconvert_exporter", nil)
	}
	n.Metadata = rawjson.Set(n.Metadata, "language_info", sorted(info))
}

// sorted orders an object's names, as Jupyter does.
func sorted(object json.RawMessage) json.RawMessage {
	fields := map[string]json.RawMessage{}
	for name, value := range rawjson.Members(object) {
		fields[rawjson.Text(name)] = value
	}
	return encode(fields)
}

// SetTiming records when a cell ran. A zero start removes what an earlier run recorded,
// and a zero end is for a cell that still runs.
func (c *Cell) SetTiming(start, end time.Time) {
	if start.IsZero() {
		c.Metadata = rawjson.Set(c.Metadata, "execution", nil)
		return
	}
	times := map[string]string{"iopub.status.busy": wire.FormatTime(start), "iopub.execute_input": wire.FormatTime(start)}
	if !end.IsZero() {
		times["shell.execute_reply"], times["iopub.status.idle"] = wire.FormatTime(end), wire.FormatTime(end)
	}
	c.Metadata = rawjson.Set(c.Metadata, "execution", encode(times))
}

// SetWidgets replaces the state of the notebook's widgets, once its cells have their outputs.
// A displayed widget that has none is left as its text, where a notebook would show an error.
func (n *Notebook) SetWidgets(saved map[string]widgets.Saved) {
	keepKnown := func(all []session.Output) {
		for i, output := range all {
			view := output.Data[widgets.ViewType]
			if _, isKnown := saved[rawjson.Text(rawjson.Field(view, "model_id"))]; view != nil && !isKnown {
				all[i].Data = maps.Clone(output.Data)
				delete(all[i].Data, widgets.ViewType)
			}
		}
	}
	for _, cell := range n.Cells {
		keepKnown(cell.Outputs)
	}
	models := map[string]any{}
	for id, w := range saved {
		keepKnown(w.Outputs)
		models[id] = formatWidget(w)
	}
	var state json.RawMessage
	if len(models) > 0 {
		state = encode(map[string]any{widgetStateType: map[string]any{"state": models, "version_major": 2, "version_minor": 0}})
	}
	n.Metadata = rawjson.Set(n.Metadata, "widgets", state)
}

func formatWidget(w widgets.Saved) map[string]any {
	state := map[string]any{}
	for name, value := range w.State {
		state[name] = value
	}
	if w.Outputs != nil {
		state["outputs"] = outputs(w.Outputs)
	}
	model := map[string]any{
		"model_name": state["_model_name"], "model_module": state["_model_module"], "model_module_version": state["_model_module_version"], "state": state,
	}
	var buffers []map[string]any
	for _, buffer := range w.Buffers {
		buffers = append(buffers, map[string]any{"data": base64.StdEncoding.EncodeToString(buffer.Data), "encoding": "base64", "path": buffer.Path})
	}
	if buffers != nil {
		model["buffers"] = buffers
	}
	return model
}

// InCell gives of an execution's outputs those that its cell shows, as a notebook holds them.
// A widget whose state is not saved gives way to what it showed.
func InCell(all []session.Output, saved map[string]widgets.Saved) (shown []session.Output) {
	for _, output := range all {
		if _, isSaved := saved[output.Widget]; isSaved {
			output.Widget, output.Parts = "", nil // the widgets' state has them
		}
		if !output.Aside {
			shown = append(shown, output)
		}
	}
	return widgets.Unfold(shown)
}
