package snapshots_test

import (
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/session"
)

func awaitSleep(t *testing.T, g *harness.Gateway, id string) {
	t.Helper()
	harness.Eventually(t, "the session sleeps", func() bool { return g.State(t, id) == "hibernated" })
}

func TestOnlyAnIdleSessionSleepsAndOnlyRealUseWakesIt(t *testing.T) {
	g := harness.Start(t, "--hibernate-after=2s")
	training, awake, waiting := g.Session(t, nil), g.Session(t, object{"keep_awake": true}), g.Session(t, nil)
	trainer := g.Connect(t, training)
	trainer.Run("import threading\ndone = False\ndef train():\n    while not done: pass\nthreading.Thread(target=train).start()")
	sleeper := g.Connect(t, waiting)
	sleeper.Execute("import time; print(flush=True); time.sleep(1000)")
	sleeper.UntilType("stream")
	others := g.Entries("sandboxes")

	id := g.Session(t, nil)
	socket := g.Connect(t, id)
	socket.Run("import subprocess; g = (i for i in range(9)); next(g); child = subprocess.Popen(['cat'], stdin=-1, stdout=-1)")
	awaitSleep(t, g, id) // it was the last to be used, so the others have had their chance
	if got := g.State(t, training) + g.State(t, awake) + g.State(t, waiting); got != "idleidlebusy" || len(g.Entries("sandboxes")) != len(others) {
		t.Fatalf("the others are %s, in %v", got, g.Entries("sandboxes"))
	}

	returning := g.Connect(t, id)
	if info := returning.Await(returning.Send(harness.Request("shell", "kernel_info_request", nil))).Reply; info["implementation"] != "ipython" {
		t.Errorf("kernel_info %v", info)
	}
	g.Call(t, "GET", "/api/kernels/"+id, nil).Expect(200, `"execution_state":"idle"`)
	g.Call(t, "POST", "/api/kernels/"+id+"/interrupt", nil).Expect(204)
	if len(g.History(t, id)) != 1 || g.Variables(t, id)["g"].Type != "generator" || g.State(t, id) != "hibernated" {
		t.Fatal("a sleeping session's records can't be read, or polling woke it")
	}
	socket.Expect("next(g), child.communicate(b'alive')[0]", "(1, b'alive')")
	checkClock(t, socket)

	trainer.Run("done = True")
	g.Call(t, "PATCH", "/v1/sessions/"+awake, object{"keep_awake": false}).Expect(200)
	awaitSleep(t, g, training)
	awaitSleep(t, g, awake)
}

func TestAStopHibernatesEverythingAndARebootLosesNothing(t *testing.T) {
	g := harness.Start(t, "--on-stop=hibernate", "--pool-memory=1GiB", "--pool-size=1")
	idle, busy := g.Session(t, nil), g.Session(t, nil)
	g.Connect(t, idle).Run("x = 41")
	socket := g.Dial(t, busy, "session_id=lab")
	cell := socket.Execute("import time\ntry:\n print('begun', flush=True); time.sleep(1000)\nexcept KeyboardInterrupt:\n print('ended')")
	socket.UntilType("stream")
	sandboxes := g.Entries("sandboxes")
	g.Stop(t)
	if traces := g.Traces(sandboxes...); len(traces)+len(g.Entries("sandboxes")) > 0 {
		t.Fatalf("a reboot would have something to end: %v", traces)
	}
	g.Args = append(g.Args, "--on-stop=keep", "--pool-memory=0")
	g.Run(t)
	socket = g.Dial(t, busy, "session_id=lab")
	g.Call(t, "POST", "/api/kernels/"+busy+"/interrupt", nil).Expect(204) // as a rule, while it wakes by itself
	socket.Await(cell)
	if e := g.History(t, busy)[0]; e.Status != session.StatusOK || e.Outputs[0].Text != "begun\nended\n" {
		t.Errorf("the cell that slept: %+v", e)
	}
	socket = g.Connect(t, idle)
	socket.Await(socket.Send(harness.Request("shell", "kernel_info_request", nil)))
	if state := g.State(t, idle); state != "hibernated" {
		t.Errorf("the idle session is %s", state)
	}
	socket.Expect("x + 1", "42")
}
