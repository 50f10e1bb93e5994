package widgets

import (
	"bytes"
	"container/list"
	"encoding/json"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/internal/rawjson"
)

const (
	// A model keeps its first maxEntries attributes, and as many buffers.
	maxEntries = 1024
	// Each model and each entry counts for more than its text, so that empty ones aren't free.
	modelOverhead, entryOverhead = 512, 64
	maxPathBytes                 = 1 << 10

	outputModel     = "OutputModel"
	referencePrefix = "IPY_MODEL_"
)

// A model is the state of one widget.
type model struct {
	id       string
	state    map[string]json.RawMessage
	buffers  map[string][]Buffer // by the attribute that they are in
	outputs  *outputArea         // an Output widget's
	captures string              // the request whose output it takes
	isClosed bool
	// isWithdrawn says that no cell closed it, as when a rollback does.
	isWithdrawn bool
	// mayBeShown is false for a model that is known never to have been displayed.
	mayBeShown bool

	place              *list.Element
	bytes, bufferCount int // of state and buffers
	counted            int // in the board's size
}

// A Buffer is binary data at a path in a widget's state.
type Buffer struct {
	// Path is a JSON list of names and indexes.
	Path json.RawMessage
	Data []byte
}

func (f Buffer) size() int { return entryOverhead + len(f.Path) + len(f.Data) }

func (w *model) size() int {
	if w.outputs == nil {
		return modelOverhead + w.bytes
	}
	return modelOverhead + w.bytes + w.outputs.reducer.Size()
}

func (w *model) area() *outputArea {
	if w.outputs == nil {
		w.outputs = newOutputArea()
	}
	return w.outputs
}

func (w *model) setState(state json.RawMessage) {
	for quoted, value := range rawjson.Members(state) {
		name := rawjson.Text(quoted)
		if w.forget(name); len(w.state) < maxEntries {
			w.state[name] = value.Clone() // let go of the message
			w.bytes += entryOverhead + len(name) + len(value)
		}
	}
}

// forget removes an attribute, with the buffers in it.
func (w *model) forget(name string) {
	if value, isSet := w.state[name]; isSet {
		w.bytes -= entryOverhead + len(name) + len(value)
		delete(w.state, name)
	}
	for _, buffer := range w.buffers[name] {
		w.bytes, w.bufferCount = w.bytes-buffer.size(), w.bufferCount-1
	}
	delete(w.buffers, name)
}

// setBuffers follows setState. An attribute that is nothing but a buffer is absent from the state.
func (w *model) setBuffers(paths json.RawMessage, buffers [][]byte) {
	for path := range rawjson.Items(paths) {
		if len(buffers) == 0 {
			return
		}
		data := buffers[0]
		if buffers = buffers[1:]; len(path) > maxPathBytes {
			continue
		}
		steps := slices.Collect(rawjson.Items(path))
		if len(steps) == 0 {
			continue
		}
		name := rawjson.Text(steps[0])
		if len(steps) == 1 {
			w.forget(name)
		}
		if w.buffers == nil {
			w.buffers = map[string][]Buffer{}
		}
		if w.bufferCount < maxEntries {
			buffer := Buffer{path.Clone(), bytes.Clone(data)} // let go of the frame
			w.buffers[name] = append(w.buffers[name], buffer)
			w.bytes, w.bufferCount = w.bytes+buffer.size(), w.bufferCount+1
		}
	}
}

// text is a short attribute that is a string, or "".
func (w *model) text(name string) string {
	if value := w.state[name]; len(value) <= maxPathBytes {
		return rawjson.Text(value)
	}
	return ""
}

// kind is the name of a standard widget, such as "IntSlider", or "".
func (w *model) kind() string {
	if module := w.text("_model_module"); module != "@jupyter-widgets/controls" && module != "@jupyter-widgets/output" {
		return ""
	}
	return strings.TrimSuffix(w.text("_model_name"), "Model")
}

// referent is the id of the model that a value refers to, or "".
func referent(value json.RawMessage) string {
	if len(value) > 2*maxIDBytes {
		return ""
	}
	if id, isReference := strings.CutPrefix(rawjson.Text(value), referencePrefix); isReference {
		return id
	}
	return ""
}
