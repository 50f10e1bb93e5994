package client_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
)

func TestASearchOnTheCommandLine(t *testing.T) {
	t.Parallel()
	id := newSession(t)
	forks := decoded[[]client.SessionInfo](t, cellblock(t, "fork", id, "-n", "2", "-l", "search="+id, "--lifetime", "10m", "--json").exits(0))
	if left := time.Until(forks[0].Expires); left <= 0 || left > 10*time.Minute {
		t.Errorf("a fork has %v left", left)
	}
	cellblock(t, "exec", "-s", forks[1].ID, "n = 42").exits(0)
	cellblock(t, "take", id[:8], forks[1].ID[:8]).prints("")
	cellblock(t, "take", forks[0].ID, forks[1].ID).exits(6, "was not forked from")
	cellblock(t, "ls", "-q", "--parent", id[:8]).exits(0, forks[0].ID, forks[1].ID)
	for _, args := range [][]string{
		{"rm"}, {"rm", "-l", ""}, {"rm", "--parent", ""}, {"rm", id, "-l", "search"}, {"ls", "--parent", ""}, {"fork", id, "-l", "bare"},
		{"rollback", id, "--before", "0"}, {"rollback", id, "name", "--before", "1"}, {"fork", id, "--before", "1", "--checkpoint", "name"},
	} {
		cellblock(t, args...).exits(2, "cellblock: ")
	}
	cellblock(t, "rm", "-l", "search="+id).exits(0, forks[0].ID, forks[1].ID)
	cellblock(t, "rm", "--parent", id, "--json").prints("[]\n")
	cellblock(t, "exec", "-s", id, "n").prints("42\n")
}

func TestDeletingManySaysWhatFailed(t *testing.T) {
	t.Parallel()
	partial := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write([]byte(`{"deleted": ["gone"], "failed": [{"id": "stuck", "status": 503, "message": "its node is silent"}]}`))
	}))
	defer partial.Close()
	cellblock(t, "rm", "--url", partial.URL, "-l", "a").exits(6, "gone\n", "session stuck: its node is silent")
	gateway, err := client.New(partial.URL, nil)
	must(t, err)
	if deleted, err := gateway.DeleteSessions(t.Context(), client.ListOptions{Parent: "a"}); !slices.Equal(deleted, []string{"gone"}) || !errors.Is(err, client.ErrBusy) {
		t.Errorf("got %v, %v", deleted, err)
	}
}

// sessionTool connects to MCP, and gives a way to call its session tool.
func sessionTool(t *testing.T, g *harness.Gateway) func(harness.Object) harness.Response {
	connection := ""
	send := func(method string, params harness.Object) harness.Response {
		return g.Call(t, "POST", "/mcp", harness.Object{"jsonrpc": "2.0", "id": 1, "method": method, "params": params},
			"Content-Type", "application/json", "Accept", "application/json, text/event-stream", "Mcp-Session-Id", connection)
	}
	hello := harness.Object{"protocolVersion": "2025-11-25", "capabilities": harness.Object{}, "clientInfo": harness.Object{"name": "test", "version": "1"}}
	connection = send("initialize", hello).Expect(200).Header.Get("Mcp-Session-Id")
	return func(arguments harness.Object) harness.Response {
		return send("tools/call", harness.Object{"name": "session", "arguments": arguments})
	}
}

func forksIn(t *testing.T, g *harness.Gateway, answer harness.Response) (ids []string) {
	for _, found := range regexp.MustCompile(`Forked into the session ([0-9a-f-]+)`).FindAllStringSubmatch(answer.Expect(200, "Forked").Text(), -1) {
		ids = append(ids, g.Own(t, found[1]))
	}
	return ids
}

func TestASearchOverMCP(t *testing.T) {
	t.Parallel()
	type object = harness.Object
	g := harness.Shared(t)
	id, tool := newSession(t, "-l", "made_by=mcp"), sessionTool(t, g)
	cellblock(t, "exec", "-s", id, "import random; random.seed(1)").exits(0)
	labels := object{"search": id}
	forks := forksIn(t, g, tool(object{"action": "fork", "session": id, "count": 2, "reseed": true, "labels": labels, "lifetime": 600}))
	draw := func(fork string) string {
		return cellblock(t, "exec", "-s", fork, "(drawn := random.random())").exits(0)
	}
	first := draw(forks[0])
	if first == draw(forks[1]) {
		t.Error("the forks were not reseeded")
	}
	tool(object{"action": "info", "session": forks[0]}).Expect(200, "Checkpoint fork-start", "forked from "+id)
	var info client.SessionInfo
	if g.Call(t, "GET", "/v1/sessions/"+forks[0], nil).Into(&info); time.Until(info.Expires) > 10*time.Minute {
		t.Errorf("its use has put a fork's end off until %v", info.Expires)
	}
	tool(object{"action": "take", "session": id, "fork": forks[0]}).Expect(200, "has the fork's variables")
	for _, fork := range forks {
		tool(object{"action": "rollback", "session": fork}).Expect(200, "back at the checkpoint")
	}
	if draw(forks[0]) == draw(forks[1]) {
		t.Error("at their start, the forks have their parent's random state again")
	}
	tool(object{"action": "list", "parent": id}).Expect(200, "Sessions: 2.")
	for _, mistake := range []object{
		{"action": "delete", "labels": object{}}, {"action": "delete", "parent": ""}, {"action": "delete", "labels": labels, "session": id},
		{"action": "take", "session": id}, {"action": "rollback", "session": id, "before": 0}, {"action": "fork", "session": id, "lifetime": -1},
	} {
		tool(mistake).Expect(200, `"isError":true`)
	}
	tool(object{"action": "delete", "labels": labels}).Expect(200, "Sessions deleted: 2.", forks[0], forks[1])
	cellblock(t, "exec", "-s", id, "drawn").prints(first)
}

func TestUndoOnTheCommandLineAndOverMCP(t *testing.T) {
	t.Parallel()
	g := harness.Start(t, "--auto-checkpoint-after=1h")
	id, tool := g.Session(t, nil), sessionTool(t, g)
	on := func(args ...string) *process { return cellblock(t, append(args, "--url", g.URL)...) }
	for n := 1; n <= 4; n++ {
		on("exec", "-s", id, fmt.Sprint("n = ", n)).prints("")
		on("checkpoint", id).exits(0) // an undo step that no load puts off
	}
	on("history", id, "-n", "1").exits(0, "ok, undoable")
	tool(harness.Object{"action": "info", "session": id}).Expect(200, "Undoable with before=4: n = 4")

	on("exec", "-s", strings.TrimSpace(on("fork", id, "--before", "2").exits(0)), "n").prints("1\n")
	on("exec", "-s", forksIn(t, g, tool(harness.Object{"action": "fork", "session": id, "before": 3}))[0], "n").prints("2\n")
	on("rollback", id, "--before", "4").prints("")
	on("exec", "-s", id, "n").prints("3\n")
	tool(harness.Object{"action": "rollback", "session": id, "before": 3}).Expect(200, "before execution 3")
	on("exec", "-s", id, "n").prints("2\n")
	on("rollback", id, "--before", "4").exits(6, "undone already")
}
