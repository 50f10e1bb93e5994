//go:build soak

package cluster_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/e2e/harness/clustertest"
)

const lease = 10 * time.Second

var sessionCount = flag.Int("sessions", 60, "how many sessions count upward")

// A crowd is the counters of one test.
type crowd struct {
	*clustertest.Cluster
	t        *testing.T
	sites    []clustertest.Site
	counters []*counter
}

func startCrowd(t *testing.T, redis, s3 string) *crowd {
	c := &crowd{t: t, sites: newSites(t, 3)}
	c.Cluster = clustertest.Start(t, redis, s3, c.sites, "--lease="+lease.String(), "--drain-grace=3s")
	for i := range *sessionCount {
		node := c.Nodes[i%len(c.Nodes)]
		id := node.Session(t, object{"workspace": "default", "keep_awake": true})
		execute(t, node, id, fmt.Sprintf(counterSetup, id))
		node.Call(t, "POST", "/v1/sessions/"+id+"/checkpoints", nil).Expect(201)
		c.counters = append(c.counters, &counter{t: t, c: c.Cluster, id: id, usesSocket: i%2 == 1, random: rand.New(rand.NewPCG(1, uint64(i)))})
	}
	stop := make(chan struct{})
	var running sync.WaitGroup
	for _, counter := range c.counters {
		running.Go(func() { counter.run(stop) })
	}
	t.Cleanup(func() {
		close(stop)
		running.Wait()
	})
	c.awaitProgress()
	return c
}

// awaitProgress waits until every session has counted on.
func (c *crowd) awaitProgress() {
	c.t.Helper()
	before := map[*counter]int64{}
	for _, counter := range c.counters {
		before[counter] = counter.steps.Load()
	}
	for _, counter := range c.counters {
		for deadline := time.Now().Add(5 * time.Minute); counter.steps.Load() < before[counter]+2; time.Sleep(50 * time.Millisecond) {
			if time.Now().After(deadline) {
				c.t.Fatalf("session %s has stopped counting", counter.id)
			}
		}
	}
}

// sessionsOn gives the ids of a node's sessions, and none for nil.
func (c *crowd) sessionsOn(node *harness.Gateway) map[string]bool {
	c.t.Helper()
	var listed struct{ Sessions []struct{ ID, Node string } }
	if c.Nodes[0].Call(c.t, "GET", "/v1/sessions", nil).Expect(200).Into(&listed); len(listed.Sessions) != len(c.counters) {
		c.t.Fatalf("%d of %d sessions are listed", len(listed.Sessions), len(c.counters))
	}
	ids := map[string]bool{}
	if node != nil {
		name := clustertest.NodesSeenBy(c.t, node)[0].Name
		for _, s := range listed.Sessions {
			if s.Node == name {
				ids[s.ID] = true
			}
		}
	}
	return ids
}

// through makes a fault, and checks that each session taken from the node that it costs,
// if any, reports one loss, and the others none. mend follows once all count again.
// It gives how many sessions that node kept, by coming back before anyone had claimed them.
func (c *crowd) through(name string, costs *harness.Gateway, fault func() (mend func())) int {
	c.t.Helper()
	had := c.sessionsOn(costs)
	told, setbacks := map[string]int64{}, map[string]int64{}
	for _, counter := range c.counters {
		told[counter.id], setbacks[counter.id] = counter.losses.Load(), counter.setbacks()
	}
	began := time.Now()
	mend := fault()
	faulted := time.Since(began)
	c.awaitProgress()
	counting := time.Since(began)
	mend()
	c.AwaitAll(c.t)
	c.awaitProgress()
	harness.Eventually(c.t, "each session has one sandbox", func() bool {
		sandboxes := 0
		for _, node := range c.Nodes {
			sandboxes += len(node.Entries("sandboxes"))
		}
		return sandboxes == len(c.counters)
	})
	kept := c.sessionsOn(costs)
	if costs != nil && len(kept) >= len(had) {
		c.t.Fatalf("%s: the node had %d sessions, and none was taken over", name, len(had))
	}
	var steps int64
	for _, counter := range c.counters {
		id, want := counter.id, int64(0)
		if had[id] && !kept[id] {
			want = 1
		}
		// A notebook hears of one loss twice if a cell of its own comes between.
		if got := counter.losses.Load() - told[id]; min(got, 1) != want {
			c.t.Errorf("%s: session %s was told of %d losses, want %d", name, id, got, want)
		}
		if got := counter.setbacks() - setbacks[id]; got > want {
			c.t.Errorf("%s: the pulse of session %s jumped %d times, so it ran in two places", name, id, got)
		}
		steps += counter.steps.Load()
	}
	c.t.Logf("%s took %.1fs; all counted two more by %.1fs; %d sessions went back, and their node kept %d; %d executions so far",
		name, faulted.Seconds(), counting.Seconds(), len(had)-len(kept), len(kept), steps)
	return len(kept)
}

func (c *crowd) restart(node *harness.Gateway) func() {
	return func() {
		node.Stop(c.t)
		node.Run(c.t)
	}
}

func TestSessionsCountThroughFaults(t *testing.T) {
	if !isInside(t) {
		return
	}
	redis, restartRedis := startRedis(t)
	c := startCrowd(t, redis, clustertest.StartS3(t, serverHost).URL)
	c.through("a drain", nil, func() func() {
		c.Nodes[0].Call(t, "POST", "/v1/node/drain", nil).Expect(204)
		return c.restart(c.Nodes[0])
	})
	kept := c.through("kill -9", c.Nodes[1], func() func() {
		c.Nodes[1].Kill()
		return func() { c.Nodes[1].Run(t) }
	})
	kept += c.through("a partition", c.Nodes[2], func() func() {
		heal := isolate(t, c.sites[2])
		time.Sleep(3 * lease)
		heal()
		return func() {}
	})
	if kept > 0 {
		t.Errorf("%d sessions were never taken from a node that was lost", kept)
	}
	c.through("a quick restart of Redis", nil, func() func() {
		restartRedis(func() {})
		return func() {}
	})
	c.through("an outage of Redis", nil, func() func() {
		restartRedis(func() { time.Sleep(2 * lease) })
		return func() {}
	})
}

func TestSessionsCountThroughAFailover(t *testing.T) {
	if !isInside(t) {
		return
	}
	redis, s3 := startSentinels(t), clustertest.StartS3(t, serverHost).URL
	clustertest.SpareImageUpload(t, s3)
	c := startCrowd(t, redis.url, s3)
	c.through("a drain", nil, func() func() {
		c.Nodes[0].Call(t, "POST", "/v1/node/drain", nil).Expect(204)
		return c.restart(c.Nodes[0])
	})
	// The new master has never heard of the takeover, and still names the lost node,
	// which comes back believing the same.
	c.through("a takeover that a failover forgets", c.Nodes[1], func() func() {
		heal := isolate(t, c.sites[1])
		harness.Eventually(t, "the node is struck", func() bool { return len(clustertest.NodesSeenBy(t, c.Nodes[0])) == 2 || c.takenOver() > 0 })
		resume, before := redis.stopReplicating(t), c.takenOver()
		harness.Eventually(t, "sessions are taken over", func() bool { return c.takenOver() >= before+2 })
		time.Sleep(time.Second)
		redis.killMaster()
		resume()
		heal()
		return func() {}
	})
}

func (c *crowd) takenOver() (count float64) {
	for _, node := range c.Nodes {
		count += node.Metric(c.t, "cellblock_sessions_taken_over_total")
	}
	return count
}

// TestANodeGetsAllFromTheBucket is a rolling upgrade: the new node has no image,
// and another guest, and SIGTERM moves the session there.
func TestANodeGetsAllFromTheBucket(t *testing.T) {
	if !isInside(t) {
		return
	}
	redis, _ := startRedis(t)
	c := clustertest.Start(t, redis, clustertest.StartS3(t, serverHost).URL, []clustertest.Site{{Host: serverHost}}, "--on-stop=drain")
	old := c.Nodes[0]
	id := old.Session(t, nil)
	execute(t, old, id, "import pandas as pd; table = pd.DataFrame({'a': [1, 2]})")

	upgraded := t.TempDir()
	if out, err := exec.Command("sh", "-c", `cp -r "$0"/. "$1" && echo >>"$1/cellblock-guest"`, os.Getenv("CELLBLOCK_LIBEXEC"), upgraded).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	fresh := harness.New(t, old.Args...)
	fresh.Env = []string{"CELLBLOCK_CACHE_DIR=" + t.TempDir(), "CELLBLOCK_LIBEXEC=" + upgraded}
	fresh.Run(t)
	c.Nodes = append(c.Nodes, fresh)
	c.AwaitAll(t)
	old.Stop(t)
	if result := execute(t, fresh, id, "int(table.a.sum())"); result["result"] != "3" || result["stderr"] != "" {
		t.Fatal(result)
	}

	// With nowhere to go the session sleeps in the bucket, and outlives every node's disk.
	fresh.Stop(t)
	last := harness.Start(t, old.Args...)
	if result := execute(t, last, id, "len(table)"); result["result"] != "2" || result["stderr"] != "" {
		t.Fatal(result)
	}
}

func TestJupyterLabKeepsItsVariablesThroughADrain(t *testing.T) {
	if !isInside(t) {
		return
	}
	redis, _ := startRedis(t)
	s3 := clustertest.StartS3(t, serverHost).URL
	clustertest.SpareImageUpload(t, s3)
	c := clustertest.Start(t, redis, s3, newSites(t, 3), "--drain-grace=1s")
	lab := exec.Command("python", "-m", "pytest", "-q", "lab_through_a_drain.py")
	lab.Env = append(os.Environ(), fmt.Sprintf("NODES=%s %s %s", c.Nodes[0].URL, c.Nodes[1].URL, c.Nodes[2].URL), "TOKEN="+harness.Token)
	if out, err := lab.CombinedOutput(); err != nil {
		t.Fatalf("%v:\n%s", err, out)
	}
}
