package session

import (
	"context"
	"errors"
	"maps"
	"slices"
)

// ResumeRecorder returns a recorder in which the open executions go on exactly
// where the store has them. So do the latest ended ones, as far as they fit in a
// page. An open one that the store has lost starts again, without its code.
func (b *Book) ResumeRecorder(ctx context.Context, r Record, open []uint64, l RecorderLimits) (*Recorder, error) {
	if err := b.WaitStored(ctx); err != nil {
		return nil, err
	}
	recorder := NewRecorder(l)
	for _, number := range open {
		p, err := b.whole(ctx, r.ID, number, admitAll)
		if errors.Is(err, ErrNotFound) {
			recorder.Begin(Execution{Number: number, Started: r.LastActivity})
			continue
		} else if err != nil {
			return nil, err
		}
		t, err := b.resumeTrack(ctx, r.ID, p, recorder.limits)
		if err != nil {
			return nil, err
		}
		if err := inflate(ctx, b, r.ID, p.Head.Blob, p.Head); err != nil {
			return nil, err
		}
		t.head, recorder.tracks[number] = p.Head, t
	}
	count := int(min(r.Timeline.Last, uint64(recentExecutions+len(open))))
	recent, err := b.window(ctx, r.ID, Window{First: r.Timeline.Last, Count: count, Descending: true, Bytes: pageBytes})
	if err != nil {
		return nil, err
	}
	for _, p := range slices.Backward(recent) {
		if recorder.tracks[p.Number] != nil || p.partial() {
			continue
		}
		t, err := b.resumeTrack(ctx, r.ID, p, recorder.limits)
		if err != nil {
			return nil, err
		}
		recorder.tracks[p.Number] = t
		recorder.retire(t)
	}
	return recorder, nil
}

// Controls gives, by display id, the widgets in a resumed recorder's execution that hold
// no outputs. A kernel knows all that those show.
func (r *Recorder) Controls(number uint64) map[string]string {
	widgets := map[string]string{}
	if t := r.tracks[number]; t != nil {
		for _, d := range t.area.displays {
			if d.controls != "" {
				widgets[d.id] = d.controls
			}
		}
	}
	return widgets
}

func (b *Book) resumeTrack(ctx context.Context, id string, p part, l RecorderLimits) (*track, error) {
	t := &track{number: p.Number, area: area{limit: l.OutputBytes, state: p.State, length: p.Length}}
	for _, slot := range slices.Sorted(maps.Keys(p.Slots)) {
		t.area.remember(slot, p.Slots[slot])
	}
	var err error
	if p.State.Streaming {
		t.area.stream, err = b.resumeStream(ctx, id, p, LinePlace{true, p.Length - 1, p.State.Line, p.State.Cursor})
	}
	if s := t.area.stream; s != nil {
		s.top, s.hasBars = p.State.Top, p.State.HasBars
	}
	if p.State.Behind.IsSet && err == nil {
		t.area.behind, err = b.resumeStream(ctx, id, p, p.State.Behind)
	}
	return t, err
}

// resumeStream gives nil for a slot that the store has lost.
func (b *Book) resumeStream(ctx context.Context, id string, p part, at LinePlace) (*stream, error) {
	output, ok := p.Slots[at.Slot]
	if !ok {
		return nil, nil
	}
	if err := inflate(ctx, b, id, output.Blob, &output); err != nil {
		return nil, err
	}
	// A store that lost writes can hold a text that its state doesn't match.
	cursor := min(at.Cursor, len(output.Text))
	return &stream{name: output.Name, text: []byte(output.Text), line: min(at.Line, cursor), cursor: cursor}, nil
}
