package notebooks

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxCells bounds the cells of a notebook that is read.
const MaxCells = 10_000

// A savedCell is a cell of format 3 or 4.
type savedCell struct {
	ID          any    `json:"id"`
	Type        string `json:"cell_type"`
	Source      any    `json:"source"`
	Metadata    any    `json:"metadata"`
	Attachments any    `json:"attachments"`
	Input       any    `json:"input"`
	Level       int    `json:"level"`
}

type savedNotebook struct {
	Format     json.Number  `json:"nbformat"`
	Metadata   any          `json:"metadata"`
	Cells      *[]savedCell `json:"cells"`
	Worksheets *[]struct {
		Cells []savedCell `json:"cells"`
	} `json:"worksheets"`
}

// Read takes a notebook of format 3 or 4, in UTF-8 or, after a byte order mark,
// UTF-16. It is for running, so saved outputs and counts are dropped.
func Read(data []byte) (*Notebook, error) {
	saved, err := decode(data)
	if err != nil {
		return nil, err
	}
	var cells []savedCell
	format, _ := saved.Format.Float64() // 0 if it is absent
	switch {
	case saved.Format == "":
		return nil, errors.New("this JSON is no notebook: it has no nbformat")
	case format != 3 && format != 4:
		return nil, fmt.Errorf("the notebook has format %.20s, and only formats 3 and 4 can be read", saved.Format)
	case format == 4 && saved.Cells != nil:
		cells = *saved.Cells
	case format == 3 && saved.Worksheets != nil:
		for _, sheet := range *saved.Worksheets {
			cells = append(cells, sheet.Cells...)
		}
	default:
		return nil, fmt.Errorf("the notebook has no list of cells where format %v has it", format)
	}
	if len(cells) > MaxCells {
		return nil, fmt.Errorf("the notebook has %d cells; the limit is %d", len(cells), MaxCells)
	}
	n := &Notebook{Metadata: object(saved.Metadata)}
	if format == 3 {
		delete(n.Metadata, "name")
		delete(n.Metadata, "signature")
	}
	for i, saved := range cells {
		cell, err := saved.convert(int(format))
		if err != nil {
			return nil, fmt.Errorf("cell %d of the notebook %w", i+1, err)
		}
		n.Cells = append(n.Cells, cell)
	}
	return n, nil
}

func decode(data []byte) (saved savedNotebook, err error) {
	if bytes.HasPrefix(data, []byte{0xFF, 0xFE}) || bytes.HasPrefix(data, []byte{0xFE, 0xFF}) {
		if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
			return saved, fmt.Errorf("the notebook's UTF-16 is damaged: %w", err)
		}
	}
	data = bytes.TrimRight(bytes.TrimLeft(data, "\uFEFF"), "\x1a") // Ctrl-Z ends some files from DOS tools
	lineAt := func(offset int) int { return 1 + bytes.Count(data[:min(offset, len(data))], []byte("\n")) }
	switch start := bytes.TrimSpace(data); {
	case len(start) == 0:
		return saved, errors.New("the notebook is empty")
	case bytes.HasPrefix(start, []byte("version https://git-lfs")):
		return saved, errors.New("this is a Git LFS pointer, not the notebook itself")
	case bytes.Contains(data, []byte("\n<<<<<<< ")):
		return saved, fmt.Errorf("the notebook has an unresolved merge conflict at line %d", lineAt(bytes.Index(data, []byte("\n<<<<<<< "))+1))
	case bytes.IndexByte(start[:min(len(start), 2)], 0) >= 0:
		return saved, errors.New("the notebook seems to be UTF-16 without a byte order mark; save it as UTF-8")
	case start[0] != '{':
		return saved, fmt.Errorf("a notebook is a JSON object, and this begins with %.30q", start[:min(len(start), 120)])
	case !utf8.Valid(data):
		return saved, fmt.Errorf("the notebook is not UTF-8 at line %d; save it as UTF-8", lineAt(firstInvalid(data)))
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var syntax *json.SyntaxError
	var wrongType *json.UnmarshalTypeError
	switch err = decoder.Decode(&saved); {
	case errors.As(err, &syntax):
		return saved, fmt.Errorf("the notebook is not valid JSON at line %d: %w", lineAt(int(syntax.Offset)), err)
	case errors.As(err, &wrongType):
		return saved, fmt.Errorf("the notebook's field %.80q can't be this %.40s", cmp.Or(wrongType.Field, "nbformat"), wrongType.Value) // a json.Number's error names no field
	case errors.Is(err, io.ErrUnexpectedEOF):
		return saved, errors.New("the notebook is cut short: its JSON doesn't end")
	case err != nil:
		return saved, fmt.Errorf("the notebook can't be read: %.200s", err.Error())
	case len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0:
		return saved, fmt.Errorf("the notebook has more after its JSON ends, at line %d", lineAt(int(decoder.InputOffset())))
	}
	return saved, nil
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

func (s savedCell) convert(format int) (Cell, error) {
	cell := Cell{Type: strings.ToLower(strings.TrimSpace(s.Type)), Metadata: object(s.Metadata), Attachments: object(s.Attachments)}
	cell.ID, _ = s.ID.(string)
	if s.Source == nil {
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
	if tags, found := cell.Metadata["tags"]; found {
		cell.Metadata["tags"] = cleanTags(tags)
	}
	return cell, nil
}

// cleanTags gives tags as the format demands them: distinct strings without commas.
func cleanTags(saved any) []any {
	list, isList := saved.([]any)
	if !isList {
		list = []any{saved}
	}
	tags, seen := []any{}, map[string]bool{"": true}
	for _, item := range list {
		text, _ := item.(string)
		for tag := range strings.SplitSeq(text, ",") {
			if tag = strings.TrimSpace(tag); !seen[tag] {
				tags, seen[tag] = append(tags, tag), true
			}
		}
	}
	return tags
}

// joinLines reads text that is saved as a string or as a list of lines.
func joinLines(value any, format int) (text string, isText bool) {
	switch value := value.(type) {
	case nil:
		return "", true
	case string:
		return value, true
	case []any:
		parts := make([]string, len(value))
		for i, item := range value {
			if parts[i], isText = item.(string); !isText {
				return "", false
			}
		}
		// Early files of format 3 have lines without their ends.
		if format == 3 && !slices.ContainsFunc(parts, func(line string) bool { return strings.ContainsAny(line, "\r\n") }) {
			return strings.Join(parts, "\n"), true
		}
		return strings.Join(parts, ""), true
	}
	return "", false
}

func object(value any) map[string]any {
	members, _ := value.(map[string]any)
	return orEmpty(members)
}
