package agent

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/session"
	"github.com/cellblock/cellblock/session/widgets"
)

// outputOverhead is what an output counts for beside its content.
const outputOverhead = 48

// gapID is the display id of the output that stands for what was cut. No kernel knows it.
var gapID = uuid.NewString()

// A gap counts the bytes that were cut out.
type gap struct {
	Total  int64 `json:"omitted_bytes"`
	Stdout int64 `json:"stdout_bytes"`
	Stderr int64 `json:"stderr_bytes"`
}

// A collector is a session.Reducer in bounded memory. Whenever it has grown
// well past its limit, it starts again from its head, a gap and its tail.
type collector struct {
	limit       int
	reducer     session.Reducer
	unmeasured  int
	awaitsClear bool
}

func (c *collector) apply(m *wire.Message) {
	c.reducer.Apply(m)
	if m.Type != "update_display_data" {
		c.awaitsClear = m.Type == "clear_output" && string(wire.Field(m.Content, "wait")) == "true"
	}
	if c.unmeasured += len(m.Content) + outputOverhead; c.unmeasured < max(4*c.limit, DefaultOutputBytes) {
		return
	}
	c.unmeasured = 0
	if outputs := c.reducer.Outputs(); sizeOf(outputs) > c.limit {
		c.refill(cut(cutParts(outputs, c.limit), c.limit))
		if c.awaitsClear {
			c.feed("clear_output", map[string]bool{"wait": true})
		} else if m.Type == "stream" && strings.HasSuffix(wire.Text(m.Content, "text"), "\r") {
			c.feed("stream", map[string]string{"name": wire.Text(m.Content, "name"), "text": "\r"})
		}
	}
}

func (c *collector) refill(outputs []session.Output) {
	c.reducer = session.Reducer{}
	for _, output := range outputs {
		c.feed(output.Type, struct {
			session.Output
			Transient map[string]string `json:"transient"`
		}{output, map[string]string{"display_id": output.DisplayID}})
	}
}

func (c *collector) feed(msgType string, content any) {
	c.reducer.Apply(wire.New(wire.IOPub, msgType, "", nil, content))
}

func (c *collector) outputs() []session.Output {
	outputs := widgets.Unfold(c.reducer.Outputs())
	for i, output := range outputs {
		if output.Widget == "" {
			continue
		}
		if lost := gapOf(output); lost.Total > 0 { // a part keeps no id
			outputs[i] = lost.output()
		}
	}
	return cut(outputs, c.limit)
}

// cutParts gives each large widget a head, a gap and a tail of its own, which its next update replaces.
func cutParts(outputs []session.Output, limit int) []session.Output {
	for i, output := range outputs {
		if output.Parts != nil && size(output) > limit/2 {
			outputs[i].Parts, outputs[i].Data = cut(output.Parts, limit*3/8), map[string]json.RawMessage{"text/plain": quote("")}
		}
	}
	return outputs
}

func size(o session.Output) int {
	if o.DisplayID == gapID {
		return 0
	}
	total := outputOverhead + len(o.Text) + len(o.Metadata) + len(o.ErrorName) + len(o.ErrorValue) + len(o.DisplayID)
	for mimeType, value := range o.Data {
		total += len(mimeType) + len(value)
	}
	for _, line := range o.Traceback {
		total += len(line) + 3
	}
	return total + sizeOf(o.Parts)
}

func sizeOf(outputs []session.Output) (total int) {
	for _, output := range outputs {
		total += size(output)
	}
	return total
}

// shed drops charts' and values' data, the largest first, until outputs are within limit. So
// these never cost a caller anything that the cell showed.
func shed(outputs []session.Output, limit int) []session.Output {
	excess := sizeOf(outputs) - limit
	if excess <= 0 {
		return outputs
	}
	spare := func(at int) int {
		return len(outputs[at].Data[client.ChartType]) + len(outputs[at].Data[client.ValueType])
	}
	var order []int
	for at := range outputs {
		if spare(at) > 0 {
			order = append(order, at)
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return spare(b) - spare(a) })
	kept := slices.Clone(outputs)
	for _, at := range order {
		if excess > 0 {
			kept[at].Data = maps.Clone(kept[at].Data)
			delete(kept[at].Data, client.ChartType)
			delete(kept[at].Data, client.ValueType)
			excess -= size(outputs[at]) - size(kept[at])
		}
	}
	return kept
}

// cut brings outputs within limit, by keeping their head and tail around one gap.
func cut(outputs []session.Output, limit int) []session.Output {
	if outputs = shed(outputs, limit); sizeOf(outputs) <= limit {
		return outputs
	}
	var lost gap
	rest, headEnd := slices.Clone(outputs), len(outputs)
	for i, output := range rest {
		if output.DisplayID == gapID {
			headEnd = min(headEnd, i)
		} else if output.Type != "stream" && size(output) > limit/2 {
			rest[i] = shrink(output, limit/4)
		}
	}
	for i := range rest {
		lost.Total += int64(size(outputs[i]) - size(rest[i]))
	}
	var head, tail []session.Output
	room, first, last := limit/2, 0, len(rest)-1
	for ; first < headEnd && size(rest[first]) <= room; first++ {
		head, room = append(head, rest[first]), room-size(rest[first])
	}
	if first < headEnd && rest[first].Type == "stream" && room > outputOverhead {
		part := rest[first]
		part.Text = prefix(part.Text, room-outputOverhead)
		head, rest[first].Text = append(head, part), rest[first].Text[len(part.Text):]
	}
	room = limit - sizeOf(head)
	for ; last >= first && rest[last].DisplayID != gapID && size(rest[last]) <= room; last-- {
		tail, room = append(tail, rest[last]), room-size(rest[last])
	}
	if last >= first && rest[last].Type == "stream" && room > outputOverhead {
		part := rest[last]
		part.Text = suffix(part.Text, room-outputOverhead)
		tail, rest[last].Text = append(tail, part), strings.TrimSuffix(rest[last].Text, part.Text)
	}
	for _, output := range rest[first : last+1] {
		lost.add(output)
	}
	slices.Reverse(tail)
	kept := slices.Concat(head, []session.Output{lost.output()}, tail)
	for i := range kept {
		kept[i].Text = strings.Clone(kept[i].Text) // let go of the text that it was part of
	}
	return kept
}

// shrink keeps of a large output only the two ends of its plain text.
func shrink(o session.Output, limit int) session.Output {
	if o.Type == "error" {
		o.ErrorName, o.ErrorValue = prefix(o.ErrorName, 64), Shorten(o.ErrorValue, limit/4)
		o.Traceback = []string{Shorten(strings.Join(o.Traceback, "\n"), limit/2)}
		return o
	}
	// JSON may spell a byte in six.
	text := Shorten(plainText(o), limit)
	if len(quote(text)) > limit*3/2 {
		text = Shorten(text, limit/6)
	}
	o.Parts = nil
	o.Data, o.Metadata = map[string]json.RawMessage{"text/plain": quote(text)}, json.RawMessage(`{"cellblock":{"shortened":true}}`)
	return o
}

func (g *gap) add(o session.Output) {
	switch {
	case o.DisplayID == gapID:
		earlier := gapOf(o)
		g.Total, g.Stdout, g.Stderr = g.Total+earlier.Total, g.Stdout+earlier.Stdout, g.Stderr+earlier.Stderr
		return
	case o.Type != "stream":
		g.Total += int64(size(o))
		return
	case o.Name == "stderr":
		g.Stderr += int64(len(o.Text))
	default:
		g.Stdout += int64(len(o.Text))
	}
	g.Total += int64(len(o.Text))
}

func (g gap) output() session.Output {
	metadata, _ := json.Marshal(map[string]gap{"cellblock": g}) // numbers always encode
	return session.Output{
		Type: "display_data", DisplayID: gapID, Metadata: metadata,
		Data: map[string]json.RawMessage{"text/plain": quote(omission(g.Total))},
	}
}

func gapOf(o session.Output) (g gap) {
	_ = json.Unmarshal(wire.Field(o.Metadata, "cellblock"), &g) // written by output
	return g
}

func omission(bytes int64) string { return fmt.Sprintf("[… %d bytes omitted …]", bytes) }

func plainText(o session.Output) (text string) {
	_ = json.Unmarshal(o.Data["text/plain"], &text) // it may have none
	return text
}

func quote(text string) json.RawMessage {
	quoted, _ := json.Marshal(text) // a string always encodes
	return quoted
}

func prefix(text string, limit int) string {
	for limit = max(0, min(limit, len(text))); limit > 0 && limit < len(text) && !utf8.RuneStart(text[limit]); {
		limit--
	}
	return text[:limit]
}

func suffix(text string, limit int) string {
	start := len(text) - max(0, min(limit, len(text)))
	for start < len(text) && !utf8.RuneStart(text[start]) {
		start++
	}
	return text[start:]
}

// Shorten fits text into limit bytes by putting an ellipsis for its middle.
func Shorten(text string, limit int) string {
	const ellipsis = " … "
	switch {
	case len(text) <= limit:
		return text
	case limit < len(ellipsis):
		return prefix(text, limit)
	}
	half := (limit - len(ellipsis)) / 2
	return prefix(text, half) + ellipsis + suffix(text, half)
}
