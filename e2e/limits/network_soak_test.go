//go:build soak

package limits_test

import (
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func TestAConnectionInUseIsNotCutUnasked(t *testing.T) {
	rule, url, _ := index(t)
	g := harness.Start(t, "--allow", rule, "--allow-private=127.0.0.1", "--auto-checkpoint-after=200ms", "--hibernate-after=4s")
	id := g.Session(t, nil)
	socket := g.Connect(t, id)
	socket.Run(`import http.client, threading
connection, done, failures = http.client.HTTPConnection("` + strings.TrimPrefix(url, "http://") + `"), threading.Event(), []
def ask(): connection.request("GET", "/"); connection.getresponse().read()
def poll():
    while not done.wait(0.5): ask()
threading.excepthook = failures.append
ask(); poller = threading.Thread(target=poll); poller.start()`)
	isSaved := func(id string) bool {
		saved, _ := g.Call(t, "GET", "/v1/sessions/"+id, nil).Object()["last_saved"].(object)
		return saved["execution"] != nil && saved["execution"] != 0.0
	}
	later := g.Session(t, nil)
	g.Connect(t, later).Run("x = 1")
	harness.Eventually(t, "a session that was used later sleeps", func() bool { return g.State(t, later) == "hibernated" })
	if state := g.State(t, id); state != "idle" {
		t.Fatalf("the session with traffic is %s", state)
	}
	harness.Eventually(t, "it is saved with its connection open", func() bool { return isSaved(id) })
	socket.Expect("done.set(); poller.join(); ask(); connection.close(); failures", "[]")
	socket.Run("ask()")
	harness.Eventually(t, "it sleeps with a silent connection", func() bool { return g.State(t, id) == "hibernated" })
	harness.Contains(t, socket.Run("pass").Stderr, "closed its connections")
}
