package wire

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"slices"
	"strings"
	"unicode/utf8"
)

// Printed text is most of what passes through the gateway, and encoding/json reads
// it a byte at a time, several times over. This file handles one spelling of a
// stream message's content, {"name":"stdout","text":"…"}, eight bytes at a time.

const textClosing = `"}`

var (
	escapeLetters = [256]byte{'"': '"', '\\': '\\', '\b': 'b', '\f': 'f', '\n': 'n', '\r': 'r', '\t': 't'}
	escapedBytes  = [256]byte{'"': '"', '\\': '\\', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}
)

func textOpening(name string) string { return `{"name":"` + name + `","text":"` }

// StreamContent is the content of a message on stdout or stderr. Invalid UTF-8
// stays as it is, for FromParts to repair.
func StreamContent(name string, text []byte) []byte {
	const hex = "0123456789abcdef"
	out := slices.Grow([]byte(textOpening(name)), len(text)+len(text)/16+8)
	for {
		plain := plainLength(text)
		if out = append(out, text[:plain]...); plain == len(text) {
			return append(out, textClosing...)
		}
		if c := text[plain]; escapeLetters[c] != 0 {
			out = append(out, '\\', escapeLetters[c])
		} else {
			out = append(out, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		}
		text = text[plain+1:]
	}
}

// StreamText reads a stream message's content quickly. If ok is false, the content
// has another spelling or a \u escape, and needs a JSON parser.
func StreamText(content []byte) (name, text string, ok bool) {
	name, escaped, ok := cutStream(content)
	if !ok || !utf8.Valid(escaped) {
		return "", "", false
	}
	var out strings.Builder
	out.Grow(len(escaped))
	for {
		at := bytes.IndexByte(escaped, '\\')
		if at < 0 {
			out.Write(escaped)
			return name, out.String(), true
		}
		out.Write(escaped[:at])
		out.WriteByte(escapedBytes[escaped[at+1]])
		escaped = escaped[at+2:]
	}
}

// cutStream returns the inside of the text's string. ok implies valid JSON.
func cutStream(content []byte) (name string, escaped []byte, ok bool) {
	for _, name = range [...]string{"stdout", "stderr"} {
		if escaped, ok = bytes.CutPrefix(content, []byte(textOpening(name))); ok {
			escaped, ok = bytes.CutSuffix(escaped, []byte(textClosing))
			break
		}
	}
	for rest := escaped; ok; rest = rest[2:] {
		if rest = rest[plainLength(rest):]; len(rest) == 0 {
			return name, escaped, true
		}
		if len(rest) < 2 || rest[0] != '\\' || escapedBytes[rest[1]] == 0 {
			break
		}
	}
	return "", nil, false
}

// plainLength counts the bytes before the first that JSON must escape.
func plainLength(text []byte) int {
	const each = 0x0101010101010101
	rest := text
	for ; len(rest) >= 8; rest = rest[8:] {
		// A subtraction sets the top bit of a byte that is below what is subtracted.
		// Its borrow can spoil only later bytes, so the first mark is exact.
		word := binary.LittleEndian.Uint64(rest)
		below := (word - ' '*each) | ((word ^ '"'*each) - each) | ((word ^ '\\'*each) - each)
		if marks := below &^ word & (0x80 * each); marks != 0 {
			return len(text) - len(rest) + bits.TrailingZeros64(marks)/8
		}
	}
	for len(rest) > 0 && rest[0] >= ' ' && rest[0] != '"' && rest[0] != '\\' {
		rest = rest[1:]
	}
	return len(text) - len(rest)
}
