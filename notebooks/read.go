package notebooks

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/cellblock/cellblock/internal/rawjson"
	"github.com/cellblock/cellblock/internal/textfile"
)

const (
	// MaxCells bounds the cells of a notebook that is read.
	MaxCells = 10_000
	maxTags  = 1000 // of one cell
)

// A savedCell is a cell of format 2, 3 or 4.
type savedCell struct {
	ID          json.RawMessage `json:"id"`
	Type        string          `json:"cell_type"`
	Source      json.RawMessage `json:"source"`
	Metadata    json.RawMessage `json:"metadata"`
	Attachments json.RawMessage `json:"attachments"`
	Input       json.RawMessage `json:"input"`
	Level       int             `json:"level"`
}

// Read takes a notebook of format 2, 3 or 4, in UTF-8 or, after a byte order mark,
// UTF-16. It is for running, so only skipped cells keep their outputs and counts. NaN
// and the infinities become null. The notebook keeps no part of data alive.
func Read(data []byte) (*Notebook, error) {
	data, err := validJSON(data)
	if err != nil {
		return nil, err
	}
	found := rawjson.Fields(data, "nbformat", "metadata", "cells", "worksheets")
	format, err := formatOf(found[0])
	if err != nil {
		return nil, err
	}
	n, list := &Notebook{Metadata: object(found[1]).Clone()}, found[2]
	if format < 4 {
		n.Metadata, list = rawjson.Set(rawjson.Set(n.Metadata, "name", nil), "signature", nil), found[3]
	}
	cells, err := cellsOf(list, format)
	if err != nil {
		return nil, err
	}
	n.Cells = make([]Cell, len(cells))
	for i, saved := range cells {
		if n.Cells[i], err = readCell(saved, format); err != nil {
			return nil, fmt.Errorf("cell %d of the notebook %w", i+1, err)
		}
	}
	return n, nil
}

func formatOf(saved json.RawMessage) (int, error) {
	if saved == nil || saved.Kind() == 'n' {
		return 0, errors.New("this JSON is no notebook: it has no nbformat")
	}
	var number json.Number
	_ = json.Unmarshal(saved, &number) // it stays empty, which is no format
	if format, _ := number.Float64(); format == 2 || format == 3 || format == 4 {
		return int(format), nil
	}
	return 0, fmt.Errorf("the notebook has format %.20s, and only formats 2, 3 and 4 can be read", []byte(saved))
}

// cellsOf takes the list of cells, or before format 4 that of worksheets.
func cellsOf(list json.RawMessage, format int) (cells []json.RawMessage, err error) {
	if list.Kind() != '[' {
		return nil, fmt.Errorf("the notebook has no list of cells where format %d has it", format)
	}
	count := 0
	add := func(cell json.RawMessage) {
		if count++; count <= MaxCells {
			cells = append(cells, cell)
		}
	}
	for item := range rawjson.Items(list) {
		if format == 4 {
			add(item)
			continue
		}
		inSheet := rawjson.Field(item, "cells")
		if item.Kind() != '{' || (inSheet != nil && inSheet.Kind() != '[' && inSheet.Kind() != 'n') {
			return nil, errors.New("a worksheet of the notebook has no list of cells")
		}
		for cell := range rawjson.Items(inSheet) {
			add(cell)
		}
	}
	if count > MaxCells {
		return nil, fmt.Errorf("the notebook has %d cells; the limit is %d", count, MaxCells)
	}
	return cells, nil
}

// validJSON gives a file's JSON object in UTF-8, or says what the file is instead.
func validJSON(data []byte) (_ []byte, err error) {
	data = bytes.TrimRight(bytes.TrimLeft(textfile.Decode(data), "\uFEFF"), "\x1a") // Ctrl-Z ends some files from DOS tools
	lineAt := func(offset int) int { return 1 + bytes.Count(data[:min(offset, len(data))], []byte("\n")) }
	switch start := bytes.TrimSpace(data); {
	case len(start) == 0:
		return nil, errors.New("the notebook is empty")
	case bytes.HasPrefix(start, []byte("version https://git-lfs")):
		return nil, errors.New("this is a Git LFS pointer, not the notebook itself")
	case bytes.Contains(data, []byte("\n<<<<<<< ")):
		return nil, fmt.Errorf("the notebook has an unresolved merge conflict at line %d", lineAt(bytes.Index(data, []byte("\n<<<<<<< "))+1))
	case bytes.IndexByte(start[:min(len(start), 2)], 0) >= 0:
		return nil, errors.New("the notebook seems to be UTF-16 without a byte order mark; save it as UTF-8")
	case start[0] != '{':
		return nil, fmt.Errorf("a notebook is a JSON object, and this begins with %.30q", start[:min(len(start), 120)])
	case !utf8.Valid(data):
		return nil, fmt.Errorf("the notebook is not UTF-8 at line %d; save it as UTF-8", lineAt(firstInvalid(data)))
	}
	data = rawjson.Finite(data)
	switch offset, err := rawjson.Check(data, math.MaxInt); {
	case errors.Is(err, rawjson.ErrTooDeep):
		return nil, fmt.Errorf("the notebook %w at line %d", err, lineAt(offset))
	case errors.Is(err, io.ErrUnexpectedEOF):
		return nil, errors.New("the notebook is cut short: its JSON doesn't end")
	case err != nil:
		return nil, fmt.Errorf("the notebook is not valid JSON at line %d: %.200s", lineAt(offset), err.Error())
	case len(bytes.TrimSpace(data[offset:])) > 0:
		return nil, fmt.Errorf("the notebook has more after its JSON ends, at line %d", lineAt(offset))
	}
	return data, nil
}

func firstInvalid(data []byte) (at int) {
	for at < len(data) {
		r, size := utf8.DecodeRune(data[at:])
		if r == utf8.RuneError && size == 1 {
			break
		}
		at += size
	}
	return at
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func readCell(saved json.RawMessage, format int) (Cell, error) {
	if saved.Kind() != '{' {
		return Cell{}, errors.New("is not a JSON object")
	}
	var s savedCell
	if wrongType, isWrong := errors.AsType[*json.UnmarshalTypeError](json.Unmarshal(saved, &s)); isWrong {
		return Cell{}, fmt.Errorf("can't have this %.40s as its %.80s", wrongType.Value, wrongType.Field)
	}
	cell := Cell{ID: rawjson.Text(s.ID), Type: strings.ToLower(strings.TrimSpace(s.Type)), Metadata: object(s.Metadata), Attachments: object(s.Attachments)}
	if s.Source == nil || s.Source.Kind() == 'n' {
		s.Source = s.Input
	}
	source, isText := joinLines(s.Source, format)
	if !isText {
		return cell, errors.New("has a source that is neither a string nor a list of strings")
	}
	cell.Source = lineEnds.Replace(strings.TrimPrefix(source, "\uFEFF"))
	switch cell.Type {
	case Code, Markdown, Raw:
	case "heading":
		cell.Type = Markdown
		cell.Source = strings.Repeat("#", max(1, min(s.Level, 6))) + " " + strings.ReplaceAll(cell.Source, "\n", " ")
	case "html":
		cell.Type = Markdown
	default:
		return cell, fmt.Errorf("has the cell_type %.40q, not code, markdown or raw", cmp.Or(s.Type, "(none)"))
	}
	if saved := rawjson.Field(cell.Metadata, "tags"); saved != nil {
		tags, err := cleanTags(saved)
		if err != nil {
			return cell, err
		}
		cell.Metadata = rawjson.Set(cell.Metadata, "tags", encode(tags))
	}
	if format == 4 && cell.HasTag(SkipTag) {
		if found := rawjson.Fields(saved, "outputs", "execution_count"); found[0].Kind() == '[' {
			cell.savedOutputs = found[0].Clone()
			if json.Unmarshal(found[1], &cell.ExecutionCount) != nil {
				cell.ExecutionCount = nil
			}
		}
	}
	return cell, nil
}

// cleanTags gives tags as the format demands them: distinct strings without commas.
func cleanTags(saved json.RawMessage) ([]string, error) {
	items := rawjson.Items(saved)
	if saved.Kind() != '[' {
		items = slices.Values([]json.RawMessage{saved})
	}
	tags, seen := []string{}, map[string]bool{"": true}
	for item := range items {
		for tag := range strings.SplitSeq(rawjson.Text(item), ",") {
			if tag = strings.TrimSpace(tag); !seen[tag] {
				tags, seen[tag] = append(tags, tag), true
			}
			if len(tags) > maxTags {
				return nil, fmt.Errorf("has over %d tags", maxTags)
			}
		}
	}
	return tags, nil
}

// joinLines reads text that is saved as a string or as a list of lines.
func joinLines(value json.RawMessage, format int) (text string, ok bool) {
	if value == nil || value.Kind() == 'n' {
		return "", true
	} else if !isText(value) {
		return "", false
	}
	joined := rawjson.AppendText(make([]byte, 0, len(value)), value)
	for line := range rawjson.Items(value) {
		joined = rawjson.AppendText(joined, line)
	}
	// Files of format 2, and early ones of 3, have lines without their ends.
	if format < 4 && value.Kind() == '[' && !bytes.ContainsAny(joined, "\r\n") {
		joined = joined[:0]
		for line := range rawjson.Items(value) {
			joined = append(rawjson.AppendText(joined, line), '\n')
		}
		joined = bytes.TrimSuffix(joined, []byte("\n"))
	}
	return string(joined), true
}

func object(value json.RawMessage) json.RawMessage {
	if value.Kind() != '{' {
		return nil
	}
	return value
}
