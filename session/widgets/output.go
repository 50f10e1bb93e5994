package widgets

import (
	"encoding/json"
	"hash/maphash"
	"maps"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/internal/rawjson"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/session"
)

// maxAreaBytes bounds what one Output widget holds.
const maxAreaBytes = 16 << 20

var seed = maphash.MakeSeed()

// An outputArea is the content of an Output widget. It has two writers: the
// messages that it captures, and the kernel's own list, as in append_stdout.
type outputArea struct {
	reducer *session.Reducer
	// The kernel's list has told items, whose sum is toldSum.
	told    int
	toldSum uint64
	// isAhead says that the kernel's list lacks what was captured.
	isAhead bool
}

func newOutputArea() *outputArea {
	return &outputArea{reducer: session.NewReducer(maxAreaBytes), toldSum: sumOf(nil, 0)}
}

func (a *outputArea) take(m *wire.Message) {
	a.reducer.Apply(m)
	a.isAhead = true
}

// set takes the kernel's list. One that has only grown adds to what was captured
// meanwhile. An echo has nothing that the area lacks, nor has a list that is only repeated.
func (a *outputArea) set(list json.RawMessage, isAfresh, isEcho bool) {
	count := 0
	for range rawjson.Items(list) {
		count++
	}
	skipped := a.told
	switch {
	case isEcho, isAfresh && a.isAhead && count == a.told && sumOf(list, count) == a.toldSum:
		skipped = count
	case isAfresh || count <= a.told || sumOf(list, a.told) != a.toldSum:
		a.reducer, a.isAhead, skipped = session.NewReducer(maxAreaBytes), false, 0
	}
	for item := range rawjson.Items(list) {
		if skipped--; skipped < 0 && !rawjson.IsWide(item, maxEntries) {
			a.reducer.Apply(&wire.Message{Channel: wire.IOPub, Type: rawjson.Text(rawjson.Field(item, "output_type")), Content: item})
		}
	}
	a.told, a.toldSum = count, sumOf(list, count)
}

// sumOf tells lists apart by the text of their first items, however the JSON is spelt.
func sumOf(list json.RawMessage, count int) uint64 {
	var hash maphash.Hash
	hash.SetSeed(seed)
	var text []byte
	for item := range rawjson.Items(list) {
		if count--; count < 0 {
			break
		}
		found := rawjson.Fields(item, "output_type", "name", "text", "evalue", "data")
		found[4], text = rawjson.Field(found[4], "text/plain"), text[:0]
		for _, value := range found {
			text = append(rawjson.AppendText(text, value), 0)
		}
		_, _ = hash.Write(text) // it never fails
	}
	return hash.Sum64()
}

// Unsynced gives the content of the comm messages with which a notebook tells the
// kernel what its Output widgets have captured, and counts them as sent.
func (b *Board) Unsynced() (contents []json.RawMessage) {
	for _, w := range b.writtenInOrder() {
		if a := w.outputs; a.isAhead && !w.isClosed {
			outputs := a.reducer.Outputs()
			for i := range outputs {
				outputs[i].DisplayID = ""
				outputs[i].Data = maps.Clone(outputs[i].Data)
				maps.DeleteFunc(outputs[i].Data, func(mimeType string, _ json.RawMessage) bool { return strings.HasPrefix(mimeType, session.OwnTypes) })
			}
			list := encode(outputs)
			if len(list) > wire.MaxMessageBytes/2 { // JSON may spell a byte in six, and the kernel echoes it
				continue
			}
			a.told, a.toldSum, a.isAhead = len(outputs), sumOf(list, len(outputs)), false
			contents = append(contents, encode(object{"comm_id": w.id, "data": object{"method": "update", "state": object{"outputs": list}, "buffer_paths": []string{}}}))
		}
	}
	return contents
}

func (b *Board) writtenInOrder() []*model {
	return slices.SortedFunc(maps.Keys(b.written), func(x, y *model) int { return strings.Compare(x.id, y.id) })
}

type object = map[string]any

func encode(value any) json.RawMessage {
	data, _ := json.Marshal(value) // all its JSON is from messages, which are valid
	return data
}
