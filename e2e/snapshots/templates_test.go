package snapshots_test

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/cellblock/cellblock/e2e/harness"
)

func TestClonesOfATemplateDiffer(t *testing.T) {
	g, seen := harness.Shared(t), map[string]bool{}
	for range 2 {
		socket := g.Connect(t, g.Session(t, nil))
		socket.Expect("[n for n in ('np', 'numpy', 'pd', 'pandas', 'plt', 'matplotlib') if n in globals()], get_ipython().kernel.preloaded is not None", "([], True)")
		socket.Run("import random, numpy, uuid, secrets, tempfile, time")
		for _, code := range []string{"random.random()", "numpy.random.rand()", "numpy.random.default_rng().random()", "uuid.uuid4()", "secrets.token_hex()", "tempfile.mktemp()"} {
			answer := socket.Run(code)
			for _, value := range []string{answer.Result, fmt.Sprint(answer.Messages[0].Header["msg_id"])} {
				if seen[value] {
					t.Errorf("%s repeats in a clone, at %s", value, code)
				}
				seen[value] = true
			}
		}
		checkClock(t, socket)
	}
}

func checkClock(t *testing.T, socket *harness.Socket) {
	t.Helper()
	before := time.Now()
	inside, _ := strconv.ParseInt(socket.Run("import time; time.time_ns()").Result, 10, 64)
	if clock := time.Unix(0, inside); clock.Before(before.Add(-50*time.Millisecond)) || clock.After(time.Now().Add(50*time.Millisecond)) {
		t.Errorf("the sandbox's clock says %v at %v", clock, before)
	}
}

func TestPooledAndColdKernelsTakeTheSessionsSettingsAlike(t *testing.T) {
	g := harness.Start(t, "--pool-memory=1GiB", "--pool-size=1")
	const code = "import os, time; os.getcwd(), os.popen('echo -n $NAME').read(), time.tzname[0], os.path.exists('used'), open('used', 'w').close()"
	for _, extra := range []string{"PLAIN", "OMP_NUM_THREADS"} { // the second is read at start, so needs a cold kernel
		harness.Eventually(t, "a warm kernel waits", func() bool { return g.Call(t, "GET", "/v1/node", nil).Object()["warm_kernels"] == 1.0 })
		warm := g.Entries("sandboxes")
		id := g.Session(t, object{"cwd": "a/b", "env": object{"NAME": "é x", "TZ": "Asia/Tokyo", extra: "1"}})
		g.Connect(t, id).Expect(code, "('/workspace/a/b', 'é x', 'JST', False, None)")
		g.Call(t, "DELETE", "/v1/sessions/"+id, nil).Expect(204)
		if wasWarm := len(g.Traces(warm...)) == 0; wasWarm != (extra == "PLAIN") {
			t.Errorf("with %s, the warm kernel was used: %v", extra, wasWarm)
		}
	}
}
