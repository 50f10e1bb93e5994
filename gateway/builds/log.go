package builds

import (
	"context"
	"strings"
	"time"
	"unicode"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/kernels/machine"
)

const (
	// maxLogBytes bounds what steps print, and apart from that what the gateway says.
	maxLogBytes  = 1 << 20
	maxLineBytes = 1 << 10
	// lineOverhead is about what a line takes beside its text.
	lineOverhead = 80
)

func (j *job) say(text string)    { j.add(text, false, &j.otherBytes) }
func (j *job) output(text string) { j.add(text, true, &j.outputBytes) }

func (j *job) add(text string, isOutput bool, used *int) {
	text = strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, machine.Truncate(text, maxLineBytes))
	j.mu.Lock()
	defer j.mu.Unlock()
	if *used > maxLogBytes {
		return
	}
	if *used += len(text) + lineOverhead; *used > maxLogBytes {
		text, isOutput = "The log is full, so further output is left out. A step that fails still shows its last lines", false
	}
	j.lines = append(j.lines, client.BuildLine{Number: len(j.lines) + 1, Time: time.Now().UTC(), Text: text, IsOutput: isOutput})
	j.wakeLocked()
}

func (j *job) wakeLocked() {
	close(j.changed)
	j.changed = make(chan struct{})
}

func (j *job) linesAfter(number int) ([]client.BuildLine, <-chan struct{}) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.lines[min(number, len(j.lines)):len(j.lines):len(j.lines)], j.changed
}

// Log gives the lines after so many. If the build has ended, they are the last.
func (s *Service) Log(ctx context.Context, tenant, id string, after int) (Build, []client.BuildLine, error) {
	b, lines, _, err := s.look(ctx, tenant, id, after)
	return b, lines, err
}

// look reads the state before the lines. changed is nil unless the build runs here.
func (s *Service) look(ctx context.Context, tenant, id string, after int) (b Build, lines []client.BuildLine, changed <-chan struct{}, err error) {
	j := s.job(id)
	if j != nil {
		_, changed = j.linesAfter(after)
	}
	if b, err = s.Get(ctx, tenant, id); err != nil {
		return b, nil, nil, err
	}
	if j != nil {
		lines, _ = j.linesAfter(after)
		return b, lines, changed, nil
	}
	lines, err = s.storedLog(tenant, id).Read(ctx)
	return b, lines[min(after, len(lines)):], nil, err
}

// Follow gives take the lines after so many as they come, and then returns the build that has ended.
func (s *Service) Follow(ctx context.Context, tenant, id string, after int, take func([]client.BuildLine) error) (Build, error) {
	const pause = 50 * time.Millisecond // gathers a flood into few looks
	for {
		b, lines, changed, err := s.look(ctx, tenant, id, after)
		if err == nil {
			err = take(lines)
		}
		if err != nil || b.State.HasEnded() {
			return b, err
		}
		after += len(lines)
		select {
		case <-changed:
			time.Sleep(pause)
		case <-time.After(reportInterval / 2):
		case <-ctx.Done():
			return b, context.Cause(ctx)
		}
	}
}
