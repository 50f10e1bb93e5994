//go:build soak

package cluster_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/e2e/harness/clustertest"
	"github.com/cellblock/cellblock/internal/redistest"
)

var soakTime = flag.Duration("soak-time", 30*time.Minute, "how long the mixed soak runs")

// The soak samples each node after each of its rounds. A figure is flat if its
// lowest value in the last third is within slack of that in the middle third: the
// first fills the bounded caches.
var flatMetrics = map[string]float64{"go_goroutines": 5, "process_open_fds": 5, "process_resident_memory_bytes": 16 << 20}

func TestAMixedLoadLeaksNothing(t *testing.T) {
	const rounds, workers = 15, 2
	s3 := clustertest.StartS3(t, clustertest.Loopback.Host).URL
	clustertest.SpareImageUpload(t, s3)
	c := clustertest.Start(t, redistest.Start(t).URL(), s3, []clustertest.Site{clustertest.Loopback, clustertest.Loopback}, "--pool-memory=300M", "--pool-size=1", "--auto-checkpoint-after=1s", "--hibernate-after=20s", "--lease=1m")
	lasting := c.Nodes[0].Session(t, nil)
	execute(t, c.Nodes[0], lasting, "n = 0")
	var lives atomic.Int64
	samples := map[string][]float64{}
	for round := range rounds {
		var working sync.WaitGroup
		for worker := range workers {
			working.Go(func() {
				random := rand.New(rand.NewPCG(uint64(round), uint64(worker)))
				for end := time.Now().Add(*soakTime / rounds); time.Now().Before(end) && !t.Failed(); lives.Add(1) {
					liveOneSession(t, c, random, lasting)
				}
			})
		}
		working.Wait()
		expect(t, c.Nodes[1], lasting, "n", fmt.Sprint(lives.Load()))
		for i, node := range c.Nodes {
			for name := range flatMetrics {
				key := fmt.Sprintf("node %d %s", i, name)
				samples[key] = append(samples[key], node.Metric(t, name))
			}
		}
	}
	t.Logf("%d sessions lived in %v", lives.Load(), *soakTime)
	for key, values := range samples {
		middle, last := slices.Min(values[rounds/3:2*rounds/3]), slices.Min(values[2*rounds/3:])
		if t.Logf("%s: %.0f", key, values); last > middle+flatMetrics[strings.Fields(key)[2]] {
			t.Errorf("%s has grown from %.0f to %.0f", key, middle, last)
		}
	}
}

func liveOneSession(t *testing.T, c *clustertest.Cluster, random *rand.Rand, lasting string) {
	node := func() *harness.Gateway { return c.Nodes[random.IntN(len(c.Nodes))] }
	id := node().Call(t, "POST", "/v1/sessions", nil).Expect(201).Object()["id"].(string)
	path, socket := "/v1/sessions/"+id, node().Connect(t, id)
	defer socket.Conn.Close()
	socket.Run("import os, pandas as pd, matplotlib.pyplot as plt\ntable = pd.DataFrame({'a': range(1000)})")
	post := func(route string, body any, status int) harness.Response {
		return node().Call(t, "POST", path+route, body).Expect(status)
	}
	uses := []func(){
		func() { socket.Run("table.plot(); plt.show()") },
		func() { socket.Run("for i in range(2000): print(i, 'x' * 100)") },
		func() { post("/execute", object{"code": "table.describe()", "stream": true}, 200) },
		func() { post("/execute", object{"code": "del table; 1 / 0", "atomic": true}, 200) },
		func() { post("/execute", object{"code": "while True: pass", "timeout": 0.1}, 200) },
		func() { post("/checkpoints", nil, 201); socket.Try("os.abort()") },
		func() { post("/hibernate", nil, 200) },
		func() {
			var forks struct{ Sessions []struct{ ID string } }
			post("/fork", nil, 201).Into(&forks)
			node().Call(t, "DELETE", "/v1/sessions/"+forks.Sessions[0].ID, nil).Expect(204)
		},
		func() {
			node().Call(t, "PUT", path+"/files?path=a", make([]byte, 1<<20)).Expect(200)
			node().Call(t, "GET", path+"/files?path=a", nil).Expect(200)
		},
		func() { post("/commands", object{"command": "ls"}, 200) },
		func() { node().Call(t, "POST", "/v1/execute", object{"code": "1"}).Expect(200) },
		func() { node().Call(t, "GET", path+"/notebook", nil).Expect(200) },
		func() { node().Call(t, "GET", "/api/kernels", nil).Expect(200, id) },
	}
	for range 4 {
		uses[random.IntN(len(uses))]()
		time.Sleep(500 * time.Millisecond)
	}
	socket.Expect("len(table)", "1000")
	execute(t, node(), lasting, "n += 1")
	node().Call(t, "DELETE", path, nil).Expect(204)
}
