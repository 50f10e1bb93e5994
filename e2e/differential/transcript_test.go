package differential_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/cellblock/cellblock/e2e/harness"
)

// mustDiffer is all that is normalised in every program's text, ids aside.
var mustDiffer = []struct {
	pattern *regexp.Regexp
	with    string
}{
	{regexp.MustCompile(`\b0x[0-9a-f]{8,12}\b`), "<address>"},
	{regexp.MustCompile(`/ipykernel_\d+/`), "/ipykernel_<pid>/"},
}

// transcript has a line for each line of each field of each message, as in "2 stdout: hello".
// It begins with the number of the cell that the message belongs to, whenever it came.
func (r *run) transcript() (lines []string) {
	for i, t := range r.turns {
		lines = append(lines, r.linesOf(strconv.Itoa(i+1), t)...)
	}
	return append(lines, r.linesOf("stray", &r.strays)...)
}

func (r *run) linesOf(label string, t *turn) (lines []string) {
	add := func(path, text string) {
		for id, name := range r.names {
			path, text = strings.ReplaceAll(path, id, name), strings.ReplaceAll(text, id, name)
		}
		for _, rule := range mustDiffer {
			text = rule.pattern.ReplaceAllString(text, rule.with)
		}
		for _, pattern := range t.varies {
			text = pattern.ReplaceAllString(text, "<varies>")
		}
		for line := range strings.SplitSeq(text, "\n") {
			quoted := strconv.Quote(line)
			lines = append(lines, strings.TrimSuffix(fmt.Sprintf("%s %s: %s", label, path, quoted[1:len(quoted)-1]), " "))
		}
	}
	for _, m := range t.steady() {
		switch m.Type() {
		case "stream":
			add(textAt(m.Content, "name"), textAt(m.Content, "text"))
		default:
			flatten(m.Type(), m.Content, add)
		}
		metadata := maps.Clone(m.Metadata)
		if m.Type() == "execute_reply" {
			delete(metadata, "cellblock") // an addition, which clients pass over
			if metadata["started"] != nil {
				metadata["started"] = "<time>"
			}
		}
		if len(metadata) > 0 {
			flatten(m.Type()+"(metadata)", metadata, add)
		}
		for _, buffer := range m.Buffers {
			add(m.Type()+"(buffer)", string(buffer))
		}
	}
	return lines
}

// steady takes out what timing decides: the order between channels, whether late output
// comes before the idle status, and where a timer cuts the text of stdout and stderr.
func (t *turn) steady() []harness.Message {
	var outputs, statuses, prompts, replies []harness.Message
	for _, m := range t.messages {
		switch {
		case m.Type() == "status":
			statuses = append(statuses, m)
		case m.Type() == "stream":
			outputs = appendText(outputs, m, t.isOrdered)
		case m.Channel == "iopub":
			outputs = append(outputs, m)
		case m.Channel == "stdin":
			prompts = append(prompts, m)
		default:
			replies = append(replies, m)
		}
	}
	return slices.Concat(outputs, prompts, replies, statuses)
}

// appendText joins a stream's text with what came since the last output of another kind.
// Unless the cell flushes to fix their order, stdout goes before stderr.
func appendText(outputs []harness.Message, m harness.Message, isOrdered bool) []harness.Message {
	nameAt := func(at int) string {
		if at < 0 || outputs[at].Type() != "stream" {
			return ""
		}
		return textAt(outputs[at].Content, "name")
	}
	name, at := textAt(m.Content, "name"), len(outputs)
	if !isOrdered && name == "stdout" && nameAt(at-1) == "stderr" {
		at--
	}
	if nameAt(at-1) != name {
		return slices.Insert(outputs, at, m)
	}
	outputs[at-1].Content = harness.Object{"name": name, "text": textAt(outputs[at-1].Content, "text") + textAt(m.Content, "text")}
	return outputs
}

// flatten calls add for each leaf. Text is bare, so what else is there is marked as JSON.
func flatten(path string, value any, add func(path, text string)) {
	object, _ := value.(harness.Object)
	list, _ := value.([]any)
	text, isText := value.(string)
	switch {
	case isText:
		add(path, text)
	case len(object) > 0:
		for _, key := range slices.Sorted(maps.Keys(object)) {
			flatten(path+"."+key, object[key], add)
		}
	case len(list) > 0:
		for _, item := range list {
			flatten(path+"[]", item, add)
		}
	default:
		raw, _ := json.Marshal(value) // it was decoded from JSON
		add(path, "="+string(raw))
	}
}
