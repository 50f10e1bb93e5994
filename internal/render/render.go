// Package render turns what a session reports into short, inert text, for people
// and models. It is the server's own package, with no promise of stability.
package render

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/cellblock/cellblock/client"
)

var colours = regexp.MustCompile(`\x1b\[[0-9;:]*m`)

// WithoutColours removes a terminal's colour codes.
func WithoutColours(text string) string { return colours.ReplaceAllString(text, "") }

// Inert spells out each character that could drive a terminal or reorder a line,
// other than those in kept.
func Inert(text, kept string) string {
	var inert strings.Builder
	for _, r := range text { // invalid bytes come as U+FFFD
		if unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) && !strings.ContainsRune(kept, r) {
			inert.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			inert.WriteRune(r)
		}
	}
	return inert.String()
}

// Line makes text one inert line, cut after width of its characters.
func Line(text string, width int) string {
	for at := range text {
		if width--; width < 0 {
			return Inert(text[:at], "") + "…"
		}
	}
	return Inert(text, "")
}

// HeadAndTail cuts the middle out of text that is over size bytes, and says so.
// size is at least 100.
func HeadAndTail(text string, size int) string {
	if len(text) <= size {
		return text
	}
	const noticeBytes = 50
	head := (size - noticeBytes) / 2
	tail := len(text) - head
	for head > 0 && !utf8.RuneStart(text[head]) {
		head--
	}
	for tail < len(text) && !utf8.RuneStart(text[tail]) {
		tail++
	}
	return fmt.Sprintf("%s\n[… %d bytes left out …]\n%s", text[:head], tail-head, text[tail:])
}

// Bytes gives a size such as "1.5 MiB".
func Bytes(size int64) string {
	value, units := float64(size), []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for ; value >= 1024 && len(units) > 1; units = units[1:] {
		value /= 1024
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0") + " " + units[0]
}

// Shape gives dimensions such as "3×2".
func Shape(shape []int64) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(shape), "[]"), " ", "×")
}

// Type gives a variable's type, with its shape if it has one.
func Type(v client.Variable) string {
	if len(v.Shape) == 0 {
		return v.Type
	}
	return v.Type + "[" + Shape(v.Shape) + "]"
}

// Labels gives "a=1,b=2".
func Labels(labels map[string]string) string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, name+"="+labels[name])
	}
	return strings.Join(pairs, ",")
}

// Table gives a table's headings and cells, those of the index first. They are not yet inert.
func Table(table *client.Table) (columns []client.Column, rows [][]string) {
	columns = slices.Concat(table.IndexColumns, table.Columns)
	for i := range table.IndexColumns {
		if columns[i].Name == "" {
			columns[i].Name = "index"
		}
	}
	for i, row := range table.Rows {
		if i < len(table.Index) {
			row = slices.Concat(table.Index[i], row)
		}
		cells := make([]string, len(row))
		for j, cell := range row {
			cells[j] = string(cell)
			_ = json.Unmarshal(cell, &cells[j]) // what is not a string stays as JSON
		}
		rows = append(rows, cells)
	}
	return columns, rows
}
