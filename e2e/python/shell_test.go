package python_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"github.com/cellblock/cellblock/e2e/harness"
)

// A shellCell is as the head of shell.toml describes.
type shellCell struct {
	Code, Value, Error, Stdout, Mentions string
	Inputs                               []string
}

func (cell shellCell) check(t *testing.T, name string, s *harness.Socket) {
	t.Helper()
	id := s.Send(harness.Request("shell", "execute_request", harness.Object{"code": cell.Code, "allow_stdin": cell.Inputs != nil}))
	for _, input := range cell.Inputs {
		s.Type(s.UntilType("input_request"), input)
	}
	got, replied := s.Await(id), ""
	if got.Reply["status"] != "ok" {
		replied = fmt.Sprint(got.Reply["ename"], ": ", got.Reply["evalue"])
	}
	text := got.Stdout + got.Stderr
	if got.Result != cell.Value || got.Error != replied || !strings.HasPrefix(replied, cell.Error) || (replied == "") != (cell.Error == "") ||
		!strings.Contains(text, cell.Mentions) || (cell.Mentions == "" && text != cell.Stdout) {
		t.Errorf("%s: %+v\ngave %q, printed %q, showed the error %q and replied %q", name, cell, got.Result, text, got.Error, replied)
	}
}

func TestTheShellTakesOrdinaryPython(t *testing.T) {
	var file struct {
		Case []struct {
			Name  string
			Cells []shellCell
		}
	}
	text, err := os.ReadFile("../../images/python/tests/shell.toml")
	if err == nil {
		err = toml.Unmarshal(text, &file)
	}
	if err != nil || len(file.Case) == 0 {
		t.Fatalf("read the cases: %v", err)
	}
	for mode, env := range map[string]harness.Object{"tuned": nil, "untuned": {"CELLBLOCK_TUNING": "off"}} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			g := harness.Shared(t)
			s := g.Connect(t, g.Session(t, harness.Object{"env": env}))
			for _, c := range file.Case {
				for _, cell := range c.Cells {
					cell.check(t, c.Name, s)
				}
			}
		})
	}
}
