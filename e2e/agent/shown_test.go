package agent

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	goclient "github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
)

const widgetImports = "import sys, ipywidgets as w; from IPython.display import clear_output"

// shown gives outputs as one text, in which a bar stands between two of them.
func shown(outputs []goclient.Output) string {
	var texts []string
	for _, o := range outputs {
		text := o.Text + o.ErrorName + plainOf(o)
		if o.Data["image/png"] != nil {
			text = "PNG"
		}
		texts = append(texts, text)
	}
	return strings.Join(texts, "¦")
}

func plainOf(o goclient.Output) (text string) {
	_ = json.Unmarshal(o.Data["text/plain"], &text) // a stream has none
	return text
}

// shows runs code, whose outputs must match a pattern in which … is any text of one output.
func (c client) shows(code, pattern string) {
	c.t.Helper()
	want := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), "…", "[^¦]*") + "$")
	if got := shown(c.run(code).Outputs); !want.MatchString(got) {
		c.t.Errorf("%s\nshows %.500q\nwant  %q", code, got, pattern)
	}
}

func (c client) recorded(number uint64) []goclient.Output {
	var e goclient.HistoryEntry
	c.call("GET", fmt.Sprint("/history/", number), nil).Expect(200).Into(&e)
	return e.Outputs
}

func TestThePagerIsShown(t *testing.T) {
	c := open(t)
	c.shows("len?", "Signature: len(obj, /)\nDocstring: Return the number of items in a container.\n…")
	harness.Contains(t, shown(c.recorded(1)), "Signature: len(obj, /)")
	c.call("POST", "/execute", object{"code": "%pdoc len", "stream": true}).Expect(200, "event: output\ndata: {\"output_type\":\"display_data\"", "Return the number")
	c.shows("def f(): return 42\nopen('a.py', 'w').write('x = 1\\n'); print('first')\n%psource f", "first\n¦def f(): return 42…")
	c.shows("%pycat a.py", "x = 1\n…")
	c.shows("%load a.py", "[Offered as a next cell, and not run]\n# %load a.py\nx = 1\n")
	if notebook := c.call("GET", "/notebook", nil).Expect(200, "Signature: len").Text(); strings.Contains(notebook, "Offered") {
		t.Error("the notebook has the offered cell as an output")
	}
	if failed := c.run("len?\n1 / 0"); failed.Status != "error" || !strings.Contains(shown(failed.Outputs), "Signature") {
		t.Errorf("a cell that fails shows %q", shown(failed.Outputs))
	}
}

func TestOutputWidgetsKeepTheirOwnOutput(t *testing.T) {
	c := open(t)
	c.run(widgetImports)
	kept := c.run("print('total: 12')\nwith w.Output(): clear_output()")
	c.expect(`["total: 12\n","total: 12\n"]`, kept.Stdout, shown(c.recorded(kept.Number)))
	c.shows("print('kept')\nwith w.Output(): print('never displayed')", "kept\n")
	c.shows("print('a'); o = w.Output(); display(o); print('z')\nfor i in range(3):\n  with o: clear_output(wait=True); print(i)", "a\n¦2\n¦z\n")
	c.shows("a, b = w.Output(), w.Output()\nwith a:\n  print(1)\n  with b: print(2)\n  display(b); print(3)\nb.append_stderr('4'); a", "1\n¦2\n¦4¦3\n")
	c.shows("o = w.Output(); display(o)\nwith o: 1 / 0\nprint('on')", "ZeroDivisionError¦on\n")
	c.shows("import matplotlib.pyplot as plt\n@w.interact(n=(0, 10))\ndef f(n): print(n * n); plt.plot([n]); plt.show()", "IntSlider(value=5, description='n', max=10)¦25\n¦PNG")

	// A later cell is shown what it changes, and the kernel is told what was captured.
	first := c.run("log = w.Output(); display(log)\nwith log: print('one')")
	c.expect(`["one\n"]`, first.Stdout)
	c.shows("log.outputs[0]['text']", `'one\n'`)
	later := c.run("log.append_stdout('two\\n')")
	c.expect(`["one\ntwo\n",true,"one\ntwo\n"]`, later.Stdout, later.Outputs[0].Aside, shown(c.recorded(first.Number)))
	c.run("log.clear_output(); 1 / 0", "atomic", true)
	c.shows("with log: print('three')", "one\ntwo\nthree\n")
	var forked struct{ Sessions []struct{ ID string } }
	c.call("POST", "/fork", nil).Expect(201).Into(&forked)
	client{t, c.g, c.g.Own(t, forked.Sessions[0].ID)}.shows("with log: print('four')", "one\ntwo\nthree\nfour\n")
}

func TestProgressIsShownInItsFinalState(t *testing.T) {
	c := open(t)
	c.run(widgetImports + "; import tqdm, tqdm.auto, tqdm.notebook")
	c.shows("for _ in tqdm.notebook.trange(3): pass", "100%|██████████| 3/3 […]")
	harness.Contains(t, shown(c.recorded(2)), "| 3/3 [")
	c.shows("for _ in tqdm.auto.trange(4): pass", "100%|██████████| 4/4 […")
	c.shows("for _ in tqdm.notebook.trange(2, desc='a<b'):\n  for _ in tqdm.notebook.trange(5, leave=False): pass", "a<b: 100%|██████████| 2/2 […]")
	c.shows("p = w.IntProgress(max=3); display(p); p.value = 3", "IntProgress(value=3, max=3)")
	c.shows("d = w.Dropdown(options='ab'); s = w.HTML('<b>wait</b>'); display(w.VBox([d, s])); d.value = 'b'; s.value = '<i>done</i>'", "Dropdown(value='b', options=('a', 'b'))\ndone")
	c.shows("for i in tqdm.trange(3, mininterval=0): print(i, flush=True)", "0\n1\n2\n¦100%|██████████| 3/3 […\n")
	// The outer bar has no rate, since tqdm pads a line with spaces when the rate loses a digit.
	c.shows("for i in tqdm.trange(3, mininterval=0, bar_format='{l_bar}{bar}| {n}/{total}'):\n  for _ in tqdm.trange(5, mininterval=0, leave=False): pass\n  print(i, flush=True)", "0\n1\n2\n¦100%|██████████| 3/3\n")
	c.call("POST", "/execute", object{"code": "for _ in tqdm.notebook.trange(7): pass", "stream": true}).Expect(200, `"output_type":"update_display_data"`, "| 7/7 [")

	running := c.run("import threading; p = w.IntProgress(); display(p); p.value = 40; threading.Event().wait()", "background", true)
	harness.Eventually(t, "a running cell's bar moves", func() bool {
		return shown(c.result("GET", "/executions/"+running.ID, nil).Outputs) == "IntProgress(value=40)"
	})
	c.call("POST", "/executions/"+running.ID+"/cancel", nil).Expect(200)
}

func TestWidgetsOutliveTheGateway(t *testing.T) {
	c := openOn(t, harness.Start(t))
	c.run(widgetImports + "\nlog = w.Output(); display(log)\nwith log: print('one')")
	c.run("import os, time, tqdm.notebook\nfor _ in tqdm.notebook.trange(2):\n  while not os.path.exists('go'): time.sleep(0.01)", "background", true, "timeout", 600)
	harness.Eventually(t, "the bar is recorded", func() bool { return strings.Contains(shown(c.recorded(2)), "| 0/2 [") })
	c.g.Kill()
	c.g.Run(t)
	c.g.Call(t, "PUT", "/v1/sessions/"+c.id+"/files?path=go", "").Expect(200)
	harness.Eventually(t, "the bar is full", func() bool { return strings.Contains(shown(c.recorded(2)), "| 2/2 [") })
	c.shows("with log: print('two')", "one\ntwo\n")
}

func TestCapturedOutputOutlivesTheGateway(t *testing.T) {
	c := openOn(t, harness.Start(t))
	// The dots earn a pause before the next painting, in which the mark could be recorded alone.
	c.run(widgetImports+`; import os, time
def until(name):
  while not os.path.exists(name): time.sleep(0.01)
mark = display(0, display_id=True); log = w.Output(); display(log)
with log:
  print('.' * 50_000, flush=True); until('a')
  print('one', flush=True); mark.update(1); until('b')
  print('two'); clear_output()
with log: print('three')`, "background", true, "timeout", 600)
	files := "/v1/sessions/" + c.id + "/files?path="
	text := func() string { return strings.ReplaceAll(shown(c.recorded(1)), strings.Repeat(".", 50_000), "…") }
	harness.Eventually(t, "the widget is recorded", func() bool { return strings.Contains(text(), "…") })
	c.g.Call(t, "PUT", files+"a", "").Expect(200)
	harness.Eventually(t, "the mark is recorded", func() bool { return strings.HasPrefix(text(), "1") })
	c.g.Kill()
	c.g.Run(t)
	c.g.Call(t, "PUT", files+"b", "").Expect(200)
	c.run("pass")
	c.expect(`["1¦…\none\n¦two\nthree\n"]`, text())
}

func TestCapturedImagesAreShownWithoutTheirWidget(t *testing.T) {
	c := open(t)
	c.run(widgetImports + "; from IPython.display import publish_display_data")
	c.run("with w.Output(): print('taken', 'back')\n1 / 0", "atomic", true)
	c.run("o = w.Output(); display(o)\nwith o: publish_display_data({'image/png': 'UE5H'})")
	if notebook := c.call("GET", "/notebook", nil).Expect(200, "widget-state", "UE5H").Text(); strings.Contains(notebook, "taken back") {
		t.Error("the notebook has a widget that was rolled back")
	}
	if attached := fmt.Sprint(c.g.Connect(t, c.id).Run("%attach").Messages); !strings.Contains(attached, "UE5H") {
		t.Errorf("a cell that attaches gets %.2000s", attached)
	}
	c.call("DELETE", "/history/1", nil).Expect(204) // after which an export has no widgets
	validate(t, c.call("GET", "/notebook", nil).Expect(200, `"image/png": "UE5H`).Body)
}
