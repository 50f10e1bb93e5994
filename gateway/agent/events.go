package agent

import (
	"context"
	"slices"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/limits"
	"github.com/cellblock/cellblock/session"
)

// batchBytes bounds the events that a reader decodes, and holds, at once.
const batchBytes = 256 << 10

// An Event is one output message of an execution, as it came.
type Event struct {
	// Number counts the execution's events from 1.
	Number uint64 `json:"-"`
	client.Output
}

// An eventLog holds an execution's newest messages, within a limit. Their extras have as much room again.
type eventLog struct {
	limit, bytes int
	extraBytes   int // of bytes
	dropped      uint64
	messages     []*wire.Message
	bare         int           // how many of the first messages have given up their extras
	changed      chan struct{} // made by a reader who waits
}

func (l *eventLog) add(m *wire.Message) {
	l.messages, l.bytes, l.extraBytes = append(l.messages, m), l.bytes+m.Size(), l.extraBytes+limits.ExtraBytes(m)
	for l.bytes-l.extraBytes > l.limit && len(l.messages) > 1 {
		l.bytes, l.extraBytes = l.bytes-l.messages[0].Size(), l.extraBytes-limits.ExtraBytes(l.messages[0])
		l.messages[0], l.messages = nil, l.messages[1:]
		l.dropped, l.bare = l.dropped+1, max(0, l.bare-1)
	}
	for ; l.extraBytes > l.limit && l.bare < len(l.messages)-1; l.bare++ {
		whole := l.messages[l.bare]
		l.messages[l.bare] = limits.WithoutExtras(whole)
		l.bytes, l.extraBytes = l.bytes-whole.Size()+l.messages[l.bare].Size(), l.extraBytes-limits.ExtraBytes(whole)
	}
	l.wake()
}

func (l *eventLog) wake() {
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

// Events waits for the events that follow the one numbered after. It returns
// none once the execution has ended and there are no more. A reader who has fallen
// too far behind, or comes after a restart, sees a jump in their numbers. admit, if set, may refuse their
// size before they are decoded.
func (e *Execution) Events(ctx context.Context, after uint64, admit func(bytes int64) error) ([]Event, error) {
	if e.stored != 0 {
		return nil, nil
	}
	for {
		e.mu.Lock()
		log := &e.events
		after = max(after, log.dropped)
		messages, size := firstBatch(log.messages[min(after-log.dropped, uint64(len(log.messages))):])
		if len(messages) > 0 || e.hasEnded {
			e.mu.Unlock()
			if admit != nil {
				if err := admit(int64(size)); err != nil {
					return nil, err
				}
			}
			events := make([]Event, len(messages))
			for i, m := range messages {
				events[i] = readEvent(m, after+uint64(i)+1)
			}
			return events, nil
		}
		if log.changed == nil {
			log.changed = make(chan struct{})
		}
		changed := log.changed
		e.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func firstBatch(messages []*wire.Message) (batch []*wire.Message, size int) {
	count := 0
	for ; count < len(messages) && size < batchBytes; count++ {
		size += messages[count].Size()
	}
	return slices.Clone(messages[:count]), size
}

func readEvent(m *wire.Message, number uint64) Event {
	event := Event{Number: number}
	switch m.Type {
	case "stream":
		event.Name, event.Text = "stdout", wire.Text(m.Content, "text")
		if wire.Text(m.Content, "name") == "stderr" {
			event.Name = "stderr"
		}
	case "clear_output":
		event.Wait = string(wire.Field(m.Content, "wait")) == "true"
	default:
		// The reducer makes the kernel's JSON safe to pass on.
		shown := *m
		if m.Type == "update_display_data" {
			shown.Type = "display_data"
		}
		var reducer session.Reducer
		reducer.Apply(&shown)
		event.Output = DescribeOutput(reducer.Outputs()[0])
		event.Traceback = withoutColours(event.Traceback)
		for i, part := range event.Parts {
			event.Parts[i].Traceback = withoutColours(part.Traceback)
		}
	}
	event.Type = m.Type
	return event
}
