package e2b

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/gateway/agent"
	"github.com/cellblock/cellblock/internal/rawjson"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

// maxTableEntries bounds the rows and columns of a table that a kernel gives.
const maxTableEntries = 2 * agent.MaxPageRows

var fieldOfType = map[string]string{
	"text/plain": "text", "text/html": "html", "text/markdown": "markdown", "text/latex": "latex",
	"image/svg+xml": "svg", "image/png": "png", "image/jpeg": "jpeg", "application/pdf": "pdf",
	"application/json": "json", "application/javascript": "javascript",
}

// line is one message of /execute. It is all ASCII, since the JavaScript SDK
// decodes each chunk alone, and would break a character that spans two.
func line(message object) []byte {
	data, err := json.Marshal(message)
	if err != nil {
		return textLine("stderr", "[an output was left out, as it is not valid JSON]\n")
	}
	escaped := make([]byte, 0, len(data)+1)
	for _, r := range string(data) {
		if r < utf8.RuneSelf {
			escaped = append(escaped, byte(r))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return append(escaped, '\n')
}

func textLine(name, text string) []byte {
	return line(object{"type": name, "text": text, "timestamp": time.Now().UnixNano()})
}

func errorLine(name, value string, traceback []string) []byte {
	return line(object{"type": "error", "name": name, "value": value, "traceback": strings.Join(traceback, "\n")})
}

func resultLine(ctx context.Context, k asker, output client.Output) []byte {
	result, extra := object{"type": "result", "is_main_result": output.Type == "execute_result"}, object{}
	for mimeType, value := range output.Data {
		if field, isKnown := fieldOfType[mimeType]; isKnown {
			result[field] = value
		} else if !strings.HasPrefix(mimeType, session.OwnTypes) {
			extra[mimeType] = value
		}
	}
	if len(extra) > 0 {
		result["extra"] = extra
	}
	var text string
	if json.Unmarshal(output.Data["text/plain"], &text) == nil {
		result["text"] = withoutQuotes(text)
	}
	if value := output.JSON(); value != nil {
		result["json"] = value
	}
	if chart := chartOf(output); chart != nil {
		result["chart"] = chart
	}
	if columns := wholeFrame(ctx, k, output); columns != nil {
		result["data"] = columns
	}
	return line(result)
}

// withoutQuotes gives a string's repr as E2B does.
func withoutQuotes(text string) string {
	if last := len(text) - 1; last > 0 && text[0] == text[last] && (text[0] == '\'' || text[0] == '"') {
		return text[1:last]
	}
	return text
}

type table struct {
	Kind      string                  `json:"kind"`
	Shape     []int64                 `json:"shape"`
	Columns   []struct{ Name string } `json:"columns"`
	Rows      json.RawMessage         `json:"rows"`
	Truncated struct{ Rows, Columns, Cells bool }
}

func (t *table) read(data []byte) bool {
	return !rawjson.IsWide(data, maxTableEntries) && json.Unmarshal(data, t) == nil
}

func (t *table) isWhole() bool {
	return !t.Truncated.Rows && !t.Truncated.Columns && !t.Truncated.Cells
}

// wholeFrame gives a dataframe by columns, or nil if not all of it can be had:
// a caller would take a part for the whole.
func wholeFrame(ctx context.Context, k asker, output client.Output) map[string]json.RawMessage {
	var shown table
	if !shown.read(output.Data[kernels.TableType]) || shown.Kind != "dataframe" || len(shown.Shape) == 0 {
		return nil
	}
	if shown.isWhole() {
		return shown.byColumns()
	}
	if output.ExecutionCount == nil || shown.Shape[0] > agent.MaxPageRows {
		return nil
	}
	// An output has only the first rows, but IPython keeps the value of cell N as _N.
	var kept table
	reply, err := k.Ask(ctx, "table", agent.PageQuery{Name: fmt.Sprintf("_%d", *output.ExecutionCount), Limit: agent.MaxPageRows, Format: "json"})
	if err != nil || !kept.read(wire.Field(reply.Content, "table")) || !kept.isWhole() || !slices.Equal(kept.Shape, shown.Shape) {
		return nil
	}
	return kept.byColumns()
}

// byColumns builds each list as text, since a slice of cells can take twenty times as much.
func (t *table) byColumns() map[string]json.RawMessage {
	lists := make([][]byte, len(t.Columns))
	for row := range rawjson.Items(t.Rows) {
		width := 0
		for cell := range rawjson.Items(row) {
			if width < len(lists) {
				lists[width] = append(append(lists[width], ','), cell...)
			}
			width++
		}
		if width != len(lists) {
			return nil
		}
	}
	columns := map[string]json.RawMessage{}
	for i, column := range t.Columns {
		columns[column.Name] = slices.Concat([]byte("["), lists[i][min(1, len(lists[i])):], []byte("]"))
	}
	if len(columns) < len(t.Columns) { // two have one name
		return nil
	}
	return columns
}
