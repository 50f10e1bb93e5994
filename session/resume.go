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
	if err := b.Settle(ctx); err != nil {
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

func (b *Book) resumeTrack(ctx context.Context, id string, p part, l RecorderLimits) (*track, error) {
	t := &track{number: p.Number, area: area{limit: l.OutputBytes, state: p.State, length: p.Length}}
	for _, slot := range slices.Sorted(maps.Keys(p.Slots)) {
		t.area.remember(slot, p.Slots[slot])
	}
	if last, ok := p.Slots[p.Length-1]; ok && p.State.Streaming {
		if err := inflate(ctx, b, id, last.Blob, &last); err != nil {
			return nil, err
		}
		// A store that lost writes can hold a text that its state doesn't match.
		cursor := min(p.State.Cursor, len(last.Text))
		t.area.stream = &stream{name: last.Name, text: []byte(last.Text), line: min(p.State.Line, cursor), cursor: cursor}
	}
	return t, nil
}
