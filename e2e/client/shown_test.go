package client_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

// notebookish has a bar, an Output widget with an error in it, a value that can't be displayed, and help.
const notebookish = `import ipywidgets as w, tqdm.notebook
from IPython.display import clear_output
print('total: 12')
with w.Output(): clear_output()
for _ in tqdm.notebook.trange(3): pass
o = w.Output(); display(o)
with o: print('in' + 'side'); {}['k']
class Bad:
    def _repr_html_(self): raise ValueError('no ' + 'page')
display(Bad())
len?`

var notebookishShows = []string{"total: 12", "| 3/3 [", "inside", "KeyError: 'k'", "ValueError: no page", "Signature: len(obj, /)"}

func TestExecShowsWhatANotebookWould(t *testing.T) {
	t.Parallel()
	images := t.TempDir()
	code := notebookish + "\nw.Image(value=b'\\x89PNG')"
	if printed := cellblock(t, "exec", "--images", images, code).exits(0, notebookishShows...); strings.Count(printed, "/3 [") != 1 {
		t.Errorf("the bar is printed more than once: %s", printed)
	}
	harness.Contains(t, read(t, filepath.Join(images, "image-1.png")), "\x89PNG")
}

func TestMCPShowsWhatANotebookWould(t *testing.T) {
	t.Parallel()
	g, connection := harness.Shared(t), ""
	send := func(method string, params harness.Object) harness.Response {
		return g.Call(t, "POST", "/mcp", harness.Object{"jsonrpc": "2.0", "id": 1, "method": method, "params": params},
			"Content-Type", "application/json", "Accept", "application/json, text/event-stream", "Mcp-Session-Id", connection)
	}
	hello := harness.Object{"protocolVersion": "2025-11-25", "capabilities": harness.Object{}, "clientInfo": harness.Object{"name": "test", "version": "1"}}
	connection = send("initialize", hello).Expect(200).Header.Get("Mcp-Session-Id")
	send("tools/call", harness.Object{"name": "run_code", "arguments": harness.Object{"code": notebookish, "session": g.Session(t, nil)}}).Expect(200, notebookishShows...)
}
