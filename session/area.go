package session

import (
	"encoding/json"
	"fmt"
	"slices"
)

const (
	// chunkBytes of finished lines are sealed in a slot, never to be rewritten.
	chunkBytes = 1 << 10
	// An update reaches the newest maxDisplayCopies with its id, among the
	// maxDisplays that an execution last showed or updated.
	maxDisplays      = 1024
	maxDisplayCopies = 16
	// Past its limit, an area still takes maxLateErrors errors, cut short.
	maxLateErrors = 4
	failureBytes  = 256 << 10
)

// An AreaState is what an output area needs, beside its outputs, to go on after
// a restart.
type AreaState struct {
	// ClearNext is set by a clear_output that waits for the next output.
	ClearNext bool `json:"clear_next,omitempty"`
	// Bytes counts the outputs that are kept, and Missing those past the limit.
	Bytes   int64 `json:"bytes,omitempty"`
	Missing int64 `json:"missing,omitempty"`
	// Notice is the slot that tells of the Missing bytes.
	Notice     int `json:"notice,omitempty"`
	LateErrors int `json:"late_errors,omitempty"`
	// Streaming says that the last slot is an open stream. Line, Cursor and Top are
	// offsets in its text.
	Streaming bool `json:"streaming,omitempty"`
	Line      int  `json:"line,omitempty"`
	Cursor    int  `json:"cursor,omitempty"`
	Top       int  `json:"top,omitempty"`
	HasBars   bool `json:"has_bars,omitempty"`
	// Behind is the other stream's unfinished line, if the open stream has come after one.
	Behind LinePlace `json:"behind,omitzero"`
}

// A LinePlace is a stream's last line in an earlier slot. Its zero value is none.
type LinePlace struct {
	IsSet  bool `json:"set"`
	Slot   int  `json:"slot"`
	Line   int  `json:"line"`
	Cursor int  `json:"cursor"`
}

// An area is a cell's output area: a row of slots, of which it holds only those
// written since the last drain.
type area struct {
	limit    int64 // 0 for none
	state    AreaState
	length   int
	slots    map[int]Output
	stream   *stream // the last slot, if that is an open stream
	behind   *stream // the one at state.Behind
	displays []display
}

// A display is what an update needs to know of the slot that it replaces.
type display struct {
	id, outputType string
	controls       string // the widget that it began as, if that has no Parts
	count          *int
	slot, size     int
}

func (a *area) apply(e event, secrets *masker) {
	switch {
	case e.Type == "update_display_data":
		return
	case e.Type == "clear_output" && e.wait:
		a.state.ClearNext = true
		return
	case e.Type == "clear_output" || a.state.ClearNext:
		*a = area{limit: a.limit}
	}
	switch e.Type {
	case "clear_output":
	case "stream":
		a.print(e.Name, e.Text, secrets)
	default:
		a.show(e.Output)
	}
}

// room is how many of size more bytes the area takes.
func (a *area) room(size int) int {
	switch {
	case a.limit == 0:
		return size
	case a.state.Missing > 0: // what is kept has no holes
		return 0
	}
	return int(max(0, min(int64(size), a.limit-a.state.Bytes)))
}

func (a *area) print(name, text string, secrets *masker) {
	if a.stream != nil && a.stream.name == name {
		before := a.stream.text[:a.stream.cursor]
		if size := secrets.split(before, text); size > 0 {
			text = string(before[len(before)-size:]) + text
			a.stream.takeBack(size)
			a.stream.changed = true
			a.state.Bytes -= int64(size)
		}
	}
	text = secrets.text(text)
	kept := clip(text, a.room(len(text)))
	if kept != "" {
		if a.stream == nil || a.stream.name != name {
			a.open(name, kept)
		}
		before := len(a.stream.text)
		a.stream.write(kept)
		a.state.Bytes += int64(len(a.stream.text) - before)
	}
	if len(kept) < len(text) {
		a.miss(len(text) - len(kept))
	}
}

// open begins a slot for text of another stream. A progress bar that is redrawn after the
// other stream's text moves here, so that only its last form is kept.
func (a *area) open(name, text string) {
	left, behind, behindSlot := a.stream, a.behind, a.state.Behind.Slot
	slot := a.grow()
	a.stream = &stream{name: name}
	a.state.Bytes += itemOverhead
	if behind != nil && behind.isRedrawnBy(text) {
		a.stream.text, a.stream.cursor = slices.Clone(behind.text[behind.line:]), behind.cursor-behind.line
		a.stream.hasBars, behind.text = true, behind.text[:behind.line]
		a.set(behindSlot, behind.output())
	}
	if left != nil && left.line < len(left.text) {
		a.behind, a.state.Behind = left, LinePlace{true, slot - 1, left.line, left.cursor}
	}
}

func (a *area) show(output Output) {
	if size := output.Size(); a.room(size) < size {
		if output.Type != "error" || a.state.LateErrors == maxLateErrors {
			a.miss(size)
			return
		}
		a.state.LateErrors++
		output.setFailure(Failure{output.ErrorName, output.ErrorValue, output.Traceback}.clipped(failureBytes))
	}
	slot := a.grow()
	a.set(slot, output)
	a.state.Bytes += int64(output.Size())
	a.remember(slot, output)
}

func (a *area) remember(slot int, output Output) {
	if output.DisplayID == "" {
		return
	}
	size := output.Size()
	if output.Blob != nil {
		size = int(output.Blob.Size)
	}
	d := display{id: output.DisplayID, outputType: output.Type, count: output.ExecutionCount, slot: slot, size: size}
	if output.Parts == nil {
		d.controls = output.Widget
	}
	a.displays = append(a.displays, d)
	a.displays = a.displays[max(0, len(a.displays)-maxDisplays):]
}

// update gives new content to the displays with its id, and counts them.
func (a *area) update(content Output) int {
	copies, size := 0, content.Size()
	for i, old := range slices.Backward(a.displays) {
		if old.id != content.DisplayID {
			continue
		}
		if growth := int64(size - old.size); a.limit > 0 && growth > 0 && a.state.Bytes+growth > a.limit {
			a.miss(size)
		} else {
			content.Type, content.ExecutionCount = old.outputType, old.count
			a.set(old.slot, content)
			a.state.Bytes += growth
			a.displays[i].size = size
		}
		if copies++; copies == maxDisplayCopies {
			break
		}
	}
	if copies > 0 && len(a.displays) > maxDisplays/2 { // an outer progress bar outlasts many inner ones
		isOther := func(d display) bool { return d.id != content.DisplayID }
		updated := slices.DeleteFunc(slices.Clone(a.displays), isOther)
		a.displays = append(slices.DeleteFunc(a.displays, func(d display) bool { return !isOther(d) }), updated...)
	}
	return copies
}

func (a *area) miss(size int) {
	if a.state.Missing == 0 {
		a.state.Notice = a.grow()
	}
	a.state.Missing += int64(size)
	text := fmt.Sprintf("[%d bytes of output are missing here: the history keeps %d bytes of an execution.]", a.state.Missing, a.limit)
	a.set(a.state.Notice, Output{
		Type:     "display_data",
		Data:     map[string]json.RawMessage{"text/plain": quote(text)},
		Metadata: fmt.Appendf(nil, `{"cellblock":{"missing_bytes":%d}}`, a.state.Missing),
	})
}

// grow closes the open stream, and returns a new last slot.
func (a *area) grow() int {
	if a.stream != nil && a.stream.changed {
		a.set(a.length-1, a.stream.output())
	}
	a.stream, a.behind, a.state.Behind = nil, nil, LinePlace{}
	a.length++
	return a.length - 1
}

func (a *area) set(slot int, output Output) {
	if a.slots == nil {
		a.slots = map[int]Output{}
	}
	a.slots[slot] = output
}

// drain hands over the changed slots. The last keep bytes of a stream stay open.
func (a *area) drain(keep int) ExecutionChange {
	state := a.state
	state.Streaming, state.Line, state.Cursor, state.Top, state.HasBars = false, 0, 0, 0, false
	if s := a.stream; s != nil {
		if s.changed {
			if size := s.finalBytes(keep); size >= chunkBytes {
				a.set(a.length-1, s.seal(size))
				a.length++
			}
			a.set(a.length-1, s.output())
			s.changed = false
		}
		state.Streaming, state.Line, state.Cursor, state.Top, state.HasBars = true, s.line, s.cursor, s.top, s.hasBars
	}
	change := ExecutionChange{Length: a.length, Slots: a.slots, State: state}
	a.slots = nil
	return change
}
