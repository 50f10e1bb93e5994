package session

import (
	"bytes"
	"slices"
	"strings"
	"unicode/utf8"
)

// lineBytes is the length at which a line goes out of the reach of \r and \b,
// so that a print without newlines can be sealed too.
const lineBytes = 8 << 10

const (
	// cursorUp is how tqdm returns from a nested bar to the one above.
	cursorUp = "\x1b[A"
	// upBytes at the end of a stream with bars are within its reach.
	upBytes = 2 << 10
)

// A stream is the end of stdout or stderr, which can still change.
type stream struct {
	name string
	text []byte
	// line is where the cursor's line starts, and cursor where text goes next.
	line, cursor int
	// Once a \r has made it hasBars, top is where the highest line in cursorUp's reach starts.
	top              int
	hasBars, changed bool
}

// write adds text as a terminal would: \r goes back to overwrite the line, \b
// removes a character of it, and cursorUp goes to the line before.
func (s *stream) write(text string) {
	s.changed = true
	for isUp := true; isUp; {
		var before string
		before, text, isUp = strings.Cut(text, cursorUp)
		if s.writeDownwards(before); isUp {
			s.moveUp()
		}
	}
}

// moveUp goes to the end of the line before, if all of that is within reach.
func (s *stream) moveUp() {
	if end := s.lineEnd(); len(bytes.TrimLeft(s.text[s.line:end], " ")) == 0 { // a bar that has been wiped
		s.text, s.cursor = slices.Delete(s.text, s.line, end), s.line
	}
	top := max(s.top, len(s.text)-upBytes)
	if !s.hasBars || s.line <= top || s.text[s.line-1] != '\n' {
		return
	}
	if start := top + bytes.LastIndexByte(s.text[top:s.line-1], '\n') + 1; len(s.text)-start < upBytes {
		s.line, s.cursor = start, s.line-1
	}
}

func (s *stream) lineEnd() int {
	if length := bytes.IndexByte(s.text[s.cursor:], '\n'); length >= 0 {
		return s.cursor + length
	}
	return len(s.text)
}

func (s *stream) writeDownwards(text string) {
	// These two searches are many times quicker than one IndexAny.
	if text != "" && strings.IndexByte(text, '\r') < 0 && strings.IndexByte(text, '\b') < 0 {
		s.writePlain(text)
		return
	}
	for text != "" {
		plain := strings.IndexAny(text, "\r\b")
		if plain < 0 {
			plain = len(text)
		}
		switch {
		case plain > 0:
			s.writePlain(text[:plain])
		case text[0] == '\r':
			if s.cursor = s.line; !s.hasBars {
				s.top, s.hasBars = s.line, true
			}
		default:
			_, size := utf8.DecodeLastRune(s.text[s.line:s.cursor])
			s.takeBack(size)
		}
		text = text[max(plain, 1):]
	}
}

func (s *stream) writePlain(text string) {
	for s.cursor < len(s.text) {
		first, _, _ := strings.Cut(text, "\n")
		end := s.cursor
		for n := utf8.RuneCountInString(first); n > 0 && end < len(s.text) && s.text[end] != '\n'; n-- {
			_, size := utf8.DecodeRune(s.text[end:])
			end += size
		}
		s.text = slices.Replace(s.text, s.cursor, end, []byte(first)...)
		s.cursor, text = s.cursor+len(first), text[len(first):]
		if text == "" || s.lineEnd() == len(s.text) {
			break
		}
		s.line = s.lineEnd() + 1
		s.cursor, text = s.line, text[1:]
	}
	if text != "" {
		if newline := strings.LastIndexByte(text, '\n'); newline >= 0 {
			s.line = len(s.text) + newline + 1
		}
		s.text = append(s.text, text...)
		s.cursor = len(s.text)
	}
	for s.cursor-s.line > lineBytes {
		s.line = s.characterStart(s.line + lineBytes)
	}
}

// isRedrawnBy reports whether text begins by overwriting the last line.
func (s *stream) isRedrawnBy(text string) bool {
	return s.cursor < len(s.text) || (strings.HasPrefix(text, "\r") && !strings.HasPrefix(text, "\r\n"))
}

// takeBack removes the bytes before the cursor.
func (s *stream) takeBack(size int) {
	s.text = slices.Delete(s.text, s.cursor-size, s.cursor)
	s.cursor -= size
	s.line = min(s.line, s.cursor)
}

func (s *stream) characterStart(at int) int {
	for at > 0 && at < len(s.text) && !utf8.RuneStart(s.text[at]) {
		at--
	}
	return at
}

// finalBytes is how many bytes can no longer change, if the keep before the cursor can.
func (s *stream) finalBytes(keep int) int {
	size := min(s.line, s.cursor-keep)
	if s.hasBars {
		size = min(size, len(s.text)-upBytes)
	}
	return s.characterStart(size)
}

// seal cuts off the first bytes, which must be before the cursor's line.
func (s *stream) seal(size int) Output {
	sealed := Output{Type: "stream", Name: s.name, Text: string(s.text[:size])}
	s.text, s.line, s.cursor = slices.Clone(s.text[size:]), s.line-size, s.cursor-size
	s.top = max(0, s.top-size)
	return sealed
}

func (s *stream) output() Output { return Output{Type: "stream", Name: s.name, Text: string(s.text)} }

// mergeStreams joins neighbouring chunks of a stream, and drops empty ones.
func mergeStreams(outputs []Output) []Output {
	merged := make([]Output, 0, len(outputs))
	inline := func(o Output) bool { return o.Type == "stream" && o.Blob == nil }
	var text strings.Builder
	for _, output := range outputs {
		last := len(merged) - 1
		switch {
		case inline(output) && output.Text == "":
		case inline(output) && last >= 0 && inline(merged[last]) && merged[last].Name == output.Name:
			if text.Len() == 0 {
				text.WriteString(merged[last].Text)
			}
			text.WriteString(output.Text)
			merged[last].Text = text.String()
		default:
			merged = append(merged, output)
			text.Reset()
		}
	}
	return merged
}
