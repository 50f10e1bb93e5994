// Package widgets is the notebook's half of Jupyter widgets, for those who have no
// notebook. It follows a kernel's comm messages as JupyterLab and nbclient do, and
// turns displayed widgets into ordinary outputs. All that it reads is untrusted. It
// is the server's own package, with no promise of stability.
package widgets

import (
	"container/list"
	"encoding/json"
	"slices"

	"github.com/cellblock/cellblock/internal/rawjson"
	"github.com/cellblock/cellblock/internal/wire"
)

const (
	// MaxBytes bounds a board's widgets. Past it, those longest unused are forgotten.
	MaxBytes   = 32 << 20
	maxIDBytes = 64
	// maxCapturing bounds the nesting of Output widgets that take output.
	maxCapturing = 64
	commTarget   = "jupyter.widget"
)

// A Board holds one session's widgets. Its zero value is ready, and it is for one goroutine.
type Board struct {
	models map[string]*model
	byUse  list.List // of *model, longest unused first
	size   int
	// capturing are the Output widgets that take a request's output, innermost last.
	capturing []*model
	// changed has the request that last changed each model since the views were painted.
	changed map[*model]string
	// written are the Output widgets that have changed since a cell last ended.
	written map[*model]string
	views   []*view // longest unchanged first
	// owesOutput says that a view may lack output that the kernel will not send again.
	owesOutput bool
	effort     int // bytes read for the latest Updates or Asides
}

// Follow takes one of the kernel's comm messages. cause is the request that the change
// counts for. Without one, it reaches the views only along with a later change.
func (b *Board) Follow(m *wire.Message, cause string) {
	content := rawjson.Fields(m.Content, "comm_id", "target_name", "data")
	data := rawjson.Fields(content[2], "method", "state", "buffer_paths")
	id, method := rawjson.Text(content[0]), rawjson.Text(data[0])
	w := b.models[id]
	switch {
	case id == "" || len(id) > maxIDBytes:
		return
	case m.Type == "comm_close" && w != nil:
		w.isClosed, w.isWithdrawn = true, cause == ""
		b.capture(w, "")
	case m.Type == "comm_open" && rawjson.Text(content[1]) == commTarget:
		if w == nil {
			w = b.add(id)
		}
		w.isClosed, w.isWithdrawn = false, false
		b.update(w, data[1], data[2], m.Buffers, false)
	case m.Type == "comm_msg" && (method == "update" || method == "echo_update") && data[1].Kind() == '{':
		w = b.findOrAssume(id)
		b.update(w, data[1], data[2], m.Buffers, method == "echo_update")
	default:
		return
	}
	if method != "echo_update" {
		b.noteChange(w, cause)
	}
	b.measure(w)
}

func (b *Board) add(id string) *model {
	if b.models == nil {
		b.models, b.changed, b.written = map[string]*model{}, map[*model]string{}, map[*model]string{}
	}
	w := &model{id: id, state: map[string]json.RawMessage{}}
	b.models[id], w.place = w, b.byUse.PushBack(w)
	return w
}

// findOrAssume stands in for a widget that was made before this board, or has been forgotten.
func (b *Board) findOrAssume(id string) *model {
	if b.models[id] == nil {
		b.add(id).mayBeShown = true
	}
	return b.models[id]
}

func (b *Board) update(w *model, state, paths json.RawMessage, buffers [][]byte, isEcho bool) {
	found := rawjson.Fields(state, "_model_name", "msg_id", "outputs")
	w.setState(state)
	w.setBuffers(paths, buffers)
	// Of a widget whose kind is unknown, only an Output has these.
	if name := w.text("_model_name"); name != outputModel && name != "" {
		return
	}
	if found[1] != nil && !isEcho {
		b.capture(w, rawjson.Text(found[1]))
	}
	if found[2] != nil {
		w.forget("outputs")
		w.area().set(found[2], found[0] != nil, isEcho)
	}
}

// capture has an Output widget take the output of a request, or of none.
func (b *Board) capture(w *model, request string) {
	if request == w.captures || len(request) > 4*maxIDBytes {
		return
	}
	w.captures, b.capturing = request, slices.DeleteFunc(b.capturing, func(other *model) bool { return other == w })
	if request != "" {
		b.capturing = append(b.capturing[max(0, len(b.capturing)+1-maxCapturing):], w)
	}
}

func (b *Board) noteChange(w *model, request string) {
	if request == "" {
		return
	}
	if len(b.views) > 0 {
		b.changed[w], b.owesOutput = request, b.owesOutput || (w.outputs != nil && !w.outputs.reducer.IsFull())
	}
	if w.outputs != nil {
		b.written[w] = request
	}
}

// measure counts a model anew, and makes room for it.
func (b *Board) measure(w *model) {
	size := w.size()
	b.size, w.counted = b.size+size-w.counted, size
	if b.byUse.MoveToBack(w.place); size > MaxBytes {
		b.remove(w)
	}
	b.Shrink(MaxBytes)
}

// Shrink forgets the widgets longest unused until the rest fit, and reports whether it forgot any.
func (b *Board) Shrink(bytes int) bool {
	isOver := b.size > bytes
	for b.size > bytes {
		b.remove(b.byUse.Front().Value.(*model))
	}
	return isOver
}

func (b *Board) remove(w *model) {
	b.capture(w, "")
	b.byUse.Remove(w.place)
	b.size -= w.counted
	delete(b.models, w.id)
	delete(b.changed, w)
	delete(b.written, w)
}

// Route takes one of the kernel's output messages, and returns what the cell gets
// of it. That is nil if an Output widget has taken it.
func (b *Board) Route(m *wire.Message, cause string) *wire.Message {
	for _, w := range slices.Backward(b.capturing) {
		if w.captures != m.ParentID {
			continue
		}
		if w.text("_model_name") == "" { // no view shows it, so the cell does, and loses nothing by it
			if m.Type == "clear_output" {
				return nil
			}
			break
		}
		w.area().take(m)
		b.noteChange(w, cause)
		if b.measure(w); m.Type != "update_display_data" { // which may be for a cell's display
			return nil
		}
		break
	}
	if m.Type == "stream" {
		return m
	}
	return b.show(m, cause)
}

// Capturing gives the ids of the Output widgets that take a request's output.
func (b *Board) Capturing(request string) (ids []string) {
	for _, w := range b.capturing {
		if w.captures == request {
			ids = append(ids, w.id)
		}
	}
	return ids
}

// Resume takes what an earlier board's Capturing gave.
func (b *Board) Resume(request string, ids []string) {
	for _, id := range ids {
		w := b.findOrAssume(id)
		b.capture(w, request)
		b.measure(w)
	}
}

// StopCapturing is for a kernel that has been replaced.
func (b *Board) StopCapturing() {
	for len(b.capturing) > 0 {
		b.capture(b.capturing[0], "")
	}
}
