package wire

import (
	"bytes"
	"encoding/json"
	"fmt"
	"unicode/utf8"

	"github.com/cellblock/cellblock/internal/rawjson"
)

// maxEntries bounds the two outer levels of a part, which become maps and slices.
const maxEntries = 250_000

// cleanObject returns raw as a JSON object in valid UTF-8. An absent or null
// value becomes {}, as does a faulty one, which also gives an error.
func cleanObject(name string, raw []byte) (json.RawMessage, error) {
	raw = bytes.TrimSpace(raw)
	if len(raw) == 0 || string(raw) == "null" {
		return emptyObject, nil
	}
	if !utf8.Valid(raw) {
		raw = bytes.ToValidUTF8(raw, []byte(string(utf8.RuneError)))
	}
	switch _, _, isStream := cutStream(raw); {
	case isStream:
	case raw[0] != '{' || !json.Valid(raw):
		return emptyObject, fmt.Errorf("the %s is not a JSON object, or is nested over 10,000 deep", name)
	case rawjson.IsWide(raw, maxEntries):
		return emptyObject, fmt.Errorf("the %s has over %d entries in its two outer levels", name, maxEntries)
	}
	return raw, nil
}

// Field returns one member of a JSON object, or nil.
func Field(object json.RawMessage, key string) json.RawMessage {
	var fields map[string]json.RawMessage
	if json.Unmarshal(object, &fields) != nil {
		return nil
	}
	return fields[key]
}

// Text returns a string member of a JSON object, or "".
func Text(object json.RawMessage, key string) string {
	var text string
	_ = json.Unmarshal(Field(object, key), &text) // any other type reads as absent
	return text
}

// Edit returns a copy of a JSON object with the given members set. A nil value
// removes its member. The values of other members keep their meaning exactly.
func Edit(object json.RawMessage, members map[string]any) json.RawMessage {
	var fields map[string]json.RawMessage
	if json.Unmarshal(object, &fields) != nil || fields == nil {
		fields = map[string]json.RawMessage{}
	}
	for key, value := range members {
		if value == nil {
			delete(fields, key)
		} else {
			fields[key] = mustMarshal(value)
		}
	}
	return mustMarshal(fields)
}
