package widgets

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/cellblock/cellblock/internal/rawjson"
	"github.com/cellblock/cellblock/session"
)

const (
	// One view shows maxVisits models, maxNesting deep.
	maxVisits  = 2048
	maxNesting = 32
	leftOut    = "[… the rest of this widget is left out …]"
	// Once maxEffort bytes have been read, each further view has only a little text.
	// Many views can share a large widget, and show little of it.
	maxEffort = 2 * MaxBytes
)

// A painter turns a widget, and those in it, into outputs.
type painter struct {
	board *Board
	room  int
	// isHasty leaves out what can be large.
	isHasty bool
	path    []*model
	visits  int

	parts []session.Output
	text  strings.Builder // of controls, and not yet a part
	gap   string          // goes before the next text
	uses  []string
	// hasOutputs says that there is more to the parts than the text of controls.
	hasOutputs, isPartial, isFull bool
}

func (b *Board) paint(v *view, room int, isHasty bool) *painter {
	if b.effort > maxEffort {
		room = min(room, firstBytes)
	}
	p := &painter{board: b, room: room, isHasty: isHasty}
	p.widget(v.root)
	p.endText()
	v.uses = p.uses
	return p
}

// use finds a model that the view rests on.
func (p *painter) use(id string) *model {
	w := p.board.models[id]
	if id != "" { // it may yet come
		p.uses = append(p.uses, id)
	}
	if w != nil {
		w.mayBeShown = true
		p.board.effort += min(w.bytes, maxPathBytes)
		p.board.byUse.MoveToBack(w.place)
	}
	return w
}

func (p *painter) widget(id string) {
	if p.visits++; p.visits > maxVisits || len(p.path) == maxNesting {
		p.fill()
	}
	if p.isFull {
		return
	}
	w := p.use(id)
	if w == nil {
		p.write("[a widget]")
		return
	}
	if w.isClosed || slices.Contains(p.path, w) || p.isHidden(w) {
		return
	}
	p.path = append(p.path, w)
	defer func() { p.path = p.path[:len(p.path)-1] }()
	switch kind := w.kind(); {
	case w.outputs != nil:
		p.outputs(w)
	case kind == "":
		p.write("[" + cmp.Or(strings.TrimSuffix(w.text("_model_name"), "Model"), "a widget") + "]")
	case w.state["children"] != nil:
		p.box(w, kind)
	case kind == "Image" && len(w.buffers["value"]) == 1 && slices.Contains([]string{"png", "jpeg", "jpg", "gif", "webp"}, w.text("format")):
		p.image(w.buffers["value"][0].Data, strings.Replace(w.text("format"), "jpg", "jpeg", 1))
	case p.fits(w.bytes):
		p.write(describe(w, kind))
	}
}

func (p *painter) isHidden(w *model) bool {
	p.use(referent(w.state["style"]))
	layout := p.use(referent(w.state["layout"]))
	return layout != nil && (layout.text("display") == "none" || layout.text("visibility") == "hidden")
}

// first gives the first items of a list.
func first(list json.RawMessage, most int) (items []json.RawMessage) {
	for item := range rawjson.Items(list) {
		if items = append(items, item); len(items) == most {
			break
		}
	}
	return items
}

func (p *painter) box(w *model, kind string) {
	if !p.spend(len(w.state["children"]) + len(w.state["titles"])) {
		return
	}
	var ids []string
	isRow := kind == "HBox" || kind == "Box"
	for _, child := range first(w.state["children"], maxVisits) {
		ids = append(ids, referent(child))
		if inner := p.board.models[referent(child)]; inner != nil && inner.state["children"] != nil {
			isRow = false
		}
	}
	if isRow && p.progressRow(ids) {
		return
	}
	titles := first(w.state["titles"], len(ids))
	for i, id := range ids {
		if kind == "Stack" && string(w.state["selected_index"]) != strconv.Itoa(i) {
			continue
		}
		if i > 0 && isRow {
			p.gap = cmp.Or(p.gap, " ")
		} else if i > 0 {
			p.gap = "\n"
		}
		if i < len(titles) && rawjson.Text(titles[i]) != "" {
			p.write("[" + rawjson.Text(titles[i]) + "]")
			p.gap = "\n"
		}
		p.widget(id)
	}
}

// progressRow draws tqdm's widget, a bar between two labels, as tqdm does in a terminal.
func (p *painter) progressRow(ids []string) bool {
	kinds, size := []string{"HTML", "FloatProgress", "HTML"}, 0
	if len(ids) != len(kinds) {
		return false
	}
	for i, id := range ids {
		w := p.board.models[id]
		if w == nil || w.kind() != kinds[i] || w.isClosed || w.text("description") != "" {
			return false
		}
		size += w.bytes
	}
	var row []*model
	for _, id := range ids {
		w := p.use(id)
		p.isHidden(w) // for its layout and style to be kept
		row = append(row, w)
	}
	if p.fits(size) {
		p.write(strings.TrimSpace(plain(row[0].state["value"]) + bar(row[1]) + plain(row[2].state["value"])))
	}
	return true
}

func (p *painter) outputs(w *model) {
	if p.isHasty {
		p.isPartial = true
		return
	}
	size := w.outputs.reducer.Size()
	if p.board.effort > maxEffort && size > firstBytes {
		p.fill()
		return
	}
	p.board.effort += size
	for _, output := range w.outputs.reducer.Outputs() {
		if p.isFull {
			return
		}
		if inner := p.board.standardIn(bundleOf(output)); inner != nil {
			p.gap = "\n"
			p.widget(inner.id)
			p.gap = "\n"
			continue
		}
		if output.Type == "execute_result" { // it is not the cell's
			output.Type, output.ExecutionCount = "display_data", nil
		}
		output.DisplayID, output.Parts, output.Widget, output.Aside = "", nil, "", false
		if output.Type == "stream" && output.Size() > p.room {
			head := output
			head.Text = strings.ToValidUTF8(output.Text[:min(len(output.Text), p.room/2)], "")
			p.add(head)
			p.fill()
		}
		p.add(output)
	}
}

// bundleOf is as much of an output's data as standardIn looks at.
func bundleOf(o session.Output) json.RawMessage {
	view := o.Data[ViewType]
	if _, hasText := o.Data["text/plain"]; view == nil || len(view) > maxViewBytes || len(o.Data) > 2 || (len(o.Data) == 2 && !hasText) {
		return nil
	}
	return rawjson.Set(nil, ViewType, view)
}

func (p *painter) image(data []byte, format string) {
	if p.isHasty {
		p.isPartial = true
	} else if p.fits(len(data)) {
		p.add(session.Output{Type: "display_data", Data: map[string]json.RawMessage{
			"image/" + format: encode(base64.StdEncoding.EncodeToString(data)), "text/plain": encode("Image(format='" + format + "')"),
		}})
	}
}

// fits spends room on reading a control, whose text may be much shorter.
func (p *painter) fits(bytes int) bool { return p.spend(bytes / 2) }

func (p *painter) spend(bytes int) bool {
	if p.room -= bytes; p.room < 0 {
		p.fill()
	} else {
		p.board.effort += bytes
	}
	return !p.isFull
}

// fill ends the painting with a word on it.
func (p *painter) fill() {
	if !p.isFull {
		p.gap = "\n"
		p.write(leftOut)
	}
	p.isFull, p.isPartial = true, true
}

func (p *painter) add(output session.Output) {
	if len(p.parts) >= session.MaxParts-3 { // text before and after it
		p.fill()
	}
	if p.spend(output.Size()) {
		p.endText()
		p.parts, p.hasOutputs = append(p.parts, output), true
	}
}

func (p *painter) write(text string) {
	if text == "" || p.isFull {
		return
	}
	if p.text.Len() > 0 {
		p.text.WriteString(p.gap)
	}
	p.text.WriteString(text)
	p.gap = ""
}

func (p *painter) endText() {
	if p.text.Len() > 0 {
		p.parts = append(p.parts, session.Output{Type: "display_data", Data: map[string]json.RawMessage{"text/plain": encode(p.text.String())}})
		p.text.Reset()
	}
}

func textOf(o session.Output) string {
	if o.Type == "error" {
		return o.ErrorName + ": " + o.ErrorValue
	}
	return o.Text + rawjson.Text(o.Data["text/plain"])
}
