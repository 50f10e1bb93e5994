// Package notebooks reads and writes the .ipynb format. It is the server's own
// package, with no promise of stability.
package notebooks

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/cellblock/cellblock/session"
)

// The types of cell.
const (
	Code     = "code"
	Markdown = "markdown"
	Raw      = "raw"
)

// ownTypes starts the MIME types that Cellblock adds for agents, which no notebook holds.
const ownTypes = "application/vnd.cellblock."

var (
	validID  = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,64}$`)
	jsonType = regexp.MustCompile(`^application/(.*\+)?json$`)
)

// A Notebook encodes as JSON in format 4.5.
type Notebook struct {
	Metadata map[string]any
	Cells    []Cell
}

// A Cell is one cell. An ID that is missing, invalid or taken is replaced on writing.
type Cell struct {
	ID, Type, Source string
	Metadata         map[string]any
	Attachments      map[string]any
	ExecutionCount   *int
	Outputs          []session.Output
}

// HasTag reports whether the cell has a tag, in any letter case.
func (c Cell) HasTag(tag string) bool {
	tags, _ := c.Metadata["tags"].([]any)
	for _, other := range tags {
		if text, _ := other.(string); strings.EqualFold(strings.TrimSpace(text), tag) {
			return true
		}
	}
	return false
}

// Kernel is the name and language of the kernel that the notebook asks for. Either may be empty.
func (n *Notebook) Kernel() (name, language string) {
	spec, _ := n.Metadata["kernelspec"].(map[string]any)
	name, _ = spec["name"].(string)
	if language, _ = spec["language"].(string); language == "" {
		info, _ := n.Metadata["language_info"].(map[string]any)
		language, _ = info["name"].(string)
	}
	return strings.TrimSpace(name), strings.TrimSpace(language)
}

// SetKernel records the kernel that ran the notebook.
func (n *Notebook) SetKernel(name, displayName, language string) {
	n.Metadata = orEmpty(n.Metadata)
	n.Metadata["kernelspec"] = map[string]any{"name": name, "display_name": displayName, "language": language}
	n.Metadata["language_info"] = map[string]any{"name": language}
}

// MarshalJSON gives a notebook that nbformat validates, whatever a kernel put in its outputs.
func (n *Notebook) MarshalJSON() ([]byte, error) {
	cells := make([]map[string]any, len(n.Cells))
	for i, id := range n.cellIDs() {
		cell := n.Cells[i]
		cells[i] = map[string]any{"id": id, "cell_type": cell.Type, "metadata": orEmpty(cell.Metadata), "source": lines(cell.Source)}
		if cell.Type == Code {
			outputs := make([]map[string]any, len(cell.Outputs))
			for j, output := range cell.Outputs {
				outputs[j] = formatOutput(output)
			}
			cells[i]["execution_count"], cells[i]["outputs"] = count(cell.ExecutionCount), outputs
		} else if len(cell.Attachments) > 0 {
			cells[i]["attachments"] = cell.Attachments
		}
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", " ")
	err := encoder.Encode(map[string]any{"nbformat": 4, "nbformat_minor": 5, "metadata": orEmpty(n.Metadata), "cells": cells})
	return out.Bytes(), err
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
		case strings.HasPrefix(mimeType, ownTypes):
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

func isText(raw json.RawMessage) bool {
	if bytes.HasPrefix(raw, []byte(`"`)) {
		return true
	}
	var value any
	_ = json.Unmarshal(raw, &value) // else it stays nil
	_, isText := joinLines(value, 4)
	return isText && value != nil
}

func count(n *int) *int {
	if n == nil || *n < 0 {
		return nil
	}
	return n
}

func lines(text string) []string {
	all := []string{}
	for line := range strings.Lines(text) {
		all = append(all, line)
	}
	return all
}

func orEmpty(object map[string]any) map[string]any {
	if object == nil {
		return map[string]any{}
	}
	return object
}
