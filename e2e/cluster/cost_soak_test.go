//go:build soak

package cluster_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/e2e/harness/clustertest"
	"github.com/cellblock/cellblock/internal/redistest"
)

// TestTheCostOfASession prints the figures of docs/benchmarks.md, and holds that a
// session that does nothing costs Redis nothing.
func TestTheCostOfASession(t *testing.T) {
	const sessions, cells = 20, 20
	server, s3 := redistest.Start(t), clustertest.StartS3(t, clustertest.Loopback.Host).URL
	clustertest.SpareImageUpload(t, s3)
	node := clustertest.Start(t, server.URL(), s3, []clustertest.Site{clustertest.Loopback}, "--lease=1m").Nodes[0] // so that few beats are counted
	client := awaitRedis(t, &redis.Options{Network: "unix", Addr: server.Socket()})
	read := func() map[string]float64 {
		figures := map[string]float64{}
		for line := range strings.Lines(client.Info(t.Context(), "stats", "cpu").Val()) {
			name, text, _ := strings.Cut(strings.TrimSpace(line), ":")
			figures[name], _ = strconv.ParseFloat(text, 64)
		}
		return figures
	}
	stored := func() (bytes float64) {
		for _, key := range client.Keys(t.Context(), "cellblock:*").Val() {
			bytes += float64(client.MemoryUsage(t.Context(), key, 0).Val())
		}
		return bytes
	}
	ids := make([]string, sessions)
	measure := func(what string, times float64, each func(i int, path string)) (commands float64) {
		held, cpu, before := stored(), node.Metric(t, "process_cpu_seconds_total"), read()
		for i, id := range ids {
			each(i, "/v1/sessions/"+id)
		}
		after := read()
		per := func(name string) float64 { return (after[name] - before[name]) / sessions / times }
		t.Logf("%-28s %6.1f commands, %6.0f B in, %6.0f B out, %6.0f B kept, Redis %.2f ms, gateway %.2f ms", what,
			per("total_commands_processed"), per("total_net_input_bytes"), per("total_net_output_bytes"), (stored()-held)/sessions/times,
			1000*(per("used_cpu_sys")+per("used_cpu_user")), 1000*(node.Metric(t, "process_cpu_seconds_total")-cpu)/sessions/times)
		return per("total_commands_processed")
	}
	run := func(code string) func(int, string) {
		return func(i int, _ string) {
			for cell := range cells {
				execute(t, node, ids[i], fmt.Sprintf(code, cell))
			}
		}
	}
	measure("create", 1, func(i int, _ string) { ids[i] = node.Session(t, nil) })
	measure("a cell that sets a number", cells, run("import pandas as pd; n = %d; n"))
	measure("a cell that shows a table", cells, run("t = pd.DataFrame({c: range(%d, 1000) for c in 'abcde'}); t.describe()"))
	measure("list, for each session", sessions, func(int, string) { node.Call(t, "GET", "/v1/sessions", nil).Expect(200) })
	if commands := measure("an idle second, awake", 10, func(int, string) { time.Sleep(10 * time.Second / sessions) }); commands > 0.25 { // the node's own are about 2 a second
		t.Errorf("an idle session costs %.2f commands a second", commands)
	}
	t.Logf("awake: %.0f MB each", node.Metric(t, "cellblock_session_memory_bytes")/sessions/1e6)
	measure("hibernate", 1, func(_ int, path string) { node.Call(t, "POST", path+"/hibernate", nil).Expect(200) })
	var record struct{ Checkpoints []struct{ Bytes float64 } }
	node.Call(t, "POST", "/v1/sessions/"+ids[0]+"/checkpoints", nil).Expect(201)
	node.Call(t, "GET", "/v1/sessions/"+ids[0]+"/checkpoints", nil).Into(&record)
	t.Logf("asleep: %.2f MB in the bucket", record.Checkpoints[0].Bytes/1e6)
	measure("wake, and run a cell", 1, func(i int, _ string) { expect(t, node, ids[i], "len(t)", fmt.Sprint(1000-cells+1)) })
	measure("delete", 1, func(_ int, path string) { node.Call(t, "DELETE", path, nil).Expect(204) })
	harness.Eventually(t, "Redis holds no session", func() bool { return len(client.Keys(t.Context(), "cellblock:record:*").Val()) == 0 })
}
