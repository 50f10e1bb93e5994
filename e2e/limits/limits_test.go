package limits_test

import (
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/session"
)

func limited(t *testing.T, limits object) (*harness.Gateway, string, *harness.Socket) {
	t.Helper()
	g := harness.Shared(t)
	id := g.Session(t, object{"limits": limits})
	return g, id, g.Connect(t, id)
}

// untilTold runs a cell until the gateway's notice comes, and then interrupts it.
func untilTold(t *testing.T, g *harness.Gateway, id string, socket *harness.Socket, code, notice string) {
	t.Helper()
	cell := socket.Execute(code)
	socket.Until(func(m harness.Message) bool {
		text, _ := m.Content["text"].(string)
		if m.Type() == "execute_reply" {
			t.Fatalf("the cell ended without %q: %v", notice, m.Content)
		}
		return strings.Contains(text, notice)
	})
	g.Call(t, "POST", "/api/kernels/"+id+"/interrupt", nil).Expect(204)
	socket.Await(cell)
}

func TestTheStrictProfileRunsIPythonAndNamesEachLimit(t *testing.T) {
	g := harness.Shared(t)
	g.Call(t, "POST", "/v1/sessions", object{"profile": "strict", "limits": object{"memory_bytes": "1GiB"}}).Expect(400, "memory_bytes can be at most 512 MiB")
	g.Call(t, "POST", "/v1/sessions", object{"profile": "strict", "lifetime": 3600}).Expect(400, "limit on lifetime is 30m")
	g.Call(t, "POST", "/v1/sessions", object{"profile": "lax"}).Expect(400, "default, strict")
	id := g.Session(t, object{"profile": "strict", "limits": object{"disk_bytes": "80MiB", "disk_bytes_per_second": "20MiB"}})
	socket := g.Connect(t, id)
	socket.Expect("import os, pandas as pd, threadpoolctl; pd.Series([1]).plot(); os.cpu_count(), {p['num_threads'] for p in threadpoolctl.threadpool_info()}", "(1, {1})")
	harness.Contains(t, socket.Run("!cp /bin/true /tmp/t; /tmp/t").Stdout, "Permission denied")

	for code, notice := range map[string]string{
		"with open('big', 'wb') as f: f.seek(51 << 20); f.write(b'x')":                                                             "limit on file size is 50 MiB",
		"def leak(): files = [open('/dev/null') for _ in range(999)]\ntry: leak()\nexcept OSError as e: print(e)":                  "limit on open files is",
		"import threading\ngo = threading.Event()\ntry:\n while True: threading.Thread(target=go.wait).start()\nfinally: go.set()": "limit on processes is",
		"print('x' * 2_000_000)": "limit on output size is 1 MiB",
	} {
		harness.Contains(t, socket.Try(code).Stderr, notice)
	}
	harness.Contains(t, socket.Try("#"+strings.Repeat(" ", 256<<10)).Error, "limit on code size is 256 KiB")
	harness.Contains(t, socket.Try("try:\n for n in 'ab': open(n, 'wb').write(bytes(45 << 20))\nfinally: os.system('rm a b')").Stderr, "limit on disk is 80 MiB")
	untilTold(t, g, id, socket, "import time\nhog = []\nwhile True: hog.append(b'x' * (5 << 20)); time.sleep(0 if len(hog) < 50 else 0.3)", "of its memory limit of 512 MiB")
}

func TestThrottlingIsExplained(t *testing.T) {
	g, id, socket := limited(t, object{"cpus": 0.1}) // less than its share of a busy machine
	untilTold(t, g, id, socket, "while True: pass", "limit on CPUs is 0.1")
}

func TestTimeLimitsAreEnforcedFromOutside(t *testing.T) {
	g, id, socket := limited(t, object{"execution_seconds": 5})
	answer := socket.Try("x = 1\nwhile True: pass")
	harness.Contains(t, answer.Stderr, "time limit of 5s")
	socket.Expect("x", "1")
	answer = socket.Try("import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)\nwhile True: pass")
	harness.Contains(t, answer.Error, "time limit of 5s", "kernel was killed")
	if history := g.History(t, id); history[0].Status != session.StatusTimeout || history[2].Status != session.StatusTimeout {
		t.Errorf("history %+v", history)
	}
	path := "/v1/sessions/" + id
	g.Call(t, "PATCH", path, object{"limits": object{"execution_seconds": 6}}).Expect(400, "at most 5s")
	g.Call(t, "PATCH", path, object{"limits": object{"memory_bytes": "1GiB"}}).Expect(400, "fixed")
}

func TestCPUTimeAddsUpOverASessionsLife(t *testing.T) {
	g, id, socket := limited(t, nil)
	path := "/v1/sessions/" + id
	used := func() float64 { return g.Call(t, "GET", path, nil).Object()["usage"].(object)["cpu_seconds"].(float64) }
	socket.Run("import subprocess; subprocess.Popen(['sh', '-c', 'while :; do :; done'])")
	harness.Eventually(t, "a background process has used a second", func() bool { return used() > 1 })
	g.Call(t, "POST", path+"/reset", nil).Expect(200)
	if used() < 1 {
		t.Fatal("a reset cleared the CPU time")
	}
	g.Call(t, "PATCH", path, object{"limits": object{"cpu_seconds": int(used()) + 3}}).Expect(200)
	harness.Contains(t, socket.Try("while True: pass").Error, "limit on total CPU time")
	g.Call(t, "POST", path+"/restart", nil).Expect(409, "limit on total CPU time")
	if sandboxes := g.State(t, id); sandboxes != "dead" {
		t.Fatalf("the session is %s", sandboxes)
	}
}

func TestLifetimeAndIdleTimeEndASessionAndSayWhy(t *testing.T) {
	g, id, socket := limited(t, nil)
	idle := g.Session(t, object{"limits": object{"idle_seconds": 1}})
	cell := socket.Execute("import time; print(flush=True); time.sleep(1000)")
	socket.UntilType("stream")
	g.Call(t, "PATCH", "/v1/sessions/"+id, object{"limits": object{"lifetime_seconds": 1}}).Expect(200)
	harness.Contains(t, socket.Await(cell).Error, "limit on lifetime, 1s")
	harness.Eventually(t, "the idle session has ended", func() bool {
		return strings.Contains(g.Call(t, "GET", "/api/kernels/"+idle, nil).Text(), "limit on idle time, 1s")
	})
}

func TestOutputRateAndHistorySize(t *testing.T) {
	g, id, socket := limited(t, object{"output_bytes_per_second": "100KiB", "history_bytes": "200KiB"})
	answer := socket.Run("for _ in range(100): display({'text/plain': 'x' * 50_000}, raw=True)")
	harness.Contains(t, answer.Stderr, "limit on output rate is 100 KiB a second", "limit on history size is 200 KiB")
	if recorded := len(g.History(t, id)[0].Outputs); recorded < 4 || recorded > 6 || len(answer.Messages) > 60 {
		t.Errorf("%d outputs were recorded, and %d messages sent", recorded, len(answer.Messages))
	}
}

func TestANeighbourAnswersAndTheGatewayStaysSmallUnderAbuse(t *testing.T) {
	g := harness.Start(t, "--profile=strict", "--disk=100MiB", "--execution-time=10m")
	neighbour := g.Connect(t, g.Session(t, nil))
	var abusers []string
	for _, code := range []string{
		"import os\nwhile True:\n try: os.fork()\n except OSError: pass",
		"hog = []\nwhile True: hog.append(b'x' * (1 << 20))",
		"import itertools\nfor i in itertools.count():\n try: open(str(i % 50), 'ab').write(bytes(1 << 20))\n except OSError: pass",
		"while True: print('x' * 10_000)",
	} {
		id := g.Session(t, nil)
		g.Connect(t, id).Execute(code) // and never reads
		abusers = append(abusers, id)
	}
	harness.Eventually(t, "the hog has been refused", func() bool {
		neighbour.Expect("1+1", "2")
		if heap := g.Metric(t, "go_memstats_heap_inuse_bytes"); heap > 100<<20 {
			t.Fatalf("the gateway's heap is %.0f MiB", heap/(1<<20))
		}
		history := g.History(t, abusers[1])
		return len(history) == 1 && history[0].Error != nil && strings.Contains(history[0].Error.Value, "limit on memory is 512 MiB")
	})
	sandboxes := g.Entries("sandboxes")
	for _, id := range abusers {
		g.Call(t, "DELETE", "/v1/sessions/"+id, nil).Expect(204)
	}
	if neighbour.Expect("1+1", "2"); len(g.Entries("sandboxes")) != 1 {
		t.Errorf("of %v there remain %v", sandboxes, g.Entries("sandboxes"))
	}
}

func TestAFullNodeSaysWhenToComeBack(t *testing.T) {
	g := harness.Start(t, "--live-memory=300MiB", "--max-sessions=2")
	holder := g.Session(t, object{"keep_awake": true})
	g.Connect(t, holder).Run("ballast = b'x' * (300 << 20)")
	harness.Eventually(t, "the memory has been measured", func() bool {
		return g.Call(t, "GET", "/v1/sessions/"+holder, nil).Object()["usage"].(object)["memory_bytes"].(float64) > 300<<20
	})
	if refusal := g.Call(t, "POST", "/api/kernels", nil).Expect(503, "memory is full"); refusal.Header.Get("Retry-After") == "" {
		t.Error("no Retry-After")
	}
	g.Call(t, "PATCH", "/v1/sessions/"+holder, object{"keep_awake": false}).Expect(200)
	harness.Eventually(t, "a start finds room", func() bool { return g.Call(t, "POST", "/api/kernels", nil).Status == 201 })
	g.Call(t, "POST", "/api/kernels", nil).Expect(503, "limit of 2 sessions")
}

func TestAForkCannotOutliveItsParentsLimit(t *testing.T) {
	g, id, _ := limited(t, object{"lifetime_seconds": 3600})
	forked := g.Call(t, "POST", "/v1/sessions/"+id+"/fork", nil).Expect(201).Object()["sessions"].([]any)[0].(object)
	extended := g.Call(t, "PATCH", "/v1/sessions/"+g.Own(t, forked["id"].(string)), object{"lifetime": 0}).Expect(200).Object()
	if parent := g.Call(t, "GET", "/v1/sessions/"+id, nil).Object(); extended["expires"] != parent["expires"] {
		t.Fatalf("the fork ends at %v, and its parent at %v", extended["expires"], parent["expires"])
	}
}

func TestAPublicationIsHeldToItsProfileAsItIsNow(t *testing.T) {
	g := harness.Start(t)
	g.Call(t, "POST", "/v1/sessions/"+g.Session(t, nil)+"/publish", object{"name": "old"}).Expect(201)
	tighten := func(flag string) harness.Response {
		g.Kill()
		g.Args = append(g.Args, flag)
		g.Run(t)
		return g.Call(t, "POST", "/v1/sessions", object{"image": "old"})
	}
	tighten("--execution-time=7s").Expect(201, `"execution_seconds":7`)
	tighten("--processes=100").Expect(409, "no longer allows it")
}

func TestAKernelThatMisbehavesCannotGrowTheGateway(t *testing.T) {
	g, id, socket := limited(t, nil)
	g.Call(t, "POST", "/v1/sessions/"+id+"/execute", object{"inputs": []string{"one"}, "code": "while True:\n try: input()\n except EOFError: pass"}).
		Expect(200, "keeps asking for input")
	socket.Run(`k = get_ipython().kernel; parent, ident = k.get_parent(), k._parent_ident["shell"]
k.session.send(k.shell_stream, "execute_reply", {"status": "ok", "junk": "x" * (20 << 20)}, parent, ident=ident)
for _ in range(100): k.session.send(k.stdin_socket, "input_request", {"prompt": ""}, parent, ident=ident)`)
	if peak := g.Metric(t, "go_memstats_heap_sys_bytes"); peak > 600<<20 {
		t.Fatalf("the gateway's heap reached %.0f MiB", peak/(1<<20))
	}
}

// On cgroup v1 only synced writes to a host folder are throttled.
func TestTheDiskRateIsExplained(t *testing.T) {
	g := harness.Shared(t)
	id := g.Session(t, object{"workspace": "default", "limits": object{"disk_bytes_per_second": "2MiB"}})
	untilTold(t, g, id, g.Connect(t, id), "import os\nf = open('f', 'wb', 0)\nwhile True: f.seek(0); f.write(bytes(256 << 10)); os.fsync(f)", "limit on disk rate is 2 MiB a second")
}

func TestTheLimitsOnConnections(t *testing.T) {
	rule, url, _ := index(t)
	g := harness.Start(t, "--allow", rule, "--allow-private=127.0.0.1")
	for limit, notice := range map[string]string{"connections": "limit of 2 open connections", "connections_per_second": "limit of 2 new connections a second"} {
		id := g.Session(t, object{"limits": object{limit: 2}})
		untilTold(t, g, id, g.Connect(t, id), "import socket, time, urllib.parse\nu = urllib.parse.urlsplit('"+url+
			"')\nheld = [socket.create_connection((u.hostname, u.port)) for _ in range(20)]\ntime.sleep(600)", notice)
	}
}
