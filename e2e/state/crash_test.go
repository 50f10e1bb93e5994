package state_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/internal/redistest"
	"github.com/cellblock/cellblock/session"
)

// The cell counts until it is interrupted, so it spans the outages at any speed.
const counting = `import time
i = 0
try:
    while True:
        print(f"{i}\n", end="", flush=True); i += 1; time.sleep(0.002)
except KeyboardInterrupt:
    print("end")`

func TestACellOutlivesTheGateway(t *testing.T) {
	stores := []string{"embedded"}
	if harness.Soak {
		stores = append(stores, "redis")
	}
	for _, store := range stores {
		t.Run(store, func(t *testing.T) {
			g := harness.New(t)
			if store == "redis" {
				g.Args = append(g.Args, "--redis", redistest.Start(t).URL())
			}
			g.Run(t)
			id := g.Session(t, nil)
			socket := g.Dial(t, id, "session_id=lab")
			socket.Run("kept = 41")
			cell, queued := socket.Execute(counting), socket.Execute("runs = globals().get('runs', 0) + 1")
			harness.Eventually(t, "the cell has output", func() bool {
				history := g.History(t, id)
				return len(history) == 2 && len(history[1].Outputs) > 0
			})
			for round := range 3 {
				g.Kill()
				g.Run(t)
				socket = g.Dial(t, id, "session_id=lab")
				for range 5 + 20*round {
					socket.UntilType("stream")
				}
			}
			g.Call(t, "POST", "/api/kernels/"+id+"/interrupt", nil).Expect(204)
			socket.Await(cell)
			if status := socket.Await(queued).Reply["status"]; status != "ok" {
				t.Fatalf("the cell that was queued ended as %v", status)
			}
			socket.Expect("kept + 1, runs", "(42, 1)")

			var recorded session.Execution
			g.Call(t, "GET", "/v1/sessions/"+id+"/history/2", nil).Expect(200).Into(&recorded)
			var text strings.Builder
			for _, output := range recorded.Outputs {
				text.WriteString(output.Text)
			}
			lines := strings.Fields(text.String())
			for i, line := range lines[:len(lines)-1] {
				if line != fmt.Sprint(i) {
					t.Fatalf("line %d of the history is %q", i, line)
				}
			}
			variables := g.Variables(t, id)
			// The interrupt may land between a print and its count.
			if count := variables["i"].Preview; (count != fmt.Sprint(len(lines)-1) && count != fmt.Sprint(len(lines)-2)) ||
				lines[len(lines)-1] != "end" || recorded.Status != session.StatusOK || variables["kept"].Preview != "41" {
				t.Fatalf("%d lines, status %s, variables %+v", len(lines), recorded.Status, variables)
			}
		})
	}
}

func TestCellsRunWhileRedisIsDown(t *testing.T) {
	redis := redistest.Start(t)
	g := harness.Start(t, "--redis", redis.URL())
	id := g.Session(t, nil)
	socket := g.Connect(t, id)
	socket.Run("before = 1")
	g.History(t, id)
	redis.Stop()
	for i := range 20 {
		socket.Expect(fmt.Sprintf("during = %d; during", i), fmt.Sprint(i))
	}
	g.Connect(t, g.Session(t, nil)).Expect("1+1", "2")
	g.Call(t, "GET", "/v1/sessions/"+id+"/history", nil).Expect(503)
	redis.Restart()
	harness.Eventually(t, "the store is back", func() bool { return g.Call(t, "GET", "/v1/sessions/"+id+"/history", nil).Status == 200 })
	if history, variables := g.History(t, id), g.Variables(t, id); len(history) != 21 || variables["during"].Preview != "19" || variables["before"].Preview != "1" {
		t.Fatalf("%d executions, variables %+v", len(history), variables)
	}
}

func TestAStartOnTheWrongStoreIsRefusedAndCostsNothing(t *testing.T) {
	redis := redistest.Start(t)
	g := harness.Start(t, "--redis", redis.URL())
	id := g.Session(t, nil)
	g.Connect(t, id).Run("x = 41")
	g.Stop(t)
	said, err := exec.CommandContext(t.Context(), harness.Binary(t), "serve", "--listen=127.0.0.1:0", "--data-dir", g.DataDir, "--redis", redistest.Start(t).URL()).CombinedOutput()
	if harness.Contains(t, string(said), "another Redis store", "store-id"); err == nil {
		t.Fatal("the gateway exited with 0")
	}
	g.Run(t)
	g.Connect(t, id).Expect("x + 1", "42")
}

func TestWhatAnAbsentClientMissedOutlivesAStop(t *testing.T) {
	g := harness.Start(t)
	id := g.Session(t, nil)
	socket := g.Dial(t, id, "session_id=lab")
	cell := socket.Execute("import time\ntry:\n print('begun', flush=True); time.sleep(1000)\nexcept KeyboardInterrupt:\n print('ended')")
	socket.UntilType("stream")
	_ = socket.Conn.Close()
	harness.Eventually(t, "the drop is seen", func() bool {
		return strings.Contains(g.Call(t, "GET", "/api/kernels/"+id, nil).Text(), `"connections":0`)
	})
	g.Call(t, "POST", "/api/kernels/"+id+"/interrupt", nil).Expect(204)
	harness.Eventually(t, "the cell ends", func() bool { return g.History(t, id)[0].Status == session.StatusOK })
	for range 2 {
		g.Stop(t)
		g.Run(t)
	}
	if answer := g.Dial(t, id, "session_id=lab").Await(cell); answer.Stdout != "ended\n" || answer.Reply["status"] != "ok" || len(g.Entries("letters")) > 0 {
		t.Fatalf("the client got %q and %v, and %v is left", answer.Stdout, answer.Reply, g.Entries("letters"))
	}
}

func TestARestartedGatewayRemovesOrphansAndReplacesLostSandboxes(t *testing.T) {
	g := harness.Start(t, "--pool-memory=1GiB", "--pool-size=1")
	id := g.Session(t, nil)
	g.Connect(t, id).Run("x = 1")
	harness.Eventually(t, "a warm kernel waits", func() bool { return g.Call(t, "GET", "/v1/node", nil).Object()["warm_kernels"] == 1.0 })
	g.Kill()
	g.Args = append(g.Args, "--pool-memory=0")
	g.Run(t)
	if sandboxes := g.Entries("sandboxes"); len(sandboxes) != 1 {
		t.Fatalf("sandboxes %v", sandboxes)
	}
	g.Stop(t)
	g.Reboot(t)
	g.Run(t)
	answer := g.Connect(t, id).Run("'x' in dir()")
	if harness.Contains(t, answer.Stderr, "sandbox ended", "variables and files are gone"); answer.Result != "False" {
		t.Fatal(answer.Result)
	}
}
