package tenants_test

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/internal/tenants"
)

// ownersName is that of the owner's publication, workspace and variable alike.
const ownersName, ownersSecret = "owners_own", "the-owners-secret"

// things fill the {name}s of a row.
type things map[string]string

func (th things) fill(text string) string {
	for name, value := range th {
		text = strings.ReplaceAll(text, "{"+name+"}", value)
	}
	return text
}

func (r row) send(c caller, th things) harness.Response {
	c.t.Helper()
	method, path, _ := strings.Cut(r.pattern, " ")
	headers := slices.Clone(r.headers)
	for i := range headers {
		headers[i] = th.fill(headers[i])
	}
	return c.call(method, th.fill(path+"?"+r.query), th.fill(r.body), headers...)
}

// answer is all that the caller learns, less the names that it gave itself.
func (r row) answer(c caller, th things) string {
	c.t.Helper()
	response := r.send(c, th)
	response.Header.Del("Date")
	text := fmt.Sprintf("%d %v %s", response.Status, response.Header, response.Body)
	for _, name := range []string{"id", "name", "notebook", "connection", "build", "context"} {
		text = strings.ReplaceAll(text, th[name], "{"+name+"}")
	}
	return text
}

// furnish gives a tenant one of everything, and also returns names like them that never existed.
func furnish(t *testing.T, owner caller) (owned, madeUp things) {
	idOf := func(response harness.Response, status int) string {
		return response.Expect(status).Object()["id"].(string)
	}
	owner.call("POST", "/v1/workspaces", object{"name": ownersName}).Expect(201)
	owner.call("PUT", "/api/contents/a.txt?workspace="+ownersName, object{"type": "file", "format": "text", "content": ownersSecret}).Expect(201)
	id, path := owner.session(object{"record": true, "labels": object{"owner": "yes"}})
	owned = things{
		"id": id, "name": ownersName, "path...": "a.txt", "file": "logo-64x64.png", "number": "1", "gvisor": "none", "context": "bash", "rest...": "x", "$": "", "asset...": "js/main.js",
		"execution":  idOf(owner.run(path, fmt.Sprintf("%s = %q; display({'text/html': 'x' * 900_000}, raw=True)", ownersName, ownersSecret), "Idempotency-Key", "k"), 200),
		"command":    idOf(owner.call("POST", path+"/commands", object{"command": "echo " + ownersSecret}), 200),
		"checkpoint": idOf(owner.call("POST", path+"/checkpoints", nil), 201),
		"notebook":   idOf(owner.call("POST", "/api/sessions", object{"path": "a.ipynb", "type": "notebook", "kernel": object{"id": id}}), 201),
		"connection": owner.connectMCP(),
	}
	owner.call("POST", path+"/publish", object{"name": ownersName, "checkpoint": owned["checkpoint"]}).Expect(201)
	var page struct {
		Executions []struct {
			Outputs []struct{ Blob struct{ ID string } }
		}
	}
	owner.call("GET", path+"/history", nil).Expect(200, `"blob"`).Into(&page)
	owned["blob"] = page.Executions[0].Outputs[0].Blob.ID
	madeUp = maps.Clone(owned)
	madeUp["id"], madeUp["notebook"], madeUp["name"], madeUp["connection"] = uuid.NewString(), uuid.NewString(), "never_made", "NEVERMADE"
	furnishBuilds(owner, owned, madeUp)
	return owned, madeUp
}

func TestEveryRouteHasARow(t *testing.T) {
	// The metrics have a series for each of the router's patterns.
	var served, listed []string
	scraped := harness.Shared(t).Call(t, "GET", "/metrics", nil).Expect(200).Text()
	for _, found := range regexp.MustCompile(`cellblock_http_requests_total\{code="500",route="([^"]+)"`).FindAllStringSubmatch(scraped, -1) {
		served = append(served, found[1])
	}
	for _, r := range table() {
		if listed = append(listed, r.pattern); !slices.Contains(served, r.pattern) {
			t.Errorf("%s has a row, and is not served", r.pattern)
		}
	}
	for _, pattern := range served {
		if !slices.Contains(listed, pattern) {
			t.Errorf("%s needs a row in table_test.go", pattern)
		}
	}
	t.Logf("%d routes, %d rows", len(served), len(listed))
}

func TestEveryRouteKeepsTenantsApart(t *testing.T) {
	g := harness.Shared(t)
	owner := newCaller(t, g, "owner")
	owned, madeUp := furnish(t, owner)
	path := "/v1/sessions/" + owned["id"]
	_, siblingPath := owner.session(nil)
	sibling := owner.forSession(siblingPath, nil) // of the same tenant, but for another session
	strangers := map[tenants.Scope]caller{"": {t, g, ""}}
	for _, scope := range []tenants.Scope{tenants.Monitor, tenants.Read, tenants.Execute, tenants.Manage, tenants.Operator} {
		strangers[scope] = newCaller(t, g, "stranger", "--scope", string(scope))
	}
	lesser := map[tenants.Scope]tenants.Scope{
		tenants.Read: tenants.Monitor, tenants.Execute: tenants.Read, tenants.Manage: tenants.Execute, tenants.Operator: tenants.Manage, tenants.Monitor: tenants.Manage,
	}
	traces := []string{owned["id"], owned["notebook"], ownersName, ownersSecret}
	sizes := regexp.MustCompile(`"bytes":\d+`) // snapshots shrink in the background
	state := func() string {
		text := owner.call("GET", path+"/history", nil).Text() + owner.call("GET", path+"/checkpoints", nil).Text() +
			owner.call("GET", "/v1/publications", nil).Text() + owner.call("GET", "/api/contents?workspace="+ownersName, nil).Text()
		return sizes.ReplaceAllString(text, "")
	}
	before := state()

	for _, r := range table() {
		t.Run(r.pattern, func(t *testing.T) {
			as := func(c caller) caller { return caller{t, g, c.token} }
			stranger := as(strangers[r.scope])
			response := r.send(stranger, owned).Expect(r.status)
			if policy := response.Header.Get("Content-Security-Policy"); (policy == "default-src 'none'; sandbox") == r.isPage || response.Header.Get("X-Content-Type-Options") != "nosniff" {
				t.Errorf("a browser could run this response: %v", response.Header)
			}
			if r.kind != named && r.kind != overview {
				lacks(t, "the answer", response.Text(), traces...)
			}
			if r.kind == public {
				return
			}
			r.send(as(caller{}), owned).Expect(401)
			r.send(as(caller{token: strings.Repeat("0", 48)}), owned).Expect(401)
			r.send(as(strangers[lesser[r.scope]]), owned).Expect(403, "scope")
			outsiders := []caller{stranger, as(strangers[tenants.Operator])}
			if r.inSession {
				outsiders = append(outsiders, as(sibling))
			} else {
				r.send(as(sibling), owned).Expect(403, "single session")
			}
			for _, outsider := range outsiders {
				switch r.kind {
				case named:
					if got, want := r.answer(outsider, owned), r.answer(outsider, madeUp); got != want {
						t.Errorf("what exists is answered with\n%.500s\nand what never did with\n%.500s", got, want)
					}
				case listing:
					lacks(t, "the list", r.send(outsider, owned).Text(), traces...)
				}
			}
			// The owner's own reads show that the row does name something real.
			switch isRead := strings.HasPrefix(r.pattern, "GET "); {
			case r.kind == named && isRead && r.send(as(owner), owned).Status == r.status:
				t.Error("the owner is refused too")
			case r.kind == listing:
				if text := r.send(as(owner), owned).Text(); !strings.Contains(text, owned["id"]) && !strings.Contains(text, ownersName) {
					t.Errorf("the owner's own list lacks its things: %.500s", text)
				}
			}
		})
	}

	t.Run("through a session of one's own", func(t *testing.T) {
		stranger := caller{t, g, strangers[tenants.Manage].token}
		stranger.call("GET", "/api/status", nil).Expect(200, `"kernels":0`)
		stranger.call("POST", "/v1/workspaces", object{"name": ownersName}).Expect(201)
		stranger.call("GET", "/files/a.txt?workspace="+ownersName, nil).Expect(404)
		_, own := stranger.session(nil)
		for _, route := range []string{"/executions/{execution}", "/blobs/{blob}", "/blobs/..%2F{id}%2F{blob}", "/variables/{name}"} {
			if response := stranger.call("GET", own+owned.fill(route), nil); response.Status != 404 {
				t.Errorf("%s gives %d: %.200s", route, response.Status, response.Body)
			}
		}
		for _, route := range []string{"/rollback", "/fork"} {
			stranger.call("POST", own+route, object{"checkpoint": owned["checkpoint"]}).Expect(404)
		}
		stranger.call("POST", own+"/take", object{"fork": owned["id"]}).Expect(404, "there is no session")
		stranger.call("DELETE", "/v1/sessions?label=owner", nil).Expect(200, `"deleted":[]`)
		stranger.run(own, "6 * 7", "Idempotency-Key", "k").Expect(200, "42")
		stranger.call("POST", own+"/publish", object{"name": ownersName}).Expect(201)
		if _, err := g.TryDial(t, owned["id"], "", stranger.headers()...); err == nil || !strings.Contains(err.Error(), "404") {
			t.Errorf("another's WebSocket: %v", err)
		}
	})

	if after := state(); after != before {
		t.Errorf("the owner's things changed from\n%.2000s\nto\n%.2000s", before, after)
	}
	owner.run(path, ownersName).Expect(200, ownersSecret)
}

func (c caller) callMCP(connection, method string, params object) harness.Response {
	c.t.Helper()
	message := object{"jsonrpc": "2.0", "method": method, "params": params}
	if !strings.HasPrefix(method, "notifications/") {
		message["id"] = 1
	}
	return c.call("POST", "/mcp", message, "Content-Type", "application/json", "Accept", "application/json, text/event-stream", "Mcp-Session-Id", connection)
}

func (c caller) connectMCP() string {
	c.t.Helper()
	hello := object{"protocolVersion": "2025-06-18", "capabilities": object{}, "clientInfo": object{"name": "test", "version": "1"}}
	connection := c.callMCP("", "initialize", hello).Expect(200).Header.Get("Mcp-Session-Id")
	c.callMCP(connection, "notifications/initialized", object{}).Expect(202)
	return connection
}

func TestMCPToolsKeepToTheirToken(t *testing.T) {
	g := harness.Shared(t)
	owner := newCaller(t, g, "mcp-owner")
	id, path := owner.session(nil)
	owner.run(path, fmt.Sprintf("x = %[1]q; open('a.txt', 'w').write(x)", ownersSecret))
	use := func(c caller, tool, session string, arguments object) string {
		arguments["session"] = session
		answer := c.callMCP(c.connectMCP(), "tools/call", object{"name": tool, "arguments": arguments}).Expect(200).Text()
		return strings.ReplaceAll(answer, session, "{id}")
	}
	stranger, reader := newCaller(t, g, "mcp-stranger"), newCaller(t, g, "mcp-owner", "--scope", "read")
	for tool, arguments := range map[string]object{
		"run_code": {"code": "x"}, "run_command": {"command": "cat a.txt"}, "write_file": {"path": "b.txt", "content": ""},
		"read_file": {"path": "a.txt"}, "inspect": {},
	} {
		if got, want := use(stranger, tool, id, arguments), use(stranger, tool, uuid.NewString(), arguments); got != want || !strings.Contains(got, "there is no session") {
			t.Errorf("%s: what exists is answered with\n%s\nand what never did with\n%s", tool, got, want)
		}
		want := "scope"
		if tool == "read_file" || tool == "inspect" {
			want = ownersSecret
		}
		harness.Contains(t, use(reader, tool, id, arguments), want)
	}
}
