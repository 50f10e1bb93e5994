package simulation

import (
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"sync"
	"time"
)

// A trace is what happened in a history. It is put into words only when someone reads it.
type trace struct {
	mu    sync.Mutex
	lines []line
	// busy names the actors that the history waits for.
	busy []string
}

type line struct {
	at     time.Duration
	format string
	args   []any
	// isLog marks a line of a gateway's own log, whose place among others of the same instant is chance.
	isLog bool
}

func (h *history) logf(format string, args ...any) { h.add(line{format: format, args: args}) }

func (h *history) add(l line) {
	h.trace.mu.Lock()
	defer h.trace.mu.Unlock()
	if l.at = time.Since(h.began); h.ctx.Err() == nil {
		h.trace.lines = append(h.trace.lines, l)
	}
}

var randomID = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b[a-z2-7]{20}\b`)

// tell gives the trace, with short names in place of random ids.
func (h *history) tell(withLogs bool) (lines []string) {
	names := map[string]string{}
	for _, s := range h.sessions {
		names[s.id] = s.name
	}
	for _, l := range h.trace.lines {
		if l.isLog && !withLogs {
			continue
		}
		text := randomID.ReplaceAllStringFunc(fmt.Sprintf(l.format, l.args...), func(id string) string {
			if names[id] == "" {
				names[id] = fmt.Sprint("#", len(names))
			}
			return names[id]
		})
		lines = append(lines, fmt.Sprintf("%12.6f %s", l.at.Seconds(), strings.ReplaceAll(text, "\n", " ")))
	}
	return lines
}

// A logHandler puts a node's log in the trace.
type logHandler struct {
	h    *history
	node string
}

func (l logHandler) Enabled(context.Context, slog.Level) bool { return true }
func (l logHandler) WithAttrs([]slog.Attr) slog.Handler       { return l }
func (l logHandler) WithGroup(string) slog.Handler            { return l }

func (l logHandler) Handle(_ context.Context, record slog.Record) error {
	var attrs []slog.Attr
	for attr := range record.Attrs {
		attrs = append(attrs, attr)
	}
	l.h.add(line{format: "    %s logs: %s %v", args: []any{l.node, record.Message, attrs}, isLog: true})
	return nil
}
