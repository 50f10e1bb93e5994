package state_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/internal/redistest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestARedisThatGoesBackCostsNoSession(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--appendonly", "no")
	client := redis.NewClient(&redis.Options{Network: "unix", Addr: server.Socket()})
	defer client.Close()
	g := harness.Start(t, "--redis", server.URL())
	old, deleted := g.Session(t, nil), g.Session(t, nil)
	g.Connect(t, old).Run("x = 1")
	g.History(t, old)
	check(t, client.Save(t.Context()).Err())

	g.Call(t, "DELETE", "/v1/sessions/"+deleted, nil).Expect(204)
	g.Connect(t, old).Run("x = 2; open('report', 'w').write('kept')")
	g.Call(t, "POST", "/v1/sessions/"+old+"/hibernate", nil).Expect(200)
	g.Call(t, "POST", "/v1/sessions/"+old+"/publish", object{"name": "two"}).Expect(201)
	live := g.Session(t, object{"record": true})
	g.Connect(t, live).Run("x = 3")
	areWhole := func() {
		t.Helper()
		if a, b := g.Variables(t, old)["x"].Preview, g.Variables(t, live)["x"].Preview; a != "2" || b != "3" || len(g.Entries("recordings")) != 1 {
			t.Fatalf("x is %q and %q, and the recordings are %v", a, b, g.Entries("recordings"))
		}
		if history := g.History(t, old); len(history) != 2 || !history[1].Lost {
			t.Fatalf("the history is %+v", history)
		}
		g.Call(t, "GET", "/v1/sessions/"+deleted, nil).Expect(404)
		g.Call(t, "GET", "/v1/publications", nil).Expect(200, `"two"`)
	}

	g.Stop(t)
	server.Restart()
	g.Run(t)
	areWhole()
	g.Call(t, "GET", "/v1/sessions/"+old+"/history", nil).Expect(200, "x = 1", "HistoryLostError")

	check(t, client.FlushAll(t.Context()).Err())
	areWhole()
	g.Stop(t)
	check(t, client.Del(t.Context(), "cellblock:record:"+old).Err()) // as if it were evicted
	g.Run(t)
	areWhole()

	g.Stop(t)
	check(t, client.FlushAll(t.Context()).Err())
	harness.Contains(t, g.RunAndFail(t), "emptied", "store-id", "go on with their variables")
	check(t, os.Remove(filepath.Join(g.DataDir, "store-id")))
	g.Run(t)
	areWhole()
	g.Connect(t, old).Expect("x, open('report').read()", "(2, 'kept')")
	g.Connect(t, live).Expect("x", "3")
}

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
