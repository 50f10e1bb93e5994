package agent

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

// The default and bounds of a context's size, in bytes.
const (
	DefaultContextBytes = 4000
	MinContextBytes     = 200
	MaxContextBytes     = 1 << 20
)

const (
	contextCells = 10
	// contextSearch is how far back cells and the last error are looked for.
	contextSearch  = 50
	contextColumns = 30
	// minItemBytes is the least that an item is worth cutting to.
	minItemBytes = 40
)

// A section is a part of a context. Its items are the most useful first.
type section struct {
	title      string
	items      []string
	isReversed bool // shown the other way round
}

// Context describes a session for a model's prompt, in at most limit bytes,
// without waking it.
func (s *Service) Context(ctx context.Context, k *kernels.Kernel, limit int) (string, error) {
	if limit = cmp.Or(limit, DefaultContextBytes); limit < MinContextBytes || limit > MaxContextBytes {
		return "", kernels.Refuse(kernels.ErrInvalid, "a context has from %d to %d bytes, not %d", MinContextBytes, MaxContextBytes, limit)
	}
	view := k.View()
	variables, unlisted, err := k.Variables(ctx)
	if err != nil {
		return "", err
	}
	var recent []session.Execution
	for query := (session.Query{Limit: contextSearch, Descending: true}); query.Limit > 0; {
		page, err := s.kernels.Book().History(ctx, view.Record, query)
		if err != nil {
			return "", err
		}
		for _, e := range page.Executions {
			query.Before, query.Limit, e.Outputs = e.Number, query.Limit-1, nil
			recent = append(recent, e)
		}
		if !page.More {
			break
		}
	}
	head := fmt.Sprintf("Session: %s, %s, %d executions.\n", prefix(view.Language, 40), view.State, view.Timeline.Last)
	if unlisted != "" {
		head += Shorten(unlisted, limit-len(head)-1) + "\n"
	}
	return head + layOut(append(variableSections(variables), cellSections(recent, view.Run)...), limit-len(head)), nil
}

func variableSections(variables []session.Variable) []section {
	slices.SortStableFunc(variables, func(a, b session.Variable) int { return cmp.Compare(b.Execution, a.Execution) })
	values, imports, functions := section{title: "Variables"}, section{title: "Imports"}, section{title: "Functions and classes"}
	for _, v := range variables {
		preview := strings.Join(strings.Fields(v.Preview), " ")
		switch v.Kind {
		case "module":
			imports.items = append(imports.items, v.Name+": "+preview)
		case "function", "class":
			functions.items = append(functions.items, v.Name+": "+preview)
		default:
			values.items = append(values.items, describeValue(v, preview))
		}
	}
	return []section{values, imports, functions}
}

func describeValue(v session.Variable, preview string) string {
	text := v.Name + ": " + v.Type
	if len(v.Shape) > 0 {
		text += " " + strings.ReplaceAll(fmt.Sprint(v.Shape), " ", "×")
	}
	if v.Dtype != "" {
		text += " " + v.Dtype
	}
	if len(v.Columns) == 0 {
		return text + " = " + preview
	}
	var columns []string
	for _, column := range v.Columns[:min(len(v.Columns), contextColumns)] {
		columns = append(columns, fmt.Sprintf("%q %s", column.Name, column.Dtype))
	}
	if len(v.Shape) == 2 && v.Shape[1] > int64(len(columns)) {
		columns = append(columns, "…")
	}
	return text + ", columns " + strings.Join(columns, ", ")
}

// cellSections takes executions newest first, and the kernel's present run.
func cellSections(recent []session.Execution, run int) []section {
	cells, failure := section{title: "Recent cells", isReversed: true}, section{title: "Last error"}
	for _, e := range recent {
		if e.Silent || e.Erased || !hasRun(e) {
			continue
		}
		label := fmt.Sprintf("[%d] %s", e.Number, e.Status)
		if e.Undone {
			label += ", rolled back"
		} else if e.Run != run {
			label += ", before a restart"
		}
		if len(cells.items) < contextCells {
			cells.items = append(cells.items, label+": "+indent(Shorten(e.Code, 600)))
		}
		if e.Error != nil && failure.items == nil {
			failure.items = []string{label + ": " + indent(Shorten(e.Error.Name+": "+withoutColours([]string{e.Error.Value})[0], 600))}
		}
	}
	return []section{cells, failure}
}

func indent(text string) string { return strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n    ") }

// layOut shares room among sections: each gets an equal part, and those that
// need less leave the rest to the others.
func layOut(sections []section, room int) string {
	texts, order := make([]string, len(sections)), []int{}
	for i, s := range sections {
		if texts[i] = s.render(room); len(s.items) > 0 {
			order = append(order, i)
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(len(texts[a]), len(texts[b])) })
	for done, i := range order {
		texts[i] = sections[i].render(room / (len(order) - done))
		room -= len(texts[i])
	}
	return strings.Join(texts, "")
}

func (s section) render(room int) string {
	title, more := "\n"+s.title+":\n", func(n int) string { return fmt.Sprintf("… and %d more\n", n) }
	room -= len(title)
	var lines []string
	for i, item := range s.items {
		left := room - len("\n")
		if i < len(s.items)-1 {
			left -= len(more(len(s.items)))
		}
		if len(item) > left && (i > 0 || left < minItemBytes) {
			break
		}
		lines = append(lines, Shorten(item, left)+"\n")
		room -= len(lines[i])
	}
	if rest := len(s.items) - len(lines); rest > 0 && len(more(rest)) <= room {
		lines = append(lines, more(rest))
	}
	if len(lines) == 0 {
		return ""
	}
	if s.isReversed {
		slices.Reverse(lines)
	}
	return title + strings.Join(lines, "")
}
