package wire

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// StreamPieceBytes bounds the encoded text of one stream message. It leaves
// room for headers under the 1 MiB that some clients allow a message.
const StreamPieceBytes = 512 << 10

// SplitStream cuts a long stream message into pieces that join to the same
// text. Any other message comes back alone.
func SplitStream(m *Message) []*Message {
	return splitStream(m, StreamPieceBytes)
}

func splitStream(m *Message, limit int) []*Message {
	if m.Type != "stream" || len(m.Content) <= limit {
		return []*Message{m}
	}
	var content struct {
		Name string          `json:"name"`
		Text json.RawMessage `json:"text"`
	}
	if json.Unmarshal(m.Content, &content) != nil || len(content.Text) < 3 || content.Text[0] != '"' {
		return []*Message{m}
	}
	opening := fmt.Appendf(nil, `{"name":%s,"text":"`, mustMarshal(content.Name))
	var pieces []*Message
	for text := content.Text[1 : len(content.Text)-1]; len(text) > 0; {
		end := safeCut(text, limit)
		piece := *m
		piece.ID = fmt.Sprintf("%s.%d", m.ID, len(pieces))
		piece.Header = Edit(m.Header, map[string]any{"msg_id": piece.ID})
		piece.Content = slices.Concat(opening, text[:end], []byte(`"}`))
		pieces = append(pieces, &piece)
		text = text[end:]
	}
	return pieces
}

// safeCut finds where to end a piece of a JSON string's inside, at or just
// before limit, so that no character, escape or surrogate pair is divided.
func safeCut(text []byte, limit int) int {
	if len(text) <= limit {
		return len(text)
	}
	for at := 0; ; {
		next := bytes.IndexByte(text[at:limit], '\\')
		if next < 0 {
			break
		}
		at += next
		length := escapeLength(text[at:])
		if at+length > limit {
			return at
		}
		at += length
	}
	for !utf8.RuneStart(text[limit]) {
		limit--
	}
	return limit
}

func escapeLength(text []byte) int {
	const single = len(`\u0000`)
	switch {
	case text[1] != 'u':
		return 2
	case isSurrogate(text, "89ab") && isSurrogate(text[single:], "cdef"):
		return 2 * single
	default:
		return single
	}
}

// isSurrogate reports whether text begins with \ud and one of the given digits.
func isSurrogate(text []byte, digits string) bool {
	const lowerCase = 0x20
	return bytes.HasPrefix(text, []byte(`\u`)) && text[2]|lowerCase == 'd' && strings.IndexByte(digits, text[3]|lowerCase) >= 0
}
