package e2b_test

import (
	"net/http"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func TestFilesAndResultsThroughTheSDK(t *testing.T) { runSDK(t, harness.Shared(t), "files.test.js") }

// The Python SDK's synchronous client polls.
func TestPolledWatchers(t *testing.T) {
	g := harness.Shared(t)
	id, other := g.Session(t, nil), g.Session(t, nil)
	call := func(session, method string, body any) harness.Response {
		return g.Call(t, "POST", "/filesystem.Filesystem/"+method, body, "E2b-Sandbox-Id", session, "Content-Type", "application/json")
	}
	call(id, "CreateWatcher", harness.Object{"path": "absent"}).Expect(http.StatusNotFound, "not_found")
	watcher := call(id, "CreateWatcher", harness.Object{"path": "/tmp", "includeEntry": true}).Expect(http.StatusOK).Object()
	call(id, "GetWatcherEvents", watcher).Expect(http.StatusOK, `"events":[]`)
	call(id, "MakeDir", harness.Object{"path": "/tmp/made"}).Expect(http.StatusOK)
	var events harness.Response
	harness.Eventually(t, "an event", func() bool {
		events = call(id, "GetWatcherEvents", watcher).Expect(http.StatusOK)
		return len(events.Object()["events"].([]any)) > 0
	})
	events.Expect(http.StatusOK, `"name":"made"`, "EVENT_TYPE_CREATE", "FILE_TYPE_DIRECTORY")
	call(id, "GetWatcherEvents", watcher).Expect(http.StatusOK, `"events":[]`)
	call(other, "GetWatcherEvents", watcher).Expect(http.StatusNotFound, "no watcher")
	call(other, "RemoveWatcher", watcher).Expect(http.StatusNotFound)

	g.Call(t, "POST", "/v1/sessions/"+id+"/restart", nil).Expect(http.StatusOK)
	harness.Eventually(t, "the watcher's end", func() bool { return call(id, "GetWatcherEvents", watcher).Status == http.StatusBadGateway })
	call(id, "RemoveWatcher", watcher).Expect(http.StatusOK)
	call(id, "GetWatcherEvents", watcher).Expect(http.StatusNotFound)
}
