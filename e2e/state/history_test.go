package state_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/session"
)

func TestHistoryHasEachExecutionAsSoonAsItIsAnswered(t *testing.T) {
	g, id, socket := harness.Open(t)
	socket.Run("print('a'); h = display('old', display_id=True); print('b'); 7")
	g.Connect(t, id).Try("h.update('new'); 1/0")
	socket.Run("display({'text/plain': 'z' * 300_000}, raw=True)")
	history := g.History(t, id)
	var outputs []string
	for _, output := range history[0].Outputs {
		outputs = append(outputs, output.Type+" "+output.Text+string(output.Data["text/plain"]))
	}
	if want := []string{"stream a\n", `display_data "'new'"`, "stream b\n", `execute_result "7"`}; !slices.Equal(outputs, want) {
		t.Errorf("outputs %q", outputs)
	}
	if e := history[1]; e.Status != session.StatusError || e.Error.Name != "ZeroDivisionError" || *e.ExecutionCount != 2 || e.DurationMS <= 0 || e.Code != "h.update('new'); 1/0" {
		t.Errorf("the failed execution: %+v", e)
	}
	path := "/v1/sessions/" + id
	g.Call(t, "GET", path+"/blobs/"+history[2].Outputs[0].Blob.ID, nil).Expect(200, strings.Repeat("z", 300_000))
	g.Call(t, "GET", path+"/history/3", nil).Expect(200, strings.Repeat("z", 300_000))
	g.Call(t, "GET", path+"/history?after=1&limit=1", nil).Expect(200, `"number":2`, `"more":true`)
	g.Call(t, "GET", path+"/history?order=desc&before=2", nil).Expect(200, `"number":1`, `"more":false`)
	g.Call(t, "GET", path+"/history?limit=-1", nil).Expect(400, "limit")
	g.Call(t, "GET", path+"/history/4", nil).Expect(404)
	g.Call(t, "GET", path+"/blobs/..%2F..%2Ftoken", nil).Expect(404)
}

func TestVariablesFollowTheNamespaceAndReadDuringACell(t *testing.T) {
	g, id, socket := harness.Open(t)
	socket.Run("import pandas as pd; df = pd.DataFrame({'a': [1, 2], 'b': [.5, 1.]}); n = 1; gone = 0")
	socket.Run("n += 1; del gone; len(df)")
	socket.Execute("import time; print('begun', flush=True); time.sleep(1000)")
	socket.UntilType("stream")
	variables := g.Variables(t, id)
	df, n := variables["df"], variables["n"]
	if got := fmt.Sprint(len(variables), df.Shape, df.Columns, df.Execution, n.Type, n.Preview, n.Execution); got != "3 [2 2] [{a int64} {b float64}] 1int22" || df.Size == 0 {
		t.Errorf("%s from %+v", got, variables)
	}
	harness.Eventually(t, "the running cell's output is in the history", func() bool {
		e := g.History(t, id)[2]
		return e.Status == session.StatusRunning && len(e.Outputs) == 1 && e.Outputs[0].Text == "begun\n"
	})
}

func TestAThreadsLateOutputIsRecorded(t *testing.T) {
	g, id, socket := harness.Open(t)
	socket.Run("import threading; threading.Timer(0.3, lambda: print('late', flush=True)).start()")
	harness.Eventually(t, "the output is in the history", func() bool {
		return strings.Contains(fmt.Sprint(g.History(t, id)[0].Outputs), "late")
	})
}

func TestAPasswordIsNeverStored(t *testing.T) {
	const password = "correct-horse-battery"
	g := harness.Start(t)
	id := g.Session(t, nil)
	socket := g.Connect(t, id)
	cell := socket.Execute("import getpass; secret = getpass.getpass(); both = {'p': secret}; print(secret); secret")
	socket.UntilType("input_request")
	socket.Send(harness.Request("stdin", "input_reply", object{"value": password}))
	harness.Contains(t, socket.Await(cell).Stdout, password) // its owner's notebook still shows it
	g.Kill()
	g.Run(t)
	g.Connect(t, id).Try("again = 'x' + secret; print(secret); raise ValueError(secret)")
	if history, variables := g.History(t, id), g.Variables(t, id); len(history) != 2 || variables["again"].Type != "str" {
		t.Fatalf("%+v %+v", history, variables)
	}
	for _, stored := range []string{"store.db", "journal", "blobs"} {
		_ = filepath.WalkDir(filepath.Join(g.DataDir, stored), func(path string, _ fs.DirEntry, _ error) error {
			if content, _ := os.ReadFile(path); strings.Contains(string(content), password) {
				t.Errorf("%s holds the password", path)
			}
			return nil
		})
	}
}
