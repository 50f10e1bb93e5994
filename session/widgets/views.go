package widgets

import (
	"bytes"
	"encoding/json"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/internal/rawjson"
	"github.com/cellblock/cellblock/internal/wire"
)

// ViewType is the MIME type of a displayed widget.
const ViewType = "application/vnd.jupyter.widget-view+json"

const (
	// The views that changed last are kept up to date, as long as they show no more than maxUses models.
	maxViews = 1024
	maxUses  = 32 << 10
	// firstBytes bounds the text of a widget as it is displayed, since a kernel can ask for that at any rate.
	firstBytes = 4 << 10
	// maxViewBytes bounds the value of a ViewType, which is an id and a version.
	maxViewBytes = 4 << 10
)

// A view is a widget in a cell's output.
type view struct {
	displayID, root string
	// shownBy and changedBy are requests.
	shownBy, changedBy string
	uses               []string // the ids of the models that it shows
	sum                uint64   // of what was last shown
	isStale            bool
}

// show gives a message that displays a standard widget the widget's text, and an id for updates.
// The message of any other widget may have a picture or a page, and stays as it is.
func (b *Board) show(m *wire.Message, cause string) *wire.Message {
	if len(b.views) == 0 && !bytes.Contains(m.Content, []byte(ViewType)) {
		return m
	}
	content := rawjson.Fields(m.Content, "data", "transient")
	v := &view{displayID: rawjson.Text(rawjson.Field(content[1], "display_id")), shownBy: cause}
	w := b.standardIn(content[0])
	if w != nil && v.displayID == "" {
		v.displayID = "widget-" + w.id
	}
	b.views = slices.DeleteFunc(b.views, func(other *view) bool { return other.displayID == v.displayID })
	if w == nil || len(v.displayID) > 4*maxIDBytes {
		return m
	}
	v.root, b.views = w.id, append(b.views, v)
	p := b.paint(v, firstBytes, true)
	painted := p.content(v)
	v.sum, v.isStale = maphash.Bytes(seed, painted), p.isPartial
	b.owesOutput = b.owesOutput || v.isStale
	b.trimViews()
	shown := *m
	for quoted, value := range rawjson.Members(painted) {
		shown.Content = rawjson.Set(shown.Content, rawjson.Text(quoted), value)
	}
	return &shown
}

// standardIn is the standard widget that a bundle displays, if it has nothing else but text.
func (b *Board) standardIn(bundle json.RawMessage) *model {
	var w *model
	for quoted, value := range rawjson.Members(bundle) {
		switch mimeType := rawjson.Text(quoted); {
		case mimeType == ViewType && len(value) <= maxViewBytes:
			w = b.models[rawjson.Text(rawjson.Field(value, "model_id"))]
		case mimeType != "text/plain":
			return nil
		}
	}
	if w == nil || w.kind() == "" {
		return nil
	}
	return w
}

// Adopt takes over a view that an earlier board made. It is painted once its widget is known again.
func (b *Board) Adopt(displayID, widget string) {
	b.views = append(b.views, &view{displayID: displayID, root: widget, uses: []string{widget}})
	b.trimViews()
}

func (b *Board) trimViews() {
	uses := 0
	for i, v := range slices.Backward(b.views) {
		if uses += len(v.uses); uses > maxUses || len(b.views)-i > maxViews {
			b.views = slices.Delete(b.views, 0, i+1)
			return
		}
	}
}

// HasChanges reports whether Updates may have any.
func (b *Board) HasChanges() bool {
	return len(b.changed) > 0 || b.owesOutput
}

// OwesOutput reports whether Updates may have output that nothing else has recorded.
func (b *Board) OwesOutput() bool { return b.owesOutput }

// Effort is about how many bytes the latest Updates read.
func (b *Board) Effort() int { return b.effort }

// Updates gives an update_display_data for each view that has changed. Together
// they hold about room bytes; past that, each has only a little text.
func (b *Board) Updates(room int) (updates []*wire.Message) {
	var still, moved []*view
	b.effort, b.owesOutput = 0, false
	for _, v := range b.views {
		request, isChanged := b.changeTo(v)
		root := b.models[v.root]
		if root == nil || root.kind() == "" || (!isChanged && !v.isStale) {
			still = append(still, v)
			continue
		}
		content := b.paint(v, max(room, firstBytes), false).content(v)
		room -= len(content)
		if sum := maphash.Bytes(seed, content); sum != v.sum {
			v.sum, v.changedBy = sum, request
			updates = append(updates, &wire.Message{Channel: wire.IOPub, Type: "update_display_data", Content: content})
		}
		if v.isStale = false; !root.isClosed {
			moved = append(moved, v)
			continue
		}
		for _, id := range v.uses { // a closed progress bar's labels stay open, and must not crowd out others
			if w := b.models[id]; w != nil {
				b.byUse.MoveToFront(w.place)
			}
		}
	}
	clear(b.changed)
	b.views = append(still, moved...)
	b.trimViews()
	return updates
}

func (b *Board) changeTo(v *view) (request string, isChanged bool) {
	for _, id := range v.uses {
		if request, isChanged = b.changed[b.models[id]]; isChanged {
			break
		}
	}
	return request, isChanged
}

// Asides follows the last Updates of a request. It gives a display_data for each
// widget that the request changed and an earlier one displayed, which whoever
// reads only this cell's outputs would miss.
func (b *Board) Asides(request string, room int) (asides []*wire.Message) {
	seen := map[string]bool{}
	b.effort = 0
	add := func(v *view) {
		if p := b.paint(v, max(room, firstBytes), false); len(p.parts) > 0 {
			content := rawjson.Set(rawjson.Set(p.content(v), "transient", nil), "aside", []byte("true"))
			asides, room = append(asides, &wire.Message{Channel: wire.IOPub, Type: "display_data", Content: content}), room-len(content)
		}
	}
	for _, isOwn := range []bool{true, false} {
		for _, v := range b.views {
			if isOwn != (v.shownBy == request) || (!isOwn && (v.changedBy != request || seen[v.root])) {
				continue
			}
			if !isOwn {
				add(v)
			}
			for _, id := range v.uses {
				seen[id] = true
			}
		}
	}
	// The board doesn't know the views from before a fork or the gateway's restart.
	for _, w := range b.writtenInOrder() {
		if b.written[w] == request && w.mayBeShown && !seen[w.id] && len(asides) < maxViews {
			add(&view{root: w.id})
		}
	}
	return asides
}

// EndCell follows Asides and Unsynced.
func (b *Board) EndCell() { clear(b.written) }

// content is that of the message which shows what was painted.
func (p *painter) content(v *view) json.RawMessage {
	var text strings.Builder
	for _, part := range p.parts {
		if said := text.String(); said != "" && !strings.HasSuffix(said, "\n") {
			text.WriteByte('\n')
		}
		text.WriteString(textOf(part))
	}
	content := object{
		"widget": v.root, "metadata": object{}, "transient": object{"display_id": v.displayID},
		"data": object{"text/plain": text.String(), ViewType: object{"model_id": v.root, "version_major": 2, "version_minor": 0}},
	}
	if p.hasOutputs {
		content["parts"] = p.parts
	}
	return encode(content)
}
