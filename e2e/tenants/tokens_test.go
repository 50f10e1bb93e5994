package tenants_test

import (
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/cellblock/cellblock/e2e/harness"
)

func TestWhereATokenIsRead(t *testing.T) {
	g := harness.Shared(t)
	token := newCaller(t, g, "headers").token
	if strings.Trim(token, "0123456789abcdef") != "" || len(token) < 32 {
		t.Errorf("the token %q is not long lower-case hex", token)
	}
	for _, token := range []string{token, "e2b_" + token} {
		for _, header := range []string{"X-API-KEY", "X-Access-Token", "E2B-Traffic-Access-Token"} {
			g.Call(t, "GET", "/v1/sessions", nil, "Authorization", "Basic dXNlcjo=", header, token).Expect(200)
		}
		g.Call(t, "GET", "/v1/sessions?token="+token, nil, "Authorization", "").Expect(200)
	}
	g.Call(t, "GET", "/v1/sessions", nil, "Authorization", "", "X-API-KEY", "e2b_").Expect(401)
	g.Call(t, "GET", "/v1/sessions", nil, "Authorization", "", "Cookie", "token="+token).Expect(401)
}

func TestTokenCommandsSayWhatIsWrong(t *testing.T) {
	dir := t.TempDir()
	for args, want := range map[string]string{
		"create a/b": "tenant's name", "create a --scope root": "there is no scope", "create a --expires-in soon": "length of time",
		"revoke nobody": "no token of that name", "frobnicate": "unknown command",
	} {
		if out, err := cellblock(t, append([]string{"token", "--data-dir", dir}, strings.Fields(args)...)...); err == nil || !strings.Contains(out, want) {
			t.Errorf("token %s: %v: %s", args, err, out)
		}
	}
}

func awaitCut(t *testing.T, what string, read func() error) {
	t.Helper()
	ended := make(chan error, 1)
	go func() {
		err := read()
		for err == nil {
			err = read()
		}
		ended <- err
	}()
	select {
	case err := <-ended:
		if errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%s stayed open: %v", what, err)
		}
	case <-time.After(harness.Patience):
		t.Errorf("%s stayed open", what)
	}
}

func (c caller) webSocket(path string) func() error {
	c.t.Helper()
	socket, response, err := websocket.DefaultDialer.Dial("ws"+strings.TrimPrefix(c.g.URL, "http")+path+"?token="+c.token, nil)
	if err != nil {
		c.t.Fatalf("%s: %v", path, err)
	}
	c.t.Cleanup(func() { _, _ = socket.Close(), response.Body.Close() })
	return func() error { _, _, err := socket.ReadMessage(); return err }
}

func (c caller) stream(path string) func() error {
	c.t.Helper()
	response, err := http.Get(c.g.URL + path + "?token=" + c.token)
	if err != nil || response.StatusCode != http.StatusOK {
		c.t.Fatalf("%s: %v, %v", path, response, err)
	}
	c.t.Cleanup(func() { _ = response.Body.Close() })
	return func() error { _, err := io.CopyN(io.Discard, response.Body, 1); return err }
}

func TestTheEndOfATokenEndsItsConnections(t *testing.T) {
	g := harness.Shared(t)
	owner, doomed := newCaller(t, g, "ending"), newCaller(t, g, "ending", "--name", "doomed")
	id, path := owner.session(nil)
	channels, browser := "/api/kernels/"+id+"/channels", doomed.forSession(path, nil)
	survivor := g.Dial(t, id, "session_id=survivor", owner.headers()...)
	execution := path + "/executions/" + owner.call("POST", path+"/execute", object{"code": "import time; time.sleep(600)", "background": true, "timeout": 600}).
		Expect(202).Object()["id"].(string)
	open := map[string]func() error{
		"a kernel's WebSocket": doomed.webSocket(channels), "a session token's WebSocket": browser.webSocket(channels),
		"a terminal": doomed.webSocket(path + "/terminal"), "a stream of events": doomed.stream(execution + "/events"),
	}
	waiting := make(chan harness.Response, 1)
	go func() {
		response, _ := g.Try(t, "GET", execution+"?wait=600", nil, doomed.headers()...)
		waiting <- response
	}()

	tokenCommand(t, g, "revoke", "doomed")
	for what, read := range open {
		awaitCut(t, what, read)
	}
	if response := <-waiting; response.Status != 401 {
		t.Errorf("a request that was waiting got %d: %s", response.Status, response.Body)
	}
	doomed.call("GET", path, nil).Expect(401, "revoked")
	browser.call("GET", path, nil).Expect(401, "revoked")
	harness.Contains(t, strings.Join(strings.Fields(tokenCommand(t, g, "ls")), " "), "doomed ending manage revoked")

	// A loaded machine may miss a short life, so it doubles until one is long enough.
	for lifetime := 0.5; ; lifetime *= 2 {
		brief := owner.forSession(path, object{"lifetime": lifetime})
		if socket, err := g.TryDial(t, id, "", brief.headers()...); err == nil {
			awaitCut(t, "an expiring token's WebSocket", func() error { _, err := socket.TryRead(); return err })
			brief.call("GET", path, nil).Expect(401, "expired")
			break
		} else if lifetime > harness.Patience.Seconds() {
			t.Fatal(err)
		}
	}
	owner.call("POST", execution+"/cancel", nil).Expect(200)
	survivor.Expect("6 * 7", "42")
}

func TestASessionTokenIsFitForABrowser(t *testing.T) {
	g := harness.Shared(t)
	owner := newCaller(t, g, "browsing", "--expires-in", "1h")
	id, path := owner.session(nil)
	browser := owner.forSession(path, nil)
	g.Dial(t, id, "token="+browser.token, "Authorization", "").Expect("6 * 7", "42")
	browser.call("GET", "/api/kernels/"+id, nil).Expect(200)
	owner.forSession(path, object{"scope": "read"}).call("POST", path+"/execute", object{"code": "1"}).Expect(403)

	var made struct{ Expires time.Time }
	if owner.call("POST", path+"/tokens", object{"lifetime": 7200}).Expect(201).Into(&made); time.Until(made.Expires) > time.Hour {
		t.Errorf("it outlives its maker: %v", made.Expires)
	}
	owner.call("POST", path+"/tokens", object{"lifetime": 1e6}).Expect(400, "lifetime")
	owner.call("POST", path+"/tokens", object{"scope": "manage"}).Expect(400, "read or execute")
	newCaller(t, g, "browsing", "--scope", "read").call("POST", path+"/tokens", object{"scope": "execute"}).Expect(403)

	browser.run(path, `open("page.html", "w").write("<script>alert(1)</script>"); open("image.svg", "w").write("<svg onload='alert(1)'/>")`)
	for _, name := range []string{"page.html", "image.svg"} {
		header := browser.call("GET", path+"/files?path="+name, nil).Expect(200, "alert").Header
		if header.Get("Content-Type") != "application/octet-stream" || !strings.HasPrefix(header.Get("Content-Disposition"), "attachment") {
			t.Errorf("%s could be shown: %v", name, header)
		}
	}
}
