package agent

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func TestResult(t *testing.T) {
	c := open(t)
	r := c.run("import subprocess, sys\nsubprocess.run('mkdir d; echo hi >d/f', shell=True)\nprint(input()); print('e', file=sys.stderr); 6 * 7", "inputs", []string{"é"})
	c.expect(`["ok","kept","é\n","e\n","42",[{"path":"/workspace/d/f","change":"created","size":3}],"subprocess",true]`,
		r.Status, r.State, r.Stdout, r.Stderr, r.Value, r.Files, r.Warnings[0].Kind, r.PeakMemoryBytes > 10<<20)
	harness.Contains(t, c.g.Log(), "code has a warning")
	c.call("POST", "/hibernate", nil).Expect(200)
	r = c.run("open('d/f', 'a').write('x'); del sys; input()")
	c.expect(`["error",false,["sys"],[{"path":"/workspace/d/f","change":"changed","size":4}]]`,
		r.Status, strings.Contains(fmt.Sprint(r.Error, r.Outputs), "\x1b"), r.Variables.Removed, r.Files)
	r = c.run("from IPython.display import clear_output\nprint('old'); clear_output(wait=True)\nd = display(1, display_id=True); d.update(2)\nfor i in range(3): print(f'\\r{i}', end='', flush=True)")
	c.expect(`[2,"2","2"]`, len(r.Outputs), r.Outputs[0].Data["text/plain"], r.Stdout)

	r = c.run("print('head' + 'x' * 3_000_000 + 'tail')")
	c.expect(`[true,"head","tail\n"]`, len(r.Stdout) <= 1<<20, r.Stdout[:4], r.Stdout[len(r.Stdout)-5:])
	c.expect(`[true]`, strings.Count(c.call("GET", r.Truncated.URL, nil).Text(), "xxxxx") == 600_000)
	r = c.run("kept = 1\nwhile True: print('y' * 1000)", "timeout", 4, "max_output_bytes", 2000)
	c.expect(`["timeout","kept",true,true,"1"]`, r.Status, r.State, r.Truncated != nil, len(r.Stdout) < 2100, c.run("kept").Value)
	r = c.run("import signal, time; signal.signal(2, signal.SIG_IGN); kept = 2; open('g', 'w'); time.sleep(600)", "timeout", 1, "atomic", true)
	c.expect(`["timeout",true,"(1, False)"]`, r.Status, r.State != "kept" && r.State != "lost", c.run("import os; kept, os.path.exists('g')").Value)

	for body, cause := range map[string]string{`{}`: "needs code", `{"code":"","timeout":0}`: "timeout", `{"code":"","atomc":true}`: "atomc"} {
		c.call("POST", "/execute", body).Expect(400, cause)
	}
	c.expect(`["'b'"]`, c.result("POST", "/v1/execute", object{"code": "import os; os.environ['A']", "env": object{"A": "b"}}).Value)
	harness.Eventually(t, "the fresh session is gone", func() bool { return len(c.call("GET", "/v1/sessions", nil).Object()["sessions"].([]any)) == 1 })
}

func TestAwkwardValues(t *testing.T) {
	c := open(t)
	c.run("class Loops:\n def __repr__(s):\n  while True: pass\nclass Raises:\n def __repr__(s): raise KeyError('no')")
	r := c.run("a, b, me = Loops(), Raises(), []; me.append(me); me")
	c.expect(`["ok",3,"[[...]]"]`, r.Status, len(r.Variables.Added), r.Value)
	c.expect(`["timeout"]`, c.run("a", "timeout", 0.5).Status)
	c.call("POST", "/execute", object{"code": "b"}).Expect(200, `"ename":"KeyError"`)
	r = c.run("import numpy; big = numpy.zeros(1 << 27); del numpy")
	c.expect(`[1073741824]`, r.Variables.Added[0].Size)
	r = c.run(`import os, pandas as pd
open(b'\xff', 'w').close(); s = '\ud800'; print('\udcff', flush=True); print('<' + s + '>')
t = pd.DataFrame({'c': pd.Series([s], dtype=object)})
display({'text/x-odd': 5}, raw=True); raise ValueError()`)
	c.expect(`["ValueError",true,"/workspace/�"]`, r.Error.Name, strings.HasPrefix(r.Stdout, "�\n<"), r.Files[0].Path)
	c.call("GET", "/variables/t", nil).Expect(200, `\\ud800`)
	validate(t, c.call("GET", "/notebook", nil).Expect(200).Body)

	r = c.run("import threading; go = threading.Event(); late = threading.Thread(target=lambda: (go.wait(), print('la' + 'te!', flush=True))); late.start()")
	c.expect(`["ok","","5"]`, r.Status, r.Stdout, c.run("go.set(); late.join(); 5").Value)
	harness.Eventually(t, "the history has the thread's output", func() bool { return strings.Contains(c.call("GET", "/history", nil).Text(), "late!") })

	c.expect(`[10000]`, len(c.run("globals().update({f'v{i}': i for i in range(10_000)})").Variables.Added))
	context := c.call("GET", "/context?max_bytes=2000", nil).Expect(200, "Variables:", "more\n", "Imports:", "Loops", "Recent cells:", "ValueError")
	c.expect(`[true]`, len(context.Body) <= 2000)
}

func TestLoneSurrogates(t *testing.T) {
	c := open(t)
	r := c.run(`s = '\ud800'; display({'application/json': {s: s}}, raw=True); raise ValueError(s)`)
	c.expect(`["ValueError",2]`, r.Error.Name, len(r.Outputs))
}

func TestFiftyCallers(t *testing.T) {
	c := open(t)
	var callers sync.WaitGroup
	for i := range 50 {
		callers.Go(func() {
			r := c.run(fmt.Sprintf("print(%d); assert %[1]d %% 10", i))
			c.expect(fmt.Sprintf(`["%d\n",%t]`, i, i%10 != 0), r.Stdout, r.Status == "ok")
		})
	}
	callers.Wait()
}

func TestBackgroundCancelAndResume(t *testing.T) {
	c := open(t)
	first := "/executions/" + c.run("import time; display('one'); display('two'); print('go', flush=True); time.sleep(600)", "background", true, "timeout", 600).ID
	harness.Eventually(t, "it prints", func() bool { return c.result("GET", first, nil).Stdout == "go\n" })
	second, third := c.run("ran = 1", "background", true), c.run("'ran' in globals()", "background", true)
	c.expect(`["queued","cancelled","running"]`, second.Status, c.result("POST", "/executions/"+second.ID+"/cancel", nil).Status, c.result("GET", first, nil).Status)
	c.expect(`["cancelled","False"]`, c.result("POST", first+"/cancel", nil).Status, c.result("GET", "/executions/"+third.ID+"?wait=90", nil).Value)
	events := c.call("GET", first+"/events", nil, "Last-Event-ID", "1").Expect(200, "id: 2\nevent: output\n", "event: result\n").Text()
	c.expect(`[false]`, strings.Contains(events, "id: 1\n"))
	c.call("POST", "/execute", object{"code": "print(1)", "stream": true}).Expect(200, "event: started", "id: 1\nevent: output", `"stdout":"1\n"`)
	c.call("GET", "/executions/none", nil).Expect(404)
}

func TestAKeyRunsOnceEvenAcrossARestart(t *testing.T) {
	c := openOn(t, harness.Start(t))
	c.run("n = 0")
	body, key := object{"code": "n += 1; n"}, []string{"Idempotency-Key", "k"}
	var retries sync.WaitGroup
	for range 8 {
		retries.Go(func() { c.expect(`["1"]`, c.result("POST", "/execute", body, key...).Value) })
	}
	retries.Wait()
	c.call("POST", "/execute", object{"code": "n += 2"}, key...).Expect(409, "another request")
	plain := "/executions/" + c.run("'plain'").ID
	c.g.Kill()
	c.g.Run(t)
	c.call("POST", "/execute", object{"code": "n += 2"}, key...).Expect(409, "another request")
	r := c.result("POST", "/execute", body, key...)
	c.expect(`["1",true,"1","'plain'"]`, r.Value, r.FromHistory, c.run("n").Value, c.result("GET", plain, nil).Value)

	r = c.run("print('secret')")
	c.call("DELETE", fmt.Sprint("/history/", r.Number), nil).Expect(204)
	for _, path := range []string{"/executions/" + r.ID, "/history", "/notebook", "/context"} {
		c.expect(`[false]`, strings.Contains(c.call("GET", path, nil).Expect(200).Text(), "secret"))
	}
}
