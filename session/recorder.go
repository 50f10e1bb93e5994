package session

import (
	"slices"
	"strings"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
)

const (
	defaultOutputBytes = 128 << 20
	// recentExecutions is how many ended executions still take output and updates.
	recentExecutions = 64
	// olderWithDisplays more of them still take updates, as a long notebook's first cells do.
	olderWithDisplays = 192
)

// RecorderLimits bounds what is recorded.
type RecorderLimits struct {
	// OutputBytes is for each execution; 0 means 128 MiB. Past it the history
	// says how much is missing, and still takes the error.
	OutputBytes int64
}

// An Outcome is how an execution ended.
type Outcome struct {
	Status         Status
	ExecutionCount *int
	Error          *Failure
	At             time.Time
}

// A Recorder turns a session's messages into changes of its history. It does no
// I/O, and is for one goroutine.
type Recorder struct {
	limits  RecorderLimits
	secrets masker
	tracks  map[uint64]*track
	recent  []*track // the ended ones, longest quiet first
	older   []*track // those that have left recent, and have displays
	changed []*track
	pending int
}

// A track is an execution that can still change.
type track struct {
	number               uint64
	head                 *Execution // nil once it has ended and is drained
	area                 area
	ended                bool
	changed, headChanged bool
}

// NewRecorder returns a recorder that knows no execution.
func NewRecorder(l RecorderLimits) *Recorder {
	if l.OutputBytes <= 0 {
		l.OutputBytes = defaultOutputBytes
	}
	return &Recorder{limits: l, tracks: map[uint64]*track{}}
}

// Begin starts an execution. Its Outputs are ignored.
func (r *Recorder) Begin(e Execution) {
	e.Code, e.Outputs = r.secrets.text(e.Code), nil
	if e.Status == "" {
		e.Status = StatusRunning
	}
	t := &track{number: e.Number, head: &e, area: area{limit: r.limits.OutputBytes}, headChanged: true}
	r.tracks[e.Number] = t
	r.touch(t, e.size())
}

// Observe takes an iopub message of an execution that runs or ended recently.
// With any other number, such as 0, the message can still update a display.
func (r *Recorder) Observe(number uint64, m *wire.Message) {
	if !m.IsOutput() {
		return
	}
	e := readEvent(m, &r.secrets)
	if e.DisplayID != "" {
		for _, t := range r.tracks {
			if copies := t.area.update(e.Output); copies > 0 {
				r.touch(t, copies*e.Size())
				r.noteUpdate(r.tracks[number], t.number)
			}
		}
	}
	if t := r.tracks[number]; t != nil && e.Type != "update_display_data" {
		t.area.apply(e, &r.secrets)
		r.touch(t, e.Size())
	}
}

// noteUpdate lets Book.Erase find what a running execution has put into another's displays.
func (r *Recorder) noteUpdate(by *track, updated uint64) {
	if by == nil || by.ended || by.number == updated || slices.Contains(by.head.Updated, updated) {
		return
	}
	head := *by.head // the old one may be on its way to the store
	head.Updated = append(slices.Clip(head.Updated), updated)
	by.head, by.headChanged = &head, true
	r.touch(by, head.size())
}

// Finish ends an execution, and returns it without outputs. Nothing is recorded
// for one that is not open.
func (r *Recorder) Finish(number uint64, o Outcome) Execution {
	t, e := r.tracks[number], Execution{Number: number, Started: o.At}
	open := t != nil && !t.ended
	if open {
		e = *t.head
	}
	e.Code = r.secrets.text(e.Code) // the cell itself may have asked for a secret
	e.Status, e.Finished, e.Error = o.Status, o.At, nil
	e.DurationMS = max(0, float64(o.At.Sub(e.Started).Microseconds())/1000)
	if o.ExecutionCount != nil {
		e.ExecutionCount = new(*o.ExecutionCount)
	}
	if o.Error != nil {
		e.Error = new(r.secrets.failure(*o.Error).clipped(failureBytes))
	}
	if open {
		t.head, t.headChanged = &e, true
		r.touch(t, e.size())
		r.retire(t)
	}
	return e
}

// Head gives an open execution without its outputs, or zero for any other.
func (r *Recorder) Head(number uint64) Execution {
	if t := r.tracks[number]; t != nil && !t.ended {
		return *t.head
	}
	return Execution{}
}

func (r *Recorder) retire(t *track) {
	t.ended, r.recent = true, append(r.recent, t)
	if len(r.recent) > recentExecutions {
		oldest := r.recent[0]
		if r.recent = slices.Delete(r.recent, 0, 1); len(oldest.area.displays) > 0 {
			if r.older = append(r.older, oldest); len(r.older) <= olderWithDisplays {
				return
			}
			oldest = r.older[0]
			r.older = slices.Delete(r.older, 0, 1)
		}
		if r.tracks[oldest.number] == oldest {
			delete(r.tracks, oldest.number)
		}
	}
}

func (r *Recorder) touch(t *track, size int) {
	r.pending += size
	if !t.changed {
		t.changed, r.changed = true, append(r.changed, t)
	}
	if t.ended { // one that a thread still writes to stays recent
		isIt := func(other *track) bool { return other == t }
		r.recent, r.older = slices.DeleteFunc(r.recent, isIt), slices.DeleteFunc(r.older, isIt)
		r.retire(t)
	}
}

// Hide masks a secret in all that is recorded from now on. Secrets are never
// stored, so a resumed recorder knows none.
func (r *Recorder) Hide(secret string) { r.secrets.add(secret) }

// Cleaner knows the secrets that the recorder knows now.
func (r *Recorder) Cleaner() Cleaner { return Cleaner{r.secrets} }

// MaskVariable returns the variable with the secrets masked.
func (r *Recorder) MaskVariable(v Variable) Variable {
	if r.secrets.active() {
		v.Preview, v.Columns = r.secrets.preview(v.Preview), slices.Clone(v.Columns)
		for i := range v.Columns {
			v.Columns[i].Name = r.secrets.structural(v.Columns[i].Name)
		}
	}
	return v
}

// MaskStart returns up to limit bytes of some code, with the secrets masked as the history will have them.
func (r *Recorder) MaskStart(code string, limit int) string {
	if len(code) <= limit {
		return r.secrets.text(code)
	}
	// A secret may be cut short, as in a preview.
	return strings.TrimSuffix(r.secrets.preview(strings.ToValidUTF8(code[:limit], "")+"…"), "…")
}

// Drain returns what changed since the last Drain, and lets go of it.
func (r *Recorder) Drain() []ExecutionChange {
	var changes []ExecutionChange
	for _, t := range r.changed {
		change := t.area.drain(r.secrets.reach())
		change.Number = t.number
		if t.headChanged {
			change.Head = t.head
		}
		if t.ended {
			t.head = nil
		}
		t.changed, t.headChanged = false, false
		changes = append(changes, change)
	}
	clear(r.changed)
	r.changed, r.pending = r.changed[:0], 0
	return changes
}

// PendingBytes estimates what came in since the last Drain. It is 0 only when
// there is nothing to drain.
func (r *Recorder) PendingBytes() int { return r.pending }
