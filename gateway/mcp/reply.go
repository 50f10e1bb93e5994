package mcp

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/render"
)

// What one reply may hold. The text is about 4,000 tokens.
const (
	maxTextBytes  = 16_000
	maxImages     = 4
	maxImageBytes = 3 << 20 // under 5 MB as Base64, the most that some models take
)

// A reply is a tool's answer, which is cut to size when it is complete.
type reply struct {
	// heading is short, and never cut.
	heading string
	text    strings.Builder
	content []sdk.Content
	isError bool
}

// addLine adds text that begins on a line of its own.
func (r *reply) addLine(text string) *reply {
	if said := r.text.String(); said != "" && text != "" && !strings.HasSuffix(said, "\n") {
		r.text.WriteByte('\n')
	}
	r.text.WriteString(text)
	return r
}

// addImage goes by an image's bytes: a model's API refuses the whole conversation over a wrong type.
func (r *reply) addImage(image []byte) *reply {
	switch kind := http.DetectContentType(image); {
	case !isImage(kind):
		return r.addLine("[An image is left out: it is not a PNG, JPEG, GIF or WebP.]")
	case len(image) > maxImageBytes:
		return r.addLine(fmt.Sprintf("[An image is left out: it is over %s. Make it smaller.]", render.Bytes(maxImageBytes)))
	case len(r.content) == maxImages:
		return r.addLine(fmt.Sprintf("[An image is left out: a reply has at most %d.]", maxImages))
	default:
		r.content = append(r.content, &sdk.ImageContent{MIMEType: kind, Data: image})
		return r.addLine(fmt.Sprintf("[image %d]", len(r.content)))
	}
}

func isImage(kind string) bool {
	return slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, kind)
}

func (r *reply) result() *sdk.CallToolResult {
	text := &sdk.TextContent{Text: r.heading + cmp.Or(render.HeadAndTail(r.text.String(), maxTextBytes-len(r.heading)), "[no output]")}
	return &sdk.CallToolResult{IsError: r.isError, Content: append([]sdk.Content{text}, r.content...)}
}

// describeResult gives the outputs whatever room the outcome leaves, so that a
// flood of them never hides an error.
func describeResult(result *client.Result) *reply {
	outputs, outcome := new(reply), describeOutcome(result)
	for _, output := range result.Outputs {
		// The outcome has the cell's own error. One in a formatter or a widget may not end the cell.
		if failure := result.Error; output.Type != "error" || failure == nil || output.ErrorName != failure.Name || output.Widget != "" {
			outputs.addOutput(output)
		}
	}
	answer := &reply{content: outputs.content, isError: result.Status != client.StatusOK}
	return answer.addLine(render.HeadAndTail(render.WithoutColours(outputs.text.String()), maxTextBytes-len(outcome)-1)).addLine(outcome)
}

func (r *reply) addOutput(output client.Output) {
	_, image := output.Image()
	switch table := output.Table(); {
	case output.Type == "error":
		r.addLine(describeFailure(output.ErrorName, output.ErrorValue, output.Traceback))
	case output.Name == "stderr":
		r.addLine("[stderr]\n" + output.Text)
	case output.Type == "stream":
		r.addLine(output.Text)
	case table != nil:
		r.addLine(describeTable(table, maxTextBytes/3))
	case image != nil:
		r.addImage(image).addLine(describeFigure(output.Figure()))
	default:
		text := cmp.Or(output.TextAs("text/markdown"), output.TextAs("text/latex"), string(output.Data["application/json"]), output.TextAs("text/plain"))
		if html := output.TextAs("text/html"); html != "" && (text == "" || strings.HasPrefix(text, "<IPython.")) {
			text = render.HeadAndTail(html, maxTextBytes/4)
		}
		r.addLine(cmp.Or(text, "[an output of the type "+render.Line(strings.Join(slices.Sorted(maps.Keys(output.Data)), ", "), 200)+"]"))
	}
}

func describeFailure(name, value string, traceback []string) string {
	text, last := strings.TrimSpace(strings.Join(foldLibraries(traceback), "\n")), name+": "+value
	if !strings.Contains(text, last) {
		text += "\n" + last
	}
	return render.HeadAndTail(strings.TrimLeft(text, "-\n"), maxTextBytes/4)
}

func describeOutcome(result *client.Result) string {
	outcome := new(reply)
	if failure := result.Error; failure != nil {
		outcome.addLine(describeFailure(failure.Name, failure.Value, failure.Traceback))
	}
	if result.Status != client.StatusOK {
		outcome.addLine("[" + strings.TrimSpace(fmt.Sprintf("Status: %s. %s", result.Status, result.Note)) + "]")
	}
	var set, files []string
	for _, variable := range slices.Concat(result.Variables.Added, result.Variables.Changed) {
		if variable.Kind != "module" {
			set = append(set, variable.Name+": "+render.Type(variable))
		}
	}
	for _, file := range result.Files {
		files = append(files, file.Path+" "+file.Change)
	}
	for _, list := range []struct {
		title string
		items []string
	}{{"Variables set", set}, {"Variables removed", result.Variables.Removed}, {"Files", files}} {
		if len(list.items) > 0 {
			outcome.addLine("[" + list.title + ": " + render.Line(strings.Join(list.items, ", "), 400) + "]")
		}
	}
	if unlisted := result.Variables.Unlisted; unlisted != "" {
		outcome.addLine("[" + unlisted + "]")
	}
	return render.HeadAndTail(outcome.text.String(), maxTextBytes/2)
}

func describeFigure(figure *client.Figure) string {
	if figure == nil {
		return ""
	}
	var parts []string
	add := func(name, text string) {
		if text != "" {
			parts = append(parts, name+": "+text)
		}
	}
	add("title", figure.Title)
	for _, axes := range figure.Axes {
		add("title", axes.Title)
		add("x", axes.XLabel)
		add("y", axes.YLabel)
		add("z", axes.ZLabel)
		add("legend", strings.Join(axes.Legend, ", "))
	}
	return render.Line(strings.Join(parts, "; "), 500)
}

// describeTable gives Markdown, of as many whole rows as fit.
func describeTable(table *client.Table, room int) string {
	const maxColumns = 30
	line := func(cells []string) string {
		for i, cell := range cells {
			cells[i] = strings.ReplaceAll(render.Line(cell, 80), "|", `\|`)
		}
		return "| " + strings.Join(cells[:min(len(cells), maxColumns)], " | ") + " |\n"
	}
	columns, rows := render.Table(table)
	var heading []string
	for _, column := range columns {
		heading = append(heading, column.Name+" ("+column.Dtype+")")
	}
	text, shown := line(heading)+line(slices.Repeat([]string{"---"}, len(heading))), 0
	for ; shown < len(rows) && (shown == 0 || len(text) < room); shown++ {
		text += line(rows[shown])
	}
	text += fmt.Sprintf("[%s of shape %s", render.Line(table.Kind, 20), render.Shape(table.Shape))
	if shown < len(rows) || table.Truncated.Rows || table.Offset > 0 {
		text += fmt.Sprintf("; %d rows are shown, from row %d", shown, table.Offset)
	}
	if len(columns) > maxColumns || table.Truncated.Columns {
		text += "; the later columns are left out"
	}
	return text + "]"
}
