package session

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"slices"
)

// bareTextBytes is the length from which a stream's text follows the JSON.
const bareTextBytes = 4 << 10

// A payload is an entry in the journal: one line of JSON, then the long texts that
// were taken out of it. Those would be escaped only to be unescaped a moment later.
type payload struct {
	entry
	Texts []bareText `json:"texts,omitempty"`
}

type bareText struct {
	// Change is an index of Executions.
	Change int `json:"change"`
	Slot   int `json:"slot"`
	Bytes  int `json:"bytes"`
}

// encodeEntry leaves e as it is, since a failed write is tried again.
func encodeEntry(e entry) ([]byte, error) {
	p, size := payload{entry: e}, 0
	p.Executions = slices.Clone(e.Executions)
	for i, change := range e.Executions {
		p.Executions[i].Slots = maps.Clone(change.Slots)
		for slot, output := range change.Slots {
			if len(output.Text) >= bareTextBytes {
				p.Texts, size = append(p.Texts, bareText{i, slot, len(output.Text)}), size+len(output.Text)
				output.Text = ""
				p.Executions[i].Slots[slot] = output
			}
		}
	}
	out, err := encode(&p)
	if err != nil || size == 0 {
		return out, err
	}
	out = append(slices.Grow(out, 1+size), '\n')
	for _, text := range p.Texts {
		out = append(out, e.Executions[text.Change].Slots[text.Slot].Text...)
	}
	return out, nil
}

func decodeEntry(raw []byte) (entry, error) {
	line, texts, _ := bytes.Cut(raw, []byte("\n"))
	var p payload
	if err := json.Unmarshal(line, &p); err != nil {
		return entry{}, err
	}
	for _, text := range p.Texts {
		if uint(text.Change) >= uint(len(p.Executions)) || p.Executions[text.Change].Slots == nil || uint(text.Bytes) > uint(len(texts)) {
			return entry{}, errors.New("a text has no place in its entry")
		}
		slots := p.Executions[text.Change].Slots
		output := slots[text.Slot]
		output.Text, texts = string(texts[:text.Bytes]), texts[text.Bytes:]
		slots[text.Slot] = output
	}
	return p.entry, nil
}
