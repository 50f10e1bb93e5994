package differential_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

// A theme is one file of programs. README.md has the format.
type theme struct {
	name     string
	programs []program
}

type program struct {
	name    string
	isFresh bool
	cells   []cell
}

// A cell is one request, and what the client does while it runs.
type cell struct {
	code             string
	channel, request string
	fields           harness.Object
	buffers          [][]byte
	answers          []string
	awaits           string
	shows            []string
	varies           []*regexp.Regexp
	isQueued         bool
	isInterrupted    bool
	isOrdered        bool
}

func readThemes(t *testing.T) (themes []theme) {
	t.Helper()
	files, _ := filepath.Glob("programs/*.ipy") // the pattern is well-formed
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		programs, err := parsePrograms(string(text))
		if err != nil {
			t.Fatalf("%s: %v", file, err)
		}
		themes = append(themes, theme{strings.TrimSuffix(filepath.Base(file), ".ipy"), programs})
	}
	return themes
}

func parsePrograms(text string) (programs []program, err error) {
	for _, section := range strings.Split("\n"+text, "\n# === ")[1:] {
		name, body, _ := strings.Cut(section, "\n")
		p := program{name: name}
		for source := range strings.SplitSeq(body, "\n# ---\n") {
			if err := p.addCell(source); err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
		}
		programs = append(programs, p)
	}
	return programs, nil
}

func (p *program) addCell(source string) error {
	c := cell{channel: "shell", request: "execute_request", fields: harness.Object{}}
	for line := range strings.Lines(source) {
		directive, isDirective := strings.CutPrefix(line, "#: ")
		if !isDirective {
			c.code += line
			continue
		}
		var err error
		switch name, value, _ := strings.Cut(strings.TrimSuffix(directive, "\n"), " "); name {
		case "fresh":
			p.isFresh = true
		case "shell", "control":
			c.channel, c.request = name, value
		case "with":
			err = json.Unmarshal([]byte(value), &c.fields)
		case "buffer":
			c.buffers = append(c.buffers, []byte(value))
		case "type":
			c.answers = append(c.answers, value)
		case "awaits":
			c.awaits, c.shows = value, append(c.shows, value)
		case "shows":
			c.shows = append(c.shows, value)
		case "varies":
			var pattern *regexp.Regexp
			pattern, err = regexp.Compile(value)
			c.varies = append(c.varies, pattern)
		case "queued":
			c.isQueued = true
		case "interrupt":
			c.isInterrupted = true
		case "ordered":
			c.isOrdered = true
		default:
			err = fmt.Errorf("there is no directive %q", name)
		}
		if err != nil {
			return err
		}
	}
	c.code = strings.TrimRight(c.code, "\n")
	p.cells = append(p.cells, c)
	return nil
}

// content is what JupyterLab would send, but that an error aborts no cell unless asked to:
// a stock kernel also aborts those that are sent just after the error.
func (c cell) content() harness.Object {
	content := harness.Object{}
	switch cursor := len([]rune(c.code)); c.request {
	case "execute_request":
		content = harness.Object{
			"code": c.code, "silent": false, "store_history": true, "user_expressions": harness.Object{},
			"allow_stdin": true, "stop_on_error": false,
		}
	case "complete_request":
		content = harness.Object{"code": c.code, "cursor_pos": cursor}
	case "inspect_request":
		content = harness.Object{"code": c.code, "cursor_pos": cursor, "detail_level": 0}
	case "is_complete_request":
		content = harness.Object{"code": c.code}
	}
	maps.Copy(content, c.fields)
	return content
}
