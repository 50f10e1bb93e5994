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
	var text, shown string
	for _, input := range cell.Inputs {
		s.Type(s.Until(func(m harness.Message) bool {
			switch m.Type() {
			case "stream":
				text += fmt.Sprint(m.Content["text"])
			case "error":
				shown = fmt.Sprint(m.Content["ename"], ": ", m.Content["evalue"])
			}
			return m.Type() == "input_request"
		}), input)
	}
	got, replied := s.Await(id), ""
	if got.Reply["status"] != "ok" {
		replied = fmt.Sprint(got.Reply["ename"], ": ", got.Reply["evalue"])
	}
	text, shown = text+got.Stdout+got.Stderr, shown+got.Error
	if got.Result != cell.Value || shown != replied || !strings.HasPrefix(replied, cell.Error) || (replied == "") != (cell.Error == "") ||
		!strings.Contains(text, cell.Mentions) || (cell.Mentions == "" && text != cell.Stdout) {
		t.Errorf("%s: %+v\ngave %q, printed %q, showed the error %q and replied %q", name, cell, got.Result, text, shown, replied)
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
			id := g.Session(t, harness.Object{"env": env})
			if env != nil {
				g.Call(t, "GET", "/v1/sessions/"+id, nil).Expect(200, `"tuning":{"on":false,"reason":"CELLBLOCK_TUNING is off"}`)
			}
			s := g.Connect(t, id)
			for _, c := range file.Case {
				for _, cell := range c.Cells {
					cell.check(t, c.Name, s)
				}
			}
		})
	}
}

func TestAgentsKeepTheirStateAtAnExitOrABreakpoint(t *testing.T) {
	t.Parallel()
	g, id, notebook := harness.Open(t)
	run := func(body harness.Object, texts ...string) {
		t.Helper()
		g.Call(t, "POST", "/v1/sessions/"+id+"/execute", body).Expect(200, texts...)
	}
	for _, code := range []string{"kept = 1; exit(); print('b')", "def f(): quit()\nf(); print('b')", "exit"} {
		run(harness.Object{"code": code}, `"state":"kept"`, `"SystemExit"`, `"stdout":""`, `"stderr":""`)
	}
	const stopping = "def f(): breakpoint(); return 1\nf()"
	run(harness.Object{"code": stopping}, `"state":"kept"`, "nobody can answer the debugger's prompt")
	run(harness.Object{"code": stopping, "inputs": []string{"p kept + 41", "c"}}, `42\n`, `"result":"1"`)
	run(harness.Object{"code": stopping, "inputs": []string{"p kept"}}, `"state":"kept"`, "BdbQuit")
	// A kernel that had been told to exit would do so within this cell.
	run(harness.Object{"code": "import asyncio; await asyncio.sleep(0.2); kept"}, `"result":"1"`)

	run(harness.Object{"code": "print('last'); get_ipython().kernel.do_shutdown(True)"}, `"state":"lost"`, "exit code 0", `"stdout":"last\n"`)

	notebook.Run("kept = 1; exit()")
	notebook.Until(func(m harness.Message) bool { return m.Content["execution_state"] == "restarting" })
	notebook.Expect("'kept' in dir()", "False")
}

func TestASessionSaysWhetherItIsTuned(t *testing.T) {
	t.Parallel()
	g := harness.Shared(t)
	g.Call(t, "GET", "/v1/sessions/"+g.Session(t, nil), nil).Expect(200, `"tuning":{"on":true}`)

	// The image would be tuned, so only the kernel can know this.
	id := g.Session(t, nil)
	g.Connect(t, id).Run(`import pathlib, site
pathlib.Path(site.getusersitepackages(), 'usercustomize.py').write_text('import ipykernel; ipykernel.version_info = (6, 17, 0)')`)
	g.Call(t, "POST", "/v1/sessions/"+id+"/restart", nil)
	g.Call(t, "GET", "/v1/sessions/"+id, nil).Expect(200, `"tuning":{"on":false,"reason":"ipykernel 6.17 is not one of 6.29, `)
}
