package cluster_test

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/e2e/harness/clustertest"
	"github.com/cellblock/cellblock/internal/redistest"
)

func testEmptied(t *testing.T, c *clustertest.Cluster, server *redistest.Server) {
	client := redis.NewClient(&redis.Options{Network: "unix", Addr: server.Socket()})
	defer client.Close()
	id := c.Nodes[0].Session(t, nil)
	owner, others := c.OwnerOf(t, id)
	execute(t, owner, id, "x = 41")
	owner.Stop(t) // so that its journal is empty
	owner.Run(t)
	c.AwaitAll(t)
	for _, node := range others { // each learns of its new address
		expect(t, node, id, "y = 1; x", "41")
	}

	if err := client.FlushAll(t.Context()).Err(); err != nil {
		t.Fatal(err)
	}
	others[1].Call(t, "GET", "/api/kernels", nil).Expect(200, id)
	for _, node := range others {
		harness.Eventually(t, "the variables are read", func() bool {
			answer := node.Call(t, "GET", "/v1/sessions/"+id+"/variables", nil)
			if answer.Status != 503 {
				answer.Expect(200, `"41"`, `"y"`)
			}
			return answer.Status == 200
		})
	}
	// A node pauses its sessions at the first beat that finds its entry gone, and is back by the next.
	var first map[string]string
	harness.Eventually(t, "each node has beaten twice", func() bool {
		entries := client.HGetAll(t.Context(), "cellblock:nodes").Val()
		if len(first) < len(c.Nodes) {
			first = entries
			return false
		}
		for name, entry := range first {
			if entries[name] == entry {
				return false
			}
		}
		return true
	})
	c.AwaitAll(t)
	expect(t, others[1], id, "x + y", "42")
	if history := others[0].History(t, id); len(history) != 4 || !history[0].Lost {
		t.Errorf("the history is %+v", history)
	}
}
