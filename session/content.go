package session

import (
	"bytes"
	"encoding/json"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"errors"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/cellblock/cellblock/internal/rawjson"
	"github.com/cellblock/cellblock/internal/wire"
)

const (
	maxDisplayIDBytes = 256
	// maxDepth keeps a kernel's JSON readable by parsers that recurse.
	maxDepth = 200
	// maxPartEntries bounds the MIME types and traceback lines in an output's parts, which
	// take many times their text in memory, and lie too deep for a message's own limit.
	maxPartEntries = 32 * MaxParts
)

// An event is an output message, read and cleaned. A member of the wrong type
// counts as absent.
type event struct {
	// Output.Type is the message's type.
	Output
	wait bool
}

func readEvent(m *wire.Message, secrets *masker) event {
	if m.Type == "stream" {
		if name, text, ok := wire.StreamText(m.Content); ok {
			return event{Output: Output{Type: m.Type, Name: name, Text: text}}
		}
	}
	fields := members(m.Content)
	e := readFields(m.Type, fields, secrets)
	if e.Data == nil {
		return e
	}
	e.Widget, e.Aside = clip(rawjson.Text(fields["widget"]), maxDisplayIDBytes), string(fields["aside"]) == "true"
	entries := 0
	for item := range rawjson.Items(fields["parts"]) {
		if len(e.Parts) == MaxParts || entries > maxPartEntries {
			break
		}
		if part, isOutput := readOutput(item, secrets); isOutput {
			e.Parts, entries = append(e.Parts, part), entries+len(part.Data)+len(part.Traceback)
		}
	}
	return e
}

// readOutput reads an output that is whole, and in nbformat's form.
func readOutput(raw json.RawMessage, secrets *masker) (_ Output, isOutput bool) {
	if rawjson.IsWide(raw, MaxParts) {
		return Output{}, false
	}
	fields := members(raw)
	kind := rawjson.Text(fields["output_type"])
	if kind != "stream" && kind != "display_data" && kind != "execute_result" && kind != "error" {
		return Output{}, false
	}
	return readOutputAs(kind, fields, secrets), true
}

func readOutputAs(kind string, fields map[string]json.RawMessage, secrets *masker) Output {
	output := readFields(kind, fields, secrets).Output
	output.Text, output.DisplayID = secrets.text(output.Text), ""
	return output
}

func readFields(msgType string, fields map[string]json.RawMessage, secrets *masker) event {
	e := event{Output: Output{Type: msgType}}
	switch msgType {
	case "stream": // masked on writing, where the text before it is known
		e.Name, e.Text = "stdout", rawjson.Text(fields["text"])
		if rawjson.Text(fields["name"]) == "stderr" {
			e.Name = "stderr"
		}
	case "clear_output":
		e.wait = string(fields["wait"]) == "true"
	case "error":
		failure := Failure{Name: rawjson.Text(fields["ename"]), Value: rawjson.Text(fields["evalue"])}
		_ = json.Unmarshal(fields["traceback"], &failure.Traceback)
		e.setFailure(secrets.failure(failure))
	default:
		e.Data, e.Metadata = readBundle(fields["data"], secrets), json.RawMessage("{}")
		if metadata := fields["metadata"]; bytes.HasPrefix(metadata, []byte("{")) {
			if metadata = cleanJSON(metadata, secrets, secrets.text); metadata[0] == '{' {
				e.Metadata = metadata
			}
		}
		if count, err := strconv.Atoi(string(fields["execution_count"])); err == nil && msgType == "execute_result" {
			e.ExecutionCount = &count
		}
		if id := rawjson.Text(members(fields["transient"])["display_id"]); len(id) <= maxDisplayIDBytes {
			e.DisplayID = secrets.structural(id)
		}
	}
	return e
}

func (o *Output) setFailure(f Failure) {
	o.ErrorName, o.ErrorValue, o.Traceback = f.Name, f.Value, f.Traceback
}

func readBundle(raw json.RawMessage, secrets *masker) map[string]json.RawMessage {
	bundle := map[string]json.RawMessage{}
	for mimeType, value := range members(raw) {
		hide := secrets.text
		if !strings.HasPrefix(mimeType, "text/") {
			hide = func(text string) string {
				if !strings.HasSuffix(mimeType, "json") && base64Prefix(text) == len(text) {
					return secrets.structural(text)
				}
				return secrets.text(text)
			}
		}
		bundle[secrets.structural(mimeType)] = cleanJSON(value, secrets, hide)
	}
	return bundle
}

// A Cleaner treats as the history does what a kernel has said elsewhere. Its zero value
// knows no secrets. It is for any goroutine.
type Cleaner struct{ secrets masker }

// JSON cleans a valid value. One that isStructure keeps the secrets that could be in it by chance.
func (c Cleaner) JSON(raw json.RawMessage, isStructure bool) json.RawMessage {
	if isStructure {
		return cleanJSON(raw, &c.secrets, c.secrets.structural)
	}
	return cleanJSON(raw, &c.secrets, c.secrets.text)
}

// Output hides the secrets in one of a Reducer's outputs.
func (c Cleaner) Output(o Output) Output {
	if !c.secrets.active() {
		return o
	}
	raw, _ := encode(&o) // it was read from JSON
	return readOutputAs(o.Type, members(raw), &c.secrets)
}

// cleanJSON compacts valid JSON, repairs lone surrogates and hides secrets in
// its strings. Numbers and the order of members stay as they are.
func cleanJSON(raw []byte, secrets *masker, hide func(string) string) json.RawMessage {
	out, err := rawjson.MapStrings(raw, maxDepth, func(text jsontext.Value, isName bool) jsontext.Value {
		switch {
		case secrets.active() && isName:
			return quote(secrets.structural(rawjson.Text(text)))
		case secrets.active():
			return quote(hide(rawjson.Text(text)))
		case bytes.Contains(text, []byte(`\ud`)), bytes.Contains(text, []byte(`\uD`)), !utf8.Valid(text):
			return quote(rawjson.Text(text))
		}
		return text
	})
	if errors.Is(err, rawjson.ErrTooDeep) {
		return quote("[This value is nested too deeply for the history.]")
	}
	return out
}

// members reads in one pass, where json.Unmarshal takes two, and as leniently.
func members(raw json.RawMessage) (fields map[string]json.RawMessage) {
	if len(raw) == 0 || jsonv2.Unmarshal(raw, &fields, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)) != nil {
		return nil
	}
	return fields
}

func quote(text string) []byte {
	quoted, _ := encode(text) // a string always encodes
	return quoted
}

// clip returns at most limit bytes of text, ending between characters.
func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	for limit > 0 && !utf8.RuneStart(text[limit]) {
		limit--
	}
	return strings.Clone(text[:max(limit, 0)]) // let go of the rest
}

// clipped bounds the value and the traceback to about limit bytes each. A
// traceback keeps its end, which says what went wrong.
func (f Failure) clipped(limit int) Failure {
	first, room := len(f.Traceback), limit
	for first > 0 && room > 0 {
		first--
		room -= linesSize(f.Traceback[first : first+1])
	}
	shorten := func(text string, limit int) string {
		if len(text) > limit {
			return clip(text, limit) + "…"
		}
		return text
	}
	lines := []string{}
	if first > 0 {
		lines = append(lines, "…")
	}
	for _, line := range f.Traceback[first:] {
		lines = append(lines, shorten(line, limit))
	}
	return Failure{shorten(f.Name, 256), shorten(f.Value, limit), lines}
}
