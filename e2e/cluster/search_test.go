package cluster_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/e2e/harness/clustertest"
)

func testSearch(t *testing.T, c *clustertest.Cluster) {
	id := c.Nodes[0].Session(t, nil)
	first, others := c.OwnerOf(t, id)
	via := others[0]
	execute(t, via, id, "import numpy as np; data = np.arange(1 << 22); n = 1")
	command(t, via, "checkpoint", id, "early")
	forks := strings.Fields(command(t, via, "fork", id, "-n", "3", "-l", "search=nodes"))

	// A drain spreads them over the other nodes.
	first.Call(t, "POST", "/v1/node/drain", nil).Expect(204)
	first.Stop(t)
	first.Run(t)
	c.AwaitAll(t)
	owner, _ := c.OwnerOf(t, id)
	at := slices.IndexFunc(forks, func(fork string) bool { node, _ := c.OwnerOf(t, fork); return node != owner })
	if at < 0 {
		t.Fatal("the drain left every fork with its parent")
	}
	execute(t, first, forks[at], "n = 2; data[0] = 7; open('found', 'w').write('it'); print('.' * 100_000)")
	command(t, first, "take", id, forks[at])
	command(t, first, "rollback", forks[at], "early")
	expect(t, first, forks[at], "n, int(data[0])", "(1, 0)")

	listed := strings.Fields(command(t, first, "ls", "-q", "--parent", id))
	deleted := strings.Fields(command(t, owner, "rm", "-l", "search=nodes"))
	for _, ids := range [][]string{listed, deleted} {
		if !slices.Equal(slices.Sorted(slices.Values(ids)), slices.Sorted(slices.Values(forks))) {
			t.Errorf("got %v, want %v", ids, forks)
		}
	}
	for _, fork := range forks {
		via.Call(t, "GET", "/v1/sessions/"+fork, nil).Expect(404)
	}
	expect(t, via, id, "n, int(data[0]), int(data[-1]), open('found').read()", "(2, 7, 4194303, 'it')")
	harness.Contains(t, via.Call(t, "GET", "/v1/sessions/"+id+"/history/2", nil).Expect(200).Text(), strings.Repeat(".", 100_000))

	// The data is in a layer, which stays in the bucket while a snapshot needs it.
	bucket, layers := clustertest.OpenBucket(t, c.S3), owner.Entries("snapshots/.layers")
	isAnyShared := func() bool {
		return slices.ContainsFunc(layers, func(layer string) bool {
			has, err := bucket.Has(t.Context(), "sessions/v1/"+id+"/layer."+layer)
			return has || err != nil
		})
	}
	if !isAnyShared() {
		t.Errorf("the bucket has none of %v", layers)
	}
	execute(t, via, id, "del data")
	command(t, via, "checkpoint", id, "late")
	via.Call(t, "DELETE", "/v1/sessions/"+id+"/checkpoints/early", nil).Expect(204)
	harness.Eventually(t, "the layer leaves the bucket", func() bool { return !isAnyShared() })
	via.Call(t, "DELETE", "/v1/sessions/"+id, nil).Expect(204)
}
