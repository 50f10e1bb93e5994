package snapshots_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/session"
)

func fork(t *testing.T, g *harness.Gateway, id string, body object) (ids []string) {
	t.Helper()
	for _, forked := range g.Call(t, "POST", "/v1/sessions/"+id+"/fork", body).Expect(201).Object()["sessions"].([]any) {
		if parent := forked.(object)["parent"].(object)["session"]; parent != id {
			t.Errorf("a fork's parent is %v", parent)
		}
		ids = append(ids, g.Own(t, forked.(object)["id"].(string)))
	}
	return ids
}

func undone(history []session.Execution) (marks string) {
	for _, e := range history {
		marks += map[bool]string{true: "x", false: "."}[e.Undone]
	}
	return marks
}

func TestEightForksDiverge(t *testing.T) {
	g, id, parent := harness.Open(t)
	parent.Run("import random; items = ['parent']; open('f', 'w').write('parent')")
	ids := fork(t, g, id, object{"count": 8})
	next := parent.Run("random.random()").Result
	var sockets []*harness.Socket
	messageIDs := map[any]bool{}
	for i, forked := range ids {
		sockets = append(sockets, g.Connect(t, forked))
		answer := sockets[i].Run(fmt.Sprintf("items.append(%d); open('f', 'a').write('%d'); random.random()", i, i))
		if messageIDs[answer.Messages[0].Header["msg_id"]] = true; answer.Result != next {
			t.Errorf("a fork lost its parent's random state")
		}
	}
	const state = "items, open('f').read()"
	parent.Expect(state, "(['parent'], 'parent')")
	if got := g.Connect(t, fork(t, g, ids[0], object{"reseed": true})[0]).Run("random.random()").Result; got == sockets[0].Run("random.random()").Result {
		t.Error("a reseeded fork repeats its parent")
	}
	g.Call(t, "DELETE", "/v1/sessions/"+id, nil).Expect(204)
	for i, socket := range sockets {
		socket.Expect(state, fmt.Sprintf("(['parent', %d], 'parent%d')", i, i))
	}
	history, variables := g.History(t, ids[7]), g.Variables(t, ids[7])
	if len(messageIDs) != 8 || len(history) != 3 || variables["random"].Execution != 1 || variables["items"].Preview != "['parent', 7]" {
		t.Errorf("%d message ids, history %+v, variables %+v", len(messageIDs), history, variables)
	}
	g.Call(t, "POST", "/v1/sessions/"+ids[0]+"/fork", object{"count": 0}).Expect(400, "count")
}

func TestRollbackBringsBackAFileAndAColumn(t *testing.T) {
	g, id, socket := harness.Open(t)
	path := "/v1/sessions/" + id
	g.Call(t, "POST", path+"/rollback", nil).Expect(404, "no checkpoints")
	socket.Run("import os, pandas as pd; df = pd.DataFrame({'a': [1], 'b': [2]}); df.to_csv('data.csv')")
	g.Call(t, "POST", path+"/checkpoints", object{"name": "clean/é 1"}).Expect(201, `"execution":1`)
	socket.Run("os.remove('data.csv'); df.drop(columns='b', inplace=True); later = 1")
	second := g.Call(t, "POST", path+"/checkpoints", nil).Expect(201).Object()["id"].(string)

	g.Call(t, "POST", path+"/rollback", object{"checkpoint": "nope"}).Expect(404, "clean/é 1")
	g.Call(t, "POST", path+"/rollback", object{"checkpoint": "clean/é 1"}).Expect(200)
	if variables := g.Variables(t, id); len(variables["df"].Columns) != 2 || len(variables) != 3 {
		t.Errorf("variables %+v", variables)
	}
	const state = "list(df.columns), os.path.exists('data.csv')"
	socket.Expect(state, "(['a', 'b'], True)")
	if marks := undone(g.History(t, id)); marks != ".x." {
		t.Errorf("undone: %s", marks)
	}
	forked := fork(t, g, id, object{"checkpoint": second})[0]
	g.Connect(t, forked).Expect(state, "(['a'], False)")

	g.Call(t, "POST", path+"/rollback", object{"checkpoint": second}).Expect(200) // forward again
	socket.Expect(state, "(['a'], False)")
	checkClock(t, socket)
	if marks := undone(g.History(t, id)) + " " + undone(g.History(t, forked)); marks != "..x.. ..." {
		t.Errorf("undone: %s", marks)
	}
	g.Call(t, "DELETE", path+"/checkpoints/clean%2F%C3%A9%201", nil).Expect(204)
	if left := g.Call(t, "GET", path+"/checkpoints", nil).Expect(200, second).Object()["checkpoints"].([]any); len(left) != 1 {
		t.Errorf("checkpoints %v", left)
	}
}

func TestMagicsActOnceTheirCellHasEnded(t *testing.T) {
	g, id, socket := harness.Open(t)
	harness.Contains(t, socket.Run("%checkpoints").Stdout, "No checkpoints")
	before := socket.Run("x = 1\n%checkpoint first try")
	harness.Contains(t, before.Stdout, "Saved checkpoint 'first try'")
	socket.Run("x = 2")
	harness.Contains(t, socket.Try("%rollback other").Error, "no checkpoint", "'first try'")
	rollback, next := socket.Execute("%rollback"), socket.Execute("x")
	harness.Contains(t, socket.Await(rollback).Stdout, "Rolled back to checkpoint 'first try'")
	after := socket.Await(next)
	if after.Result != "1" || after.Messages[0].Header["session"] != before.Messages[0].Header["session"] {
		t.Errorf("after the rollback: %+v", after)
	}
	harness.Contains(t, socket.Run("%checkpoints").Stdout, "first try")
	harness.Contains(t, g.Connect(t, g.Session(t, nil)).Try("%rollback first try").Error, "no checkpoints")
	if marks := undone(g.History(t, id)); marks != "..xxx.." {
		t.Errorf("undone: %s", marks)
	}
}

func TestNoCodeRunsBelowAMagicThatHasNotActed(t *testing.T) {
	g, id, socket := harness.Open(t)
	socket.Run("rows = [1, 2]\ndef save():\n    %checkpoint safe")
	for _, code := range []string{"%checkpoint safe\nrows.clear()", "save(); rows.clear()", "%rollback\nrows.clear()"} {
		harness.Contains(t, socket.Try(code).Error, "last line of a cell")
	}
	ids := socket.Queue("%rollback missing\n%checkpoint next", "rows.clear()")
	failed, next := socket.Await(ids[0]), socket.Await(ids[1])
	if history := g.History(t, id); failed.Reply["status"] != "error" || next.Reply["status"] != "aborted" || history[len(history)-2].Status != session.StatusError {
		t.Errorf("after a failed magic: %v, then %v, and the history %+v", failed.Reply, next.Reply, history)
	}
	socket.Expect("rows", "[1, 2]")
	g.Call(t, "POST", "/v1/sessions/"+id+"/execute", object{"code": "%rollback"}).Expect(200, `"status":"error"`, `"name":"CheckpointError"`, "no checkpoints")
	if listed := socket.Run(strings.Repeat("%checkpoints\n", 16)).Stdout; strings.Count(listed, "No checkpoints") != 16 {
		t.Errorf("16 magics gave %s", listed)
	}
}

func TestAPublicationOutlivesItsSessionAndTheGateway(t *testing.T) {
	g := harness.Start(t)
	id := g.Session(t, nil)
	g.Connect(t, id).Run("sales = [1, 2, 3]")
	g.Call(t, "POST", "/v1/sessions/"+id+"/publish", object{"name": "Python3"}).Expect(409, "name of an image")
	g.Call(t, "POST", "/v1/sessions/"+id+"/publish", object{"name": "sales data, loaded"}).Expect(201, `"name":"sales-data-loaded"`)
	g.Call(t, "DELETE", "/v1/sessions/"+id, nil).Expect(204)
	g.Kill()
	g.Run(t)
	g.Call(t, "GET", "/api/kernelspecs", nil).Expect(200, `"display_name":"sales data, loaded"`)
	g.Call(t, "GET", "/api/kernels", nil).Expect(200, "[]")
	started := g.Call(t, "POST", "/api/kernels", object{"name": "sales-data-loaded", "env": object{"KERNEL_X": "y"}}).Expect(201, "sales-data-loaded").Object()["id"].(string)
	g.Call(t, "DELETE", "/v1/publications/sales-data-loaded", nil).Expect(204)
	g.Call(t, "POST", "/api/kernels", object{"name": "sales-data-loaded"}).Expect(404)
	if len(g.History(t, started)) != 1 || g.Variables(t, started)["sales"].Preview != "[1, 2, 3]" {
		t.Error("the publication's history or variables are missing")
	}
	g.Connect(t, started).Expect("import os; sum(sales), os.environ['KERNEL_X']", "(6, 'y')")
	g.Call(t, "DELETE", "/v1/sessions/"+started, nil).Expect(204)
	harness.Eventually(t, "only the template is left", func() bool { return len(g.Entries("snapshots")) == 1 })
}

func TestACrashReturnsToTheLastAutomaticCheckpoint(t *testing.T) {
	g := harness.Start(t, "--auto-checkpoint-after=200ms", "--memory=500MiB")
	id := g.Session(t, nil)
	socket := g.Connect(t, id)
	socket.Run("work = 'a day'; open('f', 'w').write('saved')")
	harness.Eventually(t, "the session is saved", func() bool {
		saved, _ := g.Call(t, "GET", "/v1/sessions/"+id, nil).Object()["last_saved"].(object)
		return saved["execution"] == 1.0
	})
	for code, cause := range map[string]string{"import ctypes; ctypes.string_at(0)": "SIGSEGV", harness.UnrefusableHog: "out of memory"} {
		ids := socket.Queue("work = 'lost'\nopen('f', 'w').write('newer')", code) // so that no checkpoint comes between
		harness.Contains(t, socket.Await(ids[1]).Error, cause, "back at its last checkpoint", "]: work = 'lost' …", code[:30])
		socket.Expect("work, open('f').read()", "('a day', 'newer')")
		if got := g.Variables(t, id)["work"].Preview; got != "'a day'" {
			t.Errorf("the stored variable is %s", got)
		}
	}
	for range 3 {
		socket.Try("import os; os._exit(1)")
	}
	socket.Expect("work", "'a day'")
	g.Call(t, "POST", "/api/kernels/"+id+"/restart", nil).Expect(200)
	socket.Try("import os; os._exit(1)")
	socket.Expect("'work' in dir()", "False")
}
