//go:build soak

package cluster_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/e2e/harness/clustertest"
	"github.com/cellblock/cellblock/internal/redistest"
)

func TestTheBucketAloneBringsSessionsBack(t *testing.T) {
	server := redistest.Start(t, "--appendonly", "no")
	client := redis.NewClient(&redis.Options{Network: "unix", Addr: server.Socket()})
	defer client.Close()
	s3 := clustertest.StartS3(t, clustertest.Loopback.Host).URL
	clustertest.SpareImageUpload(t, s3)
	first := clustertest.Start(t, server.URL(), s3, []clustertest.Site{clustertest.Loopback}, "--lease=5s", "--on-stop=drain").Nodes[0]
	old := first.Session(t, nil)
	execute(t, first, old, "x = 1")
	first.Call(t, "POST", "/v1/sessions/"+old+"/hibernate", nil).Expect(200)
	if err := client.Save(t.Context()).Err(); err != nil {
		t.Fatal(err)
	}
	newer := first.Session(t, nil)
	for _, id := range []string{old, newer} {
		execute(t, first, id, "x = 2")
	}
	first.Call(t, "POST", "/v1/sessions/"+newer+"/publish", object{"name": "two"}).Expect(201)
	first.Stop(t)
	server.Restart()

	second := harness.Start(t, first.Args...)
	for _, path := range []string{"/v1/sessions", "/v1/publications"} {
		harness.Eventually(t, "what Redis forgot is listed", func() bool {
			text := second.Call(t, "GET", path, nil).Text()
			return strings.Contains(text, newer) || strings.Contains(text, `"two"`)
		})
	}
	for _, id := range []string{old, newer} {
		history := second.History(t, id)
		if x := second.Variables(t, id)["x"].Preview; x != "2" || !history[len(history)-1].Lost {
			t.Errorf("x is %q, and the history %+v", x, history)
		}
		if result := execute(t, second, id, "x"); result["result"] != "2" || !strings.Contains(result["stderr"].(string), "the store had gone back") {
			t.Error(result)
		}
	}
	expect(t, second, second.Session(t, object{"image": "two"}), "x", "2")
}

func TestADrainMovesASessionPastItsTenantsQuotaAndAnExpiryIsToldOnAnyNode(t *testing.T) {
	config := filepath.Join(t.TempDir(), "cellblock.toml")
	if err := os.WriteFile(config, []byte("[tenants.default]\nstorage = \"10MiB\"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	s3 := clustertest.StartS3(t, clustertest.Loopback.Host).URL
	clustertest.SpareImageUpload(t, s3)
	c := clustertest.Start(t, redistest.Start(t).URL(), s3, []clustertest.Site{clustertest.Loopback, clustertest.Loopback}, "--config", config)
	brief := c.Nodes[0].Session(t, nil)
	c.Nodes[0].Call(t, "POST", "/api/sessions", object{"path": "a.ipynb", "kernel": object{"id": brief}}).Expect(201)
	_, others := c.OwnerOf(t, brief)
	others[0].Call(t, "PATCH", "/v1/sessions/"+brief, object{"lifetime": 1}).Expect(200)
	harness.Eventually(t, "the session expires", func() bool { return !strings.Contains(others[0].Call(t, "GET", "/v1/sessions", nil).Text(), brief) })
	opened := others[0].Call(t, "POST", "/api/sessions", object{"path": "a.ipynb"}).Expect(201)
	id := others[0].Own(t, opened.Object()["kernel"].(object)["id"].(string))
	harness.Contains(t, execute(t, others[0], id, "import os; noise = os.urandom(20 << 20)")["stderr"].(string), "last kernel of a.ipynb", "lifetime")

	owner, others := c.OwnerOf(t, id)
	owner.Call(t, "POST", "/v1/sessions/"+id+"/checkpoints", nil).Expect(201)
	execute(t, owner, id, "x = 41")
	owner.Call(t, "POST", "/v1/sessions/"+id+"/hibernate", nil).Expect(429, "storage quota")
	owner.Call(t, "POST", "/v1/node/drain", nil).Expect(204)
	expect(t, others[0], id, "x + 1", "42")
}
