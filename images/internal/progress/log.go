package progress

import (
	"bytes"
	"strings"
	"unicode"
)

const (
	tailLines    = 15
	maxLineBytes = 500
)

// Log takes a tool's output. It keeps the last lines for an error message, and passes each
// line to OnLine, harmless to a terminal.
type Log struct {
	OnLine func(string)

	partial []byte
	tail    []string
}

func (l *Log) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		end := bytes.IndexAny(rest, "\r\n")
		if end < 0 {
			l.extend(rest)
			break
		}
		l.extend(rest[:end])
		l.endLine()
		rest = rest[end+1:]
	}
	return len(data), nil
}

func (l *Log) extend(text []byte) {
	l.partial = append(l.partial, text[:min(len(text), maxLineBytes-len(l.partial))]...)
}

func (l *Log) endLine() {
	line := strings.TrimSpace(Printable(string(l.partial)))
	l.partial = l.partial[:0]
	if line != "" {
		l.tail = append(l.tail[max(0, len(l.tail)-tailLines+1):], line)
		l.OnLine(line)
	}
}

// Tail returns the last lines, each indented on a line of its own.
func (l *Log) Tail() string {
	l.endLine()
	var text strings.Builder
	for _, line := range l.tail {
		text.WriteString("\n  " + line)
	}
	return text.String()
}

// Printable replaces what a terminal would act on with spaces.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
}
