//go:build soak

package snapshots_test

import (
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func TestARequestThatSleepOvertakesIsAnswered(t *testing.T) {
	g, id, socket := harness.Open(t)
	request := socket.Send(harness.Request("shell", "unanswered_request", object{}))
	socket.Run("1")
	g.Call(t, "POST", "/v1/sessions/"+id+"/hibernate", nil).Expect(200)
	harness.Contains(t, socket.Await(request).Error, "went to sleep")
}

func TestADeadKernelsSnapshotDoesNotReplaceTheLastGoodOne(t *testing.T) {
	g, id, socket := harness.Open(t)
	socket.Run("work = 'a day'")
	g.Call(t, "POST", "/v1/sessions/"+id+"/checkpoints", nil).Expect(201)
	for _, save := range []string{"/checkpoints", "/hibernate"} {
		socket.Run("import os; os.chdir = lambda path: os._exit(1)") // the kernel calls it just before a snapshot
		g.Call(t, "POST", "/v1/sessions/"+id+save, nil).Expect(409, "the kernel died")
		socket.Until(func(m harness.Message) bool { return m.Content["execution_state"] == "restarting" })
		socket.Expect("work", "'a day'")
	}
}

func TestMemoryPressurePutsTheLeastRecentlyUsedToSleep(t *testing.T) {
	g := harness.Start(t, "--live-memory=650MiB")
	older, newer := g.Session(t, nil), g.Session(t, nil)
	g.Connect(t, older).Run("ballast = b'x' * (300 << 20)")
	g.Connect(t, newer).Run("ballast = b'x' * (300 << 20)")
	awaitSleep(t, g, older)
	if state := g.State(t, newer); state != "idle" {
		t.Fatalf("the newer session is %s", state)
	}
}
