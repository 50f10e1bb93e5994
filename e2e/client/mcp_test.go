package client_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func TestOfficialMCPClient(t *testing.T) {
	t.Parallel()
	for _, transport := range []string{"stdio", "http"} {
		t.Run(transport, func(t *testing.T) {
			t.Parallel()
			notebook := filepath.Join(t.TempDir(), "session.ipynb")
			program(t, "node", "../node/mcp.mjs", transport, notebook).exits(0)
			harness.Contains(t, validNotebook(t, notebook), "read_csv", "image/png")
		})
	}
}

func TestMCPGivesAWholeComputer(t *testing.T) {
	t.Parallel()
	for _, run := range []string{"work/http", "ports/http", "sudo/http", "sudo/stdio"} {
		t.Run(run, func(t *testing.T) {
			t.Parallel()
			part, transport, _ := strings.Cut(run, "/")
			program(t, "node", "../node/mcp_computer.mjs", transport, part).exits(0)
		})
	}
}

func TestMCPOverHTTPActsAsItsCaller(t *testing.T) {
	t.Parallel()
	g := harness.Shared(t)
	own, other := g.Session(t, nil), g.Session(t, nil)
	token := g.Call(t, "POST", "/v1/sessions/"+own+"/tokens", nil).Expect(201).Object()["token"].(string)
	connection := ""
	send := func(token, method string, params harness.Object) harness.Response {
		return g.Call(t, "POST", "/mcp", harness.Object{"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, "Authorization", "Bearer "+token,
			"Content-Type", "application/json", "Accept", "application/json, text/event-stream", "Mcp-Session-Id", connection)
	}
	hello := harness.Object{"protocolVersion": "2025-11-25", "capabilities": harness.Object{}, "clientInfo": harness.Object{"name": "test", "version": "1"}}
	send("wrong", "initialize", hello).Expect(401)
	connection = send(token, "initialize", hello).Expect(200).Header.Get("Mcp-Session-Id")

	tool := func(name string, arguments harness.Object) harness.Object {
		return harness.Object{"name": name, "arguments": arguments}
	}
	send(token, "tools/call", tool("run_code", harness.Object{"code": "mine = 6 * 7; mine"})).Expect(200, `"text":"42`)
	send(token, "tools/call", tool("run_code", harness.Object{"code": "theirs = 1", "session": other})).Expect(200, `"isError":true`)
	send(token, "tools/call", tool("session", harness.Object{"action": "new"})).Expect(200, `"isError":true`)
	if g.Variables(t, own)["mine"].Preview != "42" || len(g.History(t, other)) != 0 {
		t.Fatal("the code did not run in the token's own session alone")
	}
	for _, call := range []harness.Object{tool("run_code", harness.Object{"code": "globals()['n' * 257] = 1"}), tool("run_code", harness.Object{"code": "mine"}), tool("inspect", harness.Object{})} {
		send(token, "tools/call", call).Expect(200, "1 variable is not listed")
	}
	send(harness.Token, "tools/list", nil).Expect(404, "no such MCP connection")

	// A session that the connection didn't make outlives it.
	g.Call(t, "DELETE", "/mcp", nil, "Authorization", "Bearer "+token, "Mcp-Session-Id", connection).Expect(204)
	send(token, "tools/list", nil).Expect(404)
	g.Call(t, "GET", "/v1/sessions/"+own, nil).Expect(200)
}

func TestMCPOnStdioEndsWithItsInput(t *testing.T) {
	t.Parallel()
	cellblock(t, "mcp").reading("").prints("")

	g := harness.Shared(t)
	id := g.Session(t, nil)
	server := cellblock(t, "mcp", "--session", id)
	input, err := server.StdinPipe()
	must(t, err)
	server.start()
	_, err = input.Write([]byte(strings.Join([]string{
		`{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}}`,
		`{"jsonrpc": "2.0", "method": "notifications/initialized"}`,
		`{"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "run_code", "arguments": {"code": "import time; time.sleep(3600)", "timeout": 3600}}}`, "",
	}, "\n")))
	must(t, err)
	harness.Eventually(t, "the cell runs", func() bool { return len(g.History(t, id)) == 1 })
	must(t, input.Close())
	server.exits(0)
	harness.Eventually(t, "the cell is cancelled", func() bool { return g.History(t, id)[0].Status == "cancelled" })
}
