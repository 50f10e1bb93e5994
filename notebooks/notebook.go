// Package notebooks reads and writes the .ipynb format. It is the server's own
// package, with no promise of stability.
package notebooks

import (
	"cmp"
	"encoding/json"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/internal/rawjson"
	"github.com/cellblock/cellblock/session"
)

// The types of cell.
const (
	Code     = "code"
	Markdown = "markdown"
	Raw      = "raw"
)

// SkipTag marks a cell that a run passes over.
const SkipTag = "skip-execution"

const cellOverhead = 128

var (
	// writing sorts names, as Jupyter does, and leaves HTML as it is.
	writing  = jsonv2.JoinOptions(json.DefaultOptionsV1(), jsontext.EscapeForHTML(false))
	validID  = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,64}$`)
	jsonType = regexp.MustCompile(`^application/(.*\+)?json$`)
)

// A Notebook encodes as JSON in format 4.5. Metadata and attachments, here and in its
// cells, are JSON objects or nil. They stay as text, which takes no more than its size.
type Notebook struct {
	Metadata json.RawMessage
	Cells    []Cell
}

// A Cell is one cell. An ID that is missing, invalid or taken is replaced on writing.
type Cell struct {
	ID, Type, Source string
	Metadata         json.RawMessage
	Attachments      json.RawMessage
	ExecutionCount   *int
	Outputs          []session.Output
	// savedOutputs are those that a skipped cell came with, and keeps.
	savedOutputs json.RawMessage
}

// Tagged is the metadata of a cell with one tag.
func Tagged(tag string) json.RawMessage { return encode(map[string][]string{"tags": {tag}}) }

// HasTag reports whether the cell has a tag, in any letter case.
func (c Cell) HasTag(tag string) bool {
	for other := range rawjson.Items(rawjson.Field(c.Metadata, "tags")) {
		if strings.EqualFold(rawjson.Text(other), tag) {
			return true
		}
	}
	return false
}

// Size is about the memory that the notebook takes, without its outputs.
func (n *Notebook) Size() int {
	size := len(n.Metadata)
	for _, cell := range n.Cells {
		size += cellOverhead + len(cell.ID) + len(cell.Source) + len(cell.Metadata) + len(cell.Attachments) + len(cell.savedOutputs)
	}
	return size
}

// Kernel is the name and language of the kernel that the notebook asks for. Either may be empty.
func (n *Notebook) Kernel() (name, language string) {
	text := func(object json.RawMessage, name string) string {
		return strings.TrimSpace(rawjson.Text(rawjson.Field(object, name)))
	}
	found := rawjson.Fields(n.Metadata, "kernelspec", "language_info")
	return text(found[0], "name"), cmp.Or(text(found[0], "language"), text(found[1], "name"))
}

// SetKernel records the kernel that ran the notebook.
func (n *Notebook) SetKernel(name, displayName, language string) {
	n.Metadata = rawjson.Set(n.Metadata, "kernelspec", encode(map[string]string{"name": name, "display_name": displayName, "language": language}))
	n.Metadata = rawjson.Set(n.Metadata, "language_info", encode(map[string]string{"name": language}))
}

// File gives the content of an .ipynb file, laid out as Jupyter does it.
func (n *Notebook) File() (rawjson.Indented, error) {
	data, err := jsonv2.Marshal(n, writing)
	if err != nil {
		return rawjson.Indented{}, err
	}
	return rawjson.Indent(data, " ")
}

// MarshalJSONTo writes a notebook that nbformat validates, whatever a kernel put in its outputs.
func (n *Notebook) MarshalJSONTo(encoder *jsontext.Encoder) error {
	cells := make([]map[string]any, len(n.Cells))
	for i, id := range n.cellIDs() {
		cell := n.Cells[i]
		cells[i] = map[string]any{"id": id, "cell_type": cell.Type, "metadata": orEmpty(cell.Metadata), "source": lines(cell.Source)}
		if cell.Type == Code {
			cells[i]["execution_count"], cells[i]["outputs"] = count(cell.ExecutionCount), outputs(cell.Outputs)
			if cell.savedOutputs != nil {
				cells[i]["outputs"] = cell.savedOutputs
			}
		} else if len(cell.Attachments) > len("{}") {
			cells[i]["attachments"] = cell.Attachments
		}
	}
	whole := map[string]any{"nbformat": 4, "nbformat_minor": 5, "metadata": orEmpty(n.Metadata), "cells": cells}
	return jsonv2.MarshalEncode(encoder, whole, jsontext.PreserveRawStrings(false)) // Jupyter writes no needless escapes
}

// lines and outputs encode as lists, an item at a time.
type (
	lines   string
	outputs []session.Output
)

func (text lines) MarshalJSONTo(encoder *jsontext.Encoder) error {
	return writeList(encoder, strings.Lines(string(text)), func(line string) error { return encoder.WriteToken(jsontext.String(line)) })
}

func (all outputs) MarshalJSONTo(encoder *jsontext.Encoder) error {
	return writeList(encoder, slices.Values(all), func(o session.Output) error { return jsonv2.MarshalEncode(encoder, formatOutput(o)) })
}

func writeList[T any](encoder *jsontext.Encoder, items iter.Seq[T], write func(T) error) error {
	if err := encoder.WriteToken(jsontext.BeginArray); err != nil {
		return err
	}
	for item := range items {
		if err := write(item); err != nil {
			return err
		}
	}
	return encoder.WriteToken(jsontext.EndArray)
}

func (n *Notebook) cellIDs() []string {
	ids, taken := make([]string, len(n.Cells)), map[string]bool{}
	for i, cell := range n.Cells {
		if validID.MatchString(cell.ID) && !taken[cell.ID] {
			ids[i], taken[cell.ID] = cell.ID, true
		}
	}
	next := 0
	for i := range ids {
		for ids[i] == "" {
			if next++; !taken[fmt.Sprint("cell-", next)] {
				ids[i] = fmt.Sprint("cell-", next)
			}
		}
	}
	return ids
}

func formatOutput(o session.Output) map[string]any {
	switch o.Type {
	case "stream":
		return map[string]any{"output_type": o.Type, "name": o.Name, "text": o.Text}
	case "error":
		return map[string]any{"output_type": o.Type, "ename": o.ErrorName, "evalue": o.ErrorValue, "traceback": append([]string{}, o.Traceback...)}
	}
	data := map[string]any{}
	for mimeType, value := range o.Data {
		switch {
		case strings.HasPrefix(mimeType, session.OwnTypes):
		case jsonType.MatchString(mimeType) || isText(value):
			data[mimeType] = value
		default:
			data[mimeType] = string(value)
		}
	}
	output := map[string]any{"output_type": o.Type, "data": data, "metadata": struct{}{}}
	if len(o.Metadata) > 0 {
		output["metadata"] = o.Metadata
	}
	if o.Type == "execute_result" {
		output["execution_count"] = count(o.ExecutionCount)
	}
	return output
}

// isText reports whether a value is a string or a list of them.
func isText(value json.RawMessage) bool {
	for item := range rawjson.Items(value) {
		if item.Kind() != '"' {
			return false
		}
	}
	return value.Kind() == '"' || value.Kind() == '['
}

func count(n *int) *int {
	if n == nil || *n < 0 {
		return nil
	}
	return n
}

func orEmpty(object json.RawMessage) json.RawMessage {
	if object == nil {
		return json.RawMessage("{}")
	}
	return object
}

func encode(value any) json.RawMessage {
	data, _ := jsonv2.Marshal(value, writing) // its callers give only strings and valid JSON
	return data
}
