package state_test

import (
	"os"
	"path/filepath"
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
