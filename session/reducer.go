package session

import "github.com/cellblock/cellblock/internal/wire"

// A Reducer turns one execution's messages into the outputs that a notebook
// would show. Its zero value is ready, and it keeps all that it is given.
type Reducer struct {
	area    area
	secrets masker
}

// NewReducer returns one that keeps about limit bytes, and says how much it lacks.
func NewReducer(limit int64) *Reducer { return &Reducer{area: area{limit: limit}} }

// Size estimates the memory that the outputs hold.
func (r *Reducer) Size() int { return int(r.area.state.Bytes) }

// IsFull says that it keeps no more until it is cleared.
func (r *Reducer) IsFull() bool { return r.area.state.Missing > 0 }

// Apply takes any message, and ignores those that are not output.
func (r *Reducer) Apply(m *wire.Message) {
	if !m.IsOutput() {
		return
	}
	e := readEvent(m, &r.secrets)
	if e.DisplayID != "" {
		r.area.update(e.Output)
	}
	r.area.apply(e, &r.secrets)
}

// Outputs returns the outputs so far.
func (r *Reducer) Outputs() []Output {
	outputs := make([]Output, r.area.length)
	for slot, output := range r.area.slots {
		outputs[slot] = output
	}
	if r.area.stream != nil {
		outputs[len(outputs)-1] = r.area.stream.output()
	}
	return mergeStreams(outputs)
}
