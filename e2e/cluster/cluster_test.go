package cluster_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/e2e/harness/clustertest"
	"github.com/cellblock/cellblock/internal/redistest"
)

// TestThreeNodes is one test, since a cluster takes long to start. The soak tests
// add load, partitions and Sentinel.
func TestThreeNodes(t *testing.T) {
	redis := redistest.Start(t)
	s3 := clustertest.StartS3(t, clustertest.Loopback.Host).URL
	clustertest.SpareImageUpload(t, s3)
	c := clustertest.Start(t, redis.URL(), s3, []clustertest.Site{clustertest.Loopback, clustertest.Loopback, clustertest.Loopback}, "--lease=10s", "--drain-grace=200ms")
	for _, part := range []struct {
		name string
		test func(*testing.T, *clustertest.Cluster)
	}{
		{"the bucket", testBucket},
		{"any node takes any request", testRelaying},
		{"any node serves a port", testPorts},
		{"tokens are shared, and nodes admit only nodes", testTrust},
		{"any node answers for a build, and runs its image", testBuilds},
		{"a drain loses nothing", testDrain},
		{"a search by forking spans nodes", testSearch},
		{"an outage of Redis destroys nothing", func(t *testing.T, c *clustertest.Cluster) { testOutage(t, c, redis) }},
		{"an emptied Redis is refilled", func(t *testing.T, c *clustertest.Cluster) { testEmptied(t, c, redis) }},
		{"a lost node's session returns and says what it lost", testLoss},
	} {
		if !t.Run(part.name, func(t *testing.T) { part.test(t, c) }) {
			return
		}
	}
}

func testRelaying(t *testing.T, c *clustertest.Cluster) {
	var ids []string
	for range 3 {
		ids = append(ids, c.Nodes[0].Session(t, nil))
	}
	for _, node := range c.Nodes {
		node.Call(t, "GET", "/api/kernels", nil).Expect(200, ids...)
	}
	if here := clustertest.NodesSeenBy(t, c.Nodes[0])[0].Sessions; here == len(ids) {
		t.Error("all new sessions went to one node")
	}
	id, path := ids[0], "/v1/sessions/"+ids[0]
	owner, others := c.OwnerOf(t, id)
	socket := others[0].Dial(t, id, "session_id=a", "Sec-WebSocket-Protocol", harness.V1)
	socket.Run("x = 6; print('.' * 100_000)") // its output is a blob
	expect(t, others[1], id, "x * 7", "42")
	others[1].Call(t, "GET", path+"/history/1", nil).Expect(200, strings.Repeat(".", 100_000))

	if got := socket.Run("'y' * 2_000_000 #" + strings.Repeat("#", 200_000)).Result; len(got) != 2_000_002 {
		t.Errorf("a large output was relayed as %d bytes", len(got))
	}
	huge := harness.Request("shell", "comm_msg", object{})
	huge.Buffers = [][]byte{make([]byte, 64<<20)}
	socket.Send(huge)
	harness.Contains(t, socket.UntilType("error").Content["evalue"].(string), "limit of 64 MiB")
	others[1].Call(t, "POST", path+"/execute", huge.Buffers[0]).Expect(413, "over the limit")

	large := strings.Repeat("0123456789", 100_000)
	others[0].Call(t, "PUT", path+"/files?path=a%20b%25", large).Expect(200)
	others[1].Call(t, "GET", path+"/files?path=a%20b%25", nil).Expect(200, large)
	others[1].Call(t, "GET", "/files?path=a%20b%25", nil, "E2b-Sandbox-Id", id).Expect(200, large)
	if got := others[0].Call(t, "GET", path, nil, "Origin", others[0].URL).Expect(200).Header; len(got["Access-Control-Allow-Origin"]) != 1 {
		t.Errorf("a relayed answer has the headers %v", got)
	}

	notebook := others[0].Call(t, "POST", "/api/sessions", object{"path": "a.ipynb", "kernel": object{"id": id}}).Expect(201).Object()["id"].(string)
	others[1].Call(t, "PATCH", "/api/sessions/"+notebook, object{"kernel": object{"id": ids[1]}}).Expect(200, ids[1])
	owner.Call(t, "DELETE", "/api/sessions/"+notebook, nil).Expect(204)
	for _, node := range c.Nodes {
		node.Call(t, "GET", "/v1/sessions/"+ids[1], nil).Expect(404)
	}

	others[0].Call(t, "POST", path+"/publish", object{"name": "six"}).Expect(201)
	for _, node := range others {
		node.Call(t, "GET", "/api/kernelspecs", nil).Expect(200, `"six"`)
		expect(t, node, node.Session(t, object{"image": "six"}), "x", "6")
	}
	others[1].Call(t, "DELETE", "/v1/publications/six", nil).Expect(204)
	owner.Call(t, "POST", "/v1/sessions", object{"image": "six"}).Expect(404)

	recording := owner.Session(t, object{"record": true})
	for _, node := range c.Nodes {
		node.Call(t, "POST", "/v1/execute", object{"code": "1", "replay": recording}).Expect(200)
	}

	others[0].Call(t, "POST", "/v1/workspaces", object{"name": "shared"}).Expect(201)
	others[1].Call(t, "DELETE", "/v1/workspaces/shared", nil).Expect(204)
	others[0].Call(t, "GET", "/v1/workspaces/shared", nil).Expect(404)

	const accept = "application/json, text/event-stream"
	connection := owner.Call(t, "POST", "/mcp", `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"t","version":"1"}}}`,
		"Accept", accept, "Content-Type", "application/json").Expect(200).Header.Get("Mcp-Session-Id")
	others[0].Call(t, "POST", "/mcp", `{"jsonrpc":"2.0","id":2,"method":"ping"}`, "Accept", accept, "Content-Type", "application/json", "Mcp-Session-Id", connection).Expect(200, `"result"`)

	others[0].Call(t, "DELETE", path, nil).Expect(204)
	socket.Until(func(m harness.Message) bool { return m.Content["execution_state"] == "dead" })
}

func testTrust(t *testing.T, c *clustertest.Cluster) {
	id := c.Nodes[0].Session(t, nil)
	stranger := "token " + command(t, c.Nodes[0], "token", "create", "stranger", "--name", "theirs", "--s3", c.S3)
	single := "token " + c.Nodes[0].Call(t, "POST", "/v1/sessions/"+id+"/tokens", nil).Expect(201).Object()["token"].(string)
	awaitStatus := func(status int) {
		for _, node := range c.Nodes {
			harness.Eventually(t, "each node follows the tokens", func() bool { return node.Call(t, "GET", "/api", nil, "Authorization", stranger).Status == status })
		}
	}
	awaitStatus(200)
	for _, node := range c.Nodes {
		node.Call(t, "GET", "/v1/sessions/"+id, nil, "Authorization", single).Expect(200)
		node.Call(t, "GET", "/v1/sessions/"+id, nil, "Authorization", stranger).Expect(404, "there is no session")
		node.Call(t, "GET", "/v1/sessions", nil, "Authorization", stranger).Expect(200, "[]")
		if _, err := node.TryDial(t, id, "", "Authorization", stranger); err == nil || !strings.Contains(err.Error(), "404") {
			t.Errorf("a stranger's WebSocket: %v", err)
		}
	}
	command(t, c.Nodes[0], "token", "revoke", "theirs", "--s3", c.S3)
	awaitStatus(401)

	address := strings.Fields(strings.Split(command(t, c.Nodes[0], "nodes"), "\n")[1])[2]
	outsider := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	if response, err := outsider.Post("https://"+address+"/v1/list", "application/json", strings.NewReader(`{"tenant": "default"}`)); err == nil {
		_ = response.Body.Close()
		t.Error("a node answered a caller without the cluster's certificate")
	} else if !strings.Contains(err.Error(), "certificate required") && !strings.Contains(err.Error(), "reset") && !strings.Contains(err.Error(), "broken pipe") {
		t.Error(err)
	}
}

func testDrain(t *testing.T, c *clustertest.Cluster) {
	id := c.Nodes[0].Session(t, nil)
	path := "/v1/sessions/" + id
	owner, others := c.OwnerOf(t, id)
	direct, relayed := owner.Dial(t, id, ""), others[0].Connect(t, id)
	relayed.Run("import os, time\nlog = []\nopen('kept', 'w').write('file')")
	owner.Call(t, "POST", path+"/checkpoints", object{"name": "early"}).Expect(201)
	var forks struct{ Sessions []struct{ ID string } }
	owner.Call(t, "POST", path+"/fork", nil).Expect(201).Into(&forks)
	bystander := forks.Sessions[0].ID // on the same node, with no cell to wake it

	// One cell runs through the move, with one of each kind of caller queued behind it.
	running := make(chan harness.Response, 1)
	go func() {
		code := "print('before', flush=True)\nwhile not os.path.exists('go'): time.sleep(.02)\nlog.append('running'); print('after')"
		response, _ := others[1].Try(t, "POST", path+"/execute", object{"code": code, "timeout": 300})
		running <- response
	}()
	relayed.UntilType("stream")
	queued := others[0].Call(t, "POST", path+"/execute", object{"code": "log.append('queued'); 7", "background": true}).Expect(202).Object()["id"].(string)
	last := direct.Execute("log.append('direct'); 8")
	// These are sent all through the move, so some are on their way when the leg ends.
	var sent []string
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		if response, err := owner.Try(t, "POST", "/v1/node/drain", nil); err != nil || response.Status != 204 {
			t.Errorf("drain: %v %s", err, response.Body)
		}
	}()
	for isDrained := false; !isDrained; {
		sent = append(sent, relayed.Execute(fmt.Sprintf("log.append(%d)", len(sent))))
		isDrained = waitFor(drained, time.Duration(5+len(sent)/25)*time.Millisecond) // ever slower, or a long drain fills the queue
	}
	owner.Call(t, "GET", "/readyz", nil).Expect(503, "draining")
	if now, _ := c.OwnerOf(t, id); now == owner {
		t.Fatal("the session has not moved")
	}
	harness.Eventually(t, "a session that was awake is woken", func() bool { return others[0].State(t, bystander) == "idle" })
	others[0].Call(t, "DELETE", "/v1/sessions/"+bystander, nil).Expect(204)
	owner.Call(t, "PUT", path+"/files?path=go", "").Expect(200)

	(<-running).Expect(200, `"status":"ok"`, `before\nafter`)
	others[1].Call(t, "GET", path+"/executions/"+queued+"?wait=60", nil).Expect(200, `"result":"7"`)
	if got := direct.Await(last).Result; got != "8" {
		t.Errorf("the direct client's cell gave %q", got)
	}
	relayed.Await(sent[len(sent)-1])
	direct.Expect("[x for x in log if type(x) is str], open('kept').read()", "(['running', 'queued', 'direct'], 'file')")
	direct.Expect(fmt.Sprintf("[x for x in log if type(x) is int] == list(range(%d))", len(sent)), "True")
	owner.Call(t, "POST", path+"/rollback", object{"checkpoint": "early"}).Expect(200)
	relayed.Expect("log", "[]")
	harness.Eventually(t, "the drained node has no sandbox", func() bool { return len(owner.Entries("sandboxes")) == 0 })

	owner.Stop(t)
	owner.Run(t)
	c.AwaitAll(t)
}

func testOutage(t *testing.T, c *clustertest.Cluster, redis *redistest.Server) {
	id := c.Nodes[0].Session(t, nil)
	owner, others := c.OwnerOf(t, id)
	socket, sandboxes := others[0].Connect(t, id), owner.Entries("sandboxes")
	socket.Run(`import threading, time
ticks = []
def tick():
    while True: ticks.append(time.time()); time.sleep(.02)
threading.Thread(target=tick, daemon=True).start()`)
	redis.Stop()
	held := socket.Execute("x = 'during'; x")
	for _, node := range c.Nodes {
		harness.Eventually(t, "the leases end", func() bool { return node.Call(t, "GET", "/readyz", nil).Status == 503 })
	}
	others[1].Call(t, "GET", "/v1/sessions/"+id, nil).Expect(503, "paused")
	waiting := socket.Execute("x")
	clustertest.AwaitPaused(t, owner)
	redis.Restart()
	if first, second := socket.Await(held), socket.Await(waiting); first.Result != "'during'" || second.Result != "'during'" || second.Stderr != "" {
		t.Fatalf("after the outage: %+v, %+v", first, second)
	}
	socket.Expect("max(b - a for a, b in zip(ticks, ticks[1:])) > 1", "True")
	if now := owner.Entries("sandboxes"); !slices.Equal(now, sandboxes) {
		t.Errorf("the sandboxes were %v, and are %v", sandboxes, now)
	}
	c.AwaitAll(t)
}

// changeWidgetsInAFork gives the session's node a notebook with widgets that its
// checkpoint lacks. The result checks that they follow once that node is lost.
func changeWidgetsInAFork(t *testing.T, via *harness.Gateway, path string) (expectBack func()) {
	t.Helper()
	id := via.Call(t, "POST", path+"/fork", nil).Expect(201).Object()["sessions"].([]any)[0].(object)["id"].(string)
	socket := via.Dial(t, id, "session_id=widgets")
	socket.Run("import ipywidgets; slider = ipywidgets.IntSlider(7)")
	via.Call(t, "POST", "/v1/sessions/"+id+"/checkpoints", nil).Expect(201)
	later := socket.Run("slider.value = 1; later = ipywidgets.Label(); print(later.model_id, end='')").Stdout
	return func() {
		socket = via.Dial(t, id, "session_id=widgets")
		var values []any
		socket.Until(func(m harness.Message) bool {
			data, _ := m.Content["data"].(object)
			if state, _ := data["state"].(object); state["value"] != nil {
				values = append(values, state["value"])
			}
			return m.Content["execution_state"] == "restarting" || (m.Type() == "comm_close" && m.Content["comm_id"] == later)
		})
		if fmt.Sprint(values) != "[7]" {
			t.Errorf("the notebook was sent the values %v", values)
		}
		via.Call(t, "DELETE", "/v1/sessions/"+id, nil).Expect(204)
	}
}

func testLoss(t *testing.T, c *clustertest.Cluster) {
	id := c.Nodes[0].Session(t, nil)
	path := "/v1/sessions/" + id
	owner, others := c.OwnerOf(t, id)
	socket := others[0].Dial(t, id, "session_id=lab")
	expectWidgetsBack := changeWidgetsInAFork(t, others[0], path)
	socket.Run("saved = 1")
	others[0].Call(t, "POST", path+"/checkpoints", nil).Expect(201)
	execute(t, others[0], id, "unsaved = 2", "Idempotency-Key", "once")
	running := socket.Execute("import time; print('asleep', flush=True); time.sleep(600)")
	socket.UntilType("stream")
	harness.Eventually(t, "the store has the running cell", func() bool { return len(owner.History(t, id)) == 3 })

	owner.Kill()
	for err := error(nil); err == nil; {
		if _, err = socket.TryRead(); err != nil {
			harness.Contains(t, err.Error(), "1012", "connect again")
		}
	}
	others[1].Call(t, "GET", "/api/kernels", nil).Expect(200, id)
	socket = others[0].Dial(t, id, "session_id=lab")
	harness.Contains(t, socket.Await(running).Error, "NodeLostError", "unsaved = 2")
	socket.Until(func(m harness.Message) bool { return m.Content["execution_state"] == "restarting" })
	if variables := others[1].Variables(t, id); len(variables) != 1 || variables["saved"].Preview != "1" {
		t.Errorf("the variables are %v", variables)
	}
	if again := execute(t, others[1], id, "unsaved = 2", "Idempotency-Key", "once"); again["state"] != "rolled_back" {
		t.Errorf("a repeated execution gave %v", again)
	}
	next := socket.Run("saved, 'unsaved' in dir()")
	harness.Contains(t, next.Result+next.Stderr, "(1, False)", "node that ran this session was lost")
	expectWidgetsBack()

	owner.Run(t)
	harness.Eventually(t, "the old owner drops its sandbox", func() bool { return len(owner.Entries("sandboxes")) == 0 })
	expect(t, owner, id, "saved", "1")
	owner.Call(t, "DELETE", path, nil).Expect(204)
	harness.Eventually(t, "the session's objects are deleted", func() bool {
		exists, err := clustertest.OpenBucket(t, c.S3).Has(t.Context(), "sessions/v1/"+id+"/owner")
		return err == nil && !exists
	})
}
