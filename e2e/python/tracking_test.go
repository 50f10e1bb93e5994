package python_test

import (
	"os"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func TestClosingSharedMemoryUnderAFrame(t *testing.T) {
	t.Parallel()
	g, id, socket := harness.Open(t)
	socket.Run(`import numpy as np, pandas as pd
from multiprocessing.shared_memory import SharedMemory
seg = SharedMemory(create=True, size=4096); seg.buf[0] = 7
grid = pd.DataFrame(np.ndarray((4, 2), 'i8', seg.buf), copy=False)`)
	harness.Contains(t, g.Variables(t, id)["grid"].Preview, "{0: [7, 0, 0, 0]")
	socket.Run("grid.shape; seg.close(); seg.unlink()")
	g.Call(t, "GET", "/v1/sessions/"+id+"/variables/grid", nil).Expect(409, "freed, unmapped or cut short")
	socket.Expect("grid.shape", "(4, 2)")
}

func TestAgentsSeeTheTextOfDisplayedCells(t *testing.T) {
	t.Parallel()
	g := harness.Shared(t)
	id := g.Session(t, nil)
	const dtypes = "import pandas as pd; pd.DataFrame({'a': [1.5], 'b': pd.Series(['x'], dtype=object)}).dtypes"
	run := func(code string) harness.Response {
		return g.Call(t, "POST", "/v1/sessions/"+id+"/execute", harness.Object{"code": code})
	}
	run(dtypes).Expect(200, `"rows":[["float64"],["object"]]`)
	run("class Money:\n def __str__(self): return '$5'\npd.Series([Money()])").Expect(200, `"rows":[["$5"]]`)

	headers := []string{"Content-Type", "application/json", "Accept", "application/json, text/event-stream"}
	opened := g.Call(t, "POST", "/mcp", `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18"}}`, headers...)
	call := harness.Object{"name": "run_code", "arguments": harness.Object{"code": dtypes, "session": id}}
	g.Call(t, "POST", "/mcp", harness.Object{"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": call},
		append(headers, "Mcp-Session-Id", opened.Header.Get("Mcp-Session-Id"))...).Expect(200, "| a | float64 |", "| b | object |")
}

func TestArrowTablesShowTheirShapeAndRows(t *testing.T) {
	t.Parallel()
	g := harness.Shared(t)
	path := "/v1/sessions/" + g.Session(t, nil)
	code := "import pyarrow as pa; table = pa.table({'n': [1, 2], 's': ['x', None]}); column = table['n']; table.to_batches()[0]"
	g.Call(t, "POST", path+"/execute", harness.Object{"code": code}).
		Expect(200, `"shape":[2,2]`, "{'n': [1, 2], 's': ['x', None]}", `"rows":[[1,"x"],[2,null]]`)
	g.Call(t, "GET", path+"/variables/table?format=csv", nil).Expect(200, "n,s\n1,x\n2,\n")
	g.Call(t, "GET", path+"/variables/column?offset=1", nil).Expect(200, `"rows":[[2]]`)
}

// withHazards opens a session that has run the kernel's own tests' hazards.py.
func withHazards(t *testing.T) *harness.Socket {
	t.Helper()
	source, err := os.ReadFile("../../images/python/tests/hazards.py")
	if err != nil {
		t.Fatal(err)
	}
	_, _, socket := harness.Open(t)
	socket.Run(string(source))
	return socket
}

func TestTrackingSurvivesMemoryThatGoes(t *testing.T) {
	t.Parallel()
	socket := withHazards(t)
	socket.Run("one_after_another()")
	socket.Expect("at_once(seed=1, lifetimes=20) > 0", "True")

	socket.Run("threads = contextlib.ExitStack(); threads.enter_context(churning(globals(), seed=2))")
	for range 10 {
		socket.Expect("len('v0 v1 v2 v3 v4 v5 v6 v7')", "23")
	}
	socket.Run("threads.close()")
}
