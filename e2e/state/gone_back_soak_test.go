//go:build soak

package state_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func TestAnEmbeddedStoreThatGoesBackCostsNoSession(t *testing.T) {
	t.Parallel()
	g := harness.Start(t)
	path := func(name string) string { return filepath.Join(g.DataDir, name) }
	backUp := func() (restore func()) {
		content, err := os.ReadFile(path("store.db"))
		check(t, err)
		return func() { check(t, os.WriteFile(path("store.db"), content, 0o600)) }
	}
	id := g.Session(t, nil)
	g.Stop(t)
	restoreOlder := backUp()
	g.Run(t)
	g.Connect(t, id).Run("x = 41")
	g.Call(t, "POST", "/v1/sessions/"+id+"/hibernate", nil).Expect(200)
	live := g.Session(t, nil)
	g.Connect(t, live).Run("y = 1")
	check(t, os.Remove(path("store.db")))
	g.Stop(t)
	restoreNewer, held := backUp(), slices.Concat(g.Entries("snapshots"), g.Entries("sandboxes"))
	runAndKeepAll := func() {
		t.Helper()
		g.Run(t)
		for _, name := range held {
			if !slices.Contains(slices.Concat(g.Entries("snapshots"), g.Entries("sandboxes")), name) {
				t.Fatalf("%s was swept", name)
			}
		}
	}

	restoreOlder()
	runAndKeepAll()
	if x := g.Variables(t, id)["x"].Preview; x != "41" || g.State(t, id) != "hibernated" {
		t.Fatalf("x is %q, and the session is %s", x, g.State(t, id))
	}
	g.Stop(t)

	// An earlier release's data folder has no copy of the records.
	check(t, os.Remove(path("spare.db")))
	restoreOlder()
	harness.Contains(t, g.RunAndFail(t), "older than the data folder", "store-id")
	check(t, os.Remove(path("store.db")))
	check(t, os.Remove(path("store-id")))
	for range 2 {
		runAndKeepAll()
		g.Call(t, "GET", "/v1/sessions/"+id, nil).Expect(404)
		g.Stop(t)
	}
	harness.Contains(t, g.Log(), "strays.json")
	restoreNewer()
	check(t, os.Remove(path("store-id")))
	g.Run(t)
	g.Connect(t, id).Expect("x + 1", "42")
	g.Connect(t, live).Expect("y", "1")
	if history := g.History(t, id); history[0].Code != "x = 41" || slices.Contains(g.Entries(""), "strays.json") {
		t.Fatalf("the history is %+v, and the data folder has %v", history, g.Entries(""))
	}
}
