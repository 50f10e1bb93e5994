// Package rawjson works on JSON as text. Decoded into maps and slices, a stranger's
// JSON can take fifty times its size, and indented, the square of it. It is the
// server's own package, with no promise of stability.
package rawjson

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"iter"
)

// MaxDepth is past what the history keeps of an output, so an exported notebook can be read.
const MaxDepth = 500

// ErrTooDeep is for nesting past MaxDepth.
var ErrTooDeep = fmt.Errorf("is nested more than %d deep", MaxDepth)

// ErrTooMany is for more values than the caller allows.
var ErrTooMany = errors.New("has too many values")

// newDecoder is as lenient as encoding/json. From a bytes.Buffer it reads in place.
func newDecoder(data []byte) *jsontext.Decoder {
	return jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
}

// Check reads the first value of data, and gives the offset of its end, or of its
// fault: ErrTooDeep, ErrTooMany or one of jsontext's. A member's name counts as a value.
func Check(data []byte, maxValues int) (offset int, err error) {
	decoder := newDecoder(data)
	for values := 0; ; {
		token, err := decoder.ReadToken()
		offset = int(decoder.InputOffset())
		if syntax, isSyntax := errors.AsType[*jsontext.SyntacticError](err); isSyntax {
			return int(syntax.ByteOffset), syntax.Err
		} else if err != nil {
			return offset, err
		}
		if !isCloser(token.Kind()) {
			values++
		}
		switch depth := decoder.StackDepth(); {
		case depth > MaxDepth:
			return offset, ErrTooDeep
		case values > maxValues:
			return offset, ErrTooMany
		case depth == 0:
			return offset, nil
		}
	}
}

func isCloser(kind jsontext.Kind) bool { return kind == '}' || kind == ']' }

// IsWide reports whether an object and the lists and objects directly in it have more
// than limit entries together. Those are the levels that callers take apart.
func IsWide(object []byte, limit int) bool {
	if len(object) <= 2*limit {
		return false
	}
	decoder := newDecoder(object)
	for entries := 0; entries <= limit; {
		var err error
		kind, depth := decoder.PeekKind(), decoder.StackDepth()
		if within, length := decoder.StackIndex(depth); depth > 0 && !isCloser(kind) && (within == '[' || length%2 == 0) {
			entries++
		}
		if depth < 2 || isCloser(kind) {
			_, err = decoder.ReadToken()
		} else {
			_, err = decoder.ReadValue()
		}
		if err != nil {
			return false
		}
	}
	return true
}

// Items gives the values of a list, and nothing of any other value. They are parts of list.
func Items(list jsontext.Value) iter.Seq[jsontext.Value] { return within(list, '[') }

func within(data jsontext.Value, opener jsontext.Kind) iter.Seq[jsontext.Value] {
	return func(yield func(jsontext.Value) bool) {
		if data.Kind() != opener {
			return
		}
		decoder := newDecoder(data)
		for _, err := decoder.ReadToken(); err == nil && !isCloser(decoder.PeekKind()); {
			var value jsontext.Value
			value, err = decoder.ReadValue()
			if end := int(decoder.InputOffset()); err == nil && !yield(data[end-len(value):end:end]) {
				return
			}
		}
	}
}

// Members gives each name, still in its quotes, with its value.
func Members(object jsontext.Value) iter.Seq2[jsontext.Value, jsontext.Value] {
	return func(yield func(name, value jsontext.Value) bool) {
		var name jsontext.Value
		for value := range within(object, '{') {
			if name == nil {
				name = value
			} else if !yield(name, value) {
				return
			} else {
				name = nil
			}
		}
	}
}

// Fields gives the values of an object's members by name, in one pass. The last of a
// name counts, and an absent one is nil. They are parts of object.
func Fields(object jsontext.Value, names ...string) []jsontext.Value {
	values := make([]jsontext.Value, len(names))
	var plain []byte
	for name, value := range Members(object) {
		plain = AppendText(plain[:0], name)
		for i := range names {
			if string(plain) == names[i] {
				values[i] = value
			}
		}
	}
	return values
}

// Field is Fields for one name.
func Field(object jsontext.Value, name string) jsontext.Value { return Fields(object, name)[0] }

// AppendText appends what a string says, and nothing for any other value.
func AppendText(out []byte, value jsontext.Value) []byte {
	if value.Kind() == '"' {
		out, _ = jsontext.AppendUnquote(out, value) // what is not Unicode becomes U+FFFD
	}
	return out
}

// Text is what a string says, or "".
func Text(value jsontext.Value) string { return string(AppendText(nil, value)) }

// Set copies an object with one member replaced, or removed if value is nil. Sorted
// names stay sorted. What is no object counts as an empty one.
func Set(object jsontext.Value, name string, value jsontext.Value) jsontext.Value {
	quoted, _ := jsontext.AppendQuote(nil, name) // names are the program's own
	out := append(make([]byte, 0, len(object)+len(quoted)+len(value)+4), '{')
	add := func(name, value []byte) {
		if len(out) > 1 {
			out = append(out, ',')
		}
		out = append(append(append(out, name...), ':'), value...)
	}
	var plain []byte
	for other, kept := range Members(object) {
		if plain = AppendText(plain[:0], other); value != nil && string(plain) >= name {
			add(quoted, value)
			value = nil
		}
		if string(plain) != name {
			add(other, kept)
		}
	}
	if value != nil {
		add(quoted, value)
	}
	return append(out, '}')
}
