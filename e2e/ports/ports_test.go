package ports_test

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/gorilla/websocket"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
)

const browser = "Mozilla/5.0"

func TestOneSessionsPorts(t *testing.T) {
	g := harness.Shared(t)
	id := newBox(t, g).ID()
	for name, test := range map[string]func(*testing.T, box){
		"who gets in": testAccess, "what the server sees": testRequests, "what it may answer": testAnswers, "streams": testStreams,
		"what is listed": testListing, "bad input": testBadInput, "all ports": testAllPorts, "forwarding": testForwarding,
	} {
		t.Run(name, func(t *testing.T) {
			b := boxOf(t, g, id)
			test(t, b)
			must(t, b.CloseAllPorts(t.Context()))
		})
	}
}

func testAccess(t *testing.T, b box) {
	port, other := b.open(8000, nil), b.open(8001, nil)
	origin, cookie := bare(port), "cellblock-port="+port.Secret
	gateway, _ := url.Parse(b.g.URL)
	expect(t, "the origin", origin, fmt.Sprintf("http://8000-%s.localhost:%s", b.ID(), gateway.Port()))
	expect(t, "the URL of a second opening", b.open(8000, nil).URL, port.URL)
	stranger := boxOf(t, b.g, b.g.Session(t, nil))

	b.visit(200, port.URL)
	for _, headers := range [][]string{
		{"Cellblock-Secret", port.Secret}, {"Cookie", cookie}, {"Cookie", "cellblock-port=tossed; " + cookie},
		{"Authorization", "token " + harness.Token}, {"E2B-Traffic-Access-Token", b.token("execute")},
		{"Cookie", cookie, "User-Agent", browser, "Sec-Fetch-Site", "same-origin"},
		{"Cookie", cookie, "User-Agent", browser, "Referer", origin + "/page"},
	} {
		b.visit(200, origin, headers...)
	}
	for _, headers := range [][]string{
		{}, {"Cellblock-Secret", other.Secret}, {"Authorization", "token " + b.token("read")}, {"Authorization", "token " + stranger.token("execute")},
		{"Cookie", cookie, "Sec-Fetch-Site", "same-site"}, {"Cookie", cookie, "Origin", bare(other)}, {"Cookie", cookie, "Origin", "null"},
		{"Cookie", cookie, "User-Agent", browser}, {"Cookie", cookie, "User-Agent", browser, "Referer", origin + ".example/"},
	} {
		harness.Contains(t, b.visit(403, origin, headers...).text, "private")
	}
	b.visit(403, strings.Replace(origin, "8000-", "8002-", 1), "Authorization", "token "+harness.Token)
	b.g.Call(t, "GET", "/v1/sessions", nil, "Authorization", "token "+port.Secret).Expect(401)

	navigation := []string{"User-Agent", browser, "Sec-Fetch-Mode", "navigate", "Sec-Fetch-Site", "same-site", "Accept", "text/html"}
	entrance := b.visit(200, origin+"//elsewhere.example/?a=%3C&cellblock_secret="+port.Secret, navigation...)
	harness.Contains(t, entrance.Get("Set-Cookie"), cookie, "HttpOnly")
	harness.Contains(t, entrance.text, `href="`+origin+`//elsewhere.example/?a=%3C"`)
	harness.Contains(t, b.visit(403, origin, append(navigation, "Cookie", cookie)...).text, "Another page has sent you")
	harness.Contains(t, b.visit(502, bare(other), "Cellblock-Secret", other.Secret, "Accept", "text/html").text, "<p>Nothing is listening on port 8001")

	for _, scope := range []string{"read", "execute"} {
		if listed := b.call("GET", "/ports", nil, "Authorization", "token "+b.token(scope)).Expect(200, origin).Text(); strings.Contains(listed, port.Secret) {
			t.Errorf("a session's token with the scope %s sees a secret: %s", scope, listed)
		}
	}
	b.visit(200, b.open(8000, &client.PortOptions{Public: true}).URL)
	must(t, b.ClosePort(t.Context(), 8000))
	b.visit(403, port.URL)
	b.visit(200, b.open(8000, nil).URL)
	b.visit(403, port.URL)

	gone := stranger.open(8000, nil)
	must(t, stranger.Delete(t.Context()))
	harness.Contains(t, b.visit(502, gone.URL).text, "was not found", stranger.ID())
	b.visit(404, strings.Replace(origin, "localhost", "other.example", 1)+"/healthz")
}

func testRequests(t *testing.T, b box) {
	port := b.open(8000, nil)
	origin := bare(port)
	got := b.seen(origin+"/v1//sessions/../a%2Fb?x=1;2&cellblock_secret="+port.Secret+"&token="+harness.Token+"&token=apps",
		"Cookie", "a=1; cellblock-port="+port.Secret+"; b=2", "Authorization", "Bearer "+harness.Token, "X-API-Key", "e2b_"+harness.Token,
		"X-Access-Token", b.token("read"), "Cellblock-Secret", port.Secret, "Referer", port.URL, "Origin", origin, "X-Forwarded-Host", "forged")
	expect(t, "the path", got.Path, "/v1//sessions/../a%2Fb?x=1;2&token=apps")
	for name, want := range map[string]string{
		"cookie": "a=1; b=2", "authorization": "", "x-api-key": "", "x-access-token": "", "cellblock-secret": "", "cellblock-port-target": "", "referer": "",
		"host": "localhost:8000", "origin": "http://localhost:8000", "x-forwarded-host": strings.TrimPrefix(origin, "http://"), "x-forwarded-proto": "http",
	} {
		expect(t, name, got.Headers[name], want)
	}
	got = b.seen(port.URL, "Authorization", "Bearer apps", "Origin", "http://elsewhere.example")
	expect(t, "the app's own token", got.Headers["authorization"], "Bearer apps")
	expect(t, "another origin", got.Headers["origin"], "http://elsewhere.example")
	expect(t, "a kept host", "http://"+b.seen(b.open(8000, &client.PortOptions{Host: "${HOST}"}).URL).Headers["host"], origin)
}

func testAnswers(t *testing.T, b box) {
	port := b.open(8000, nil)
	asked := url.Values{
		"Set-Cookie": {"a=1; DOMAIN=localhost; Path=/", "cellblock-port=mine"}, "Clear-Site-Data": {`"cookies"`},
		"Location": {"http://localhost:8000/next?a#b"}, "Access-Control-Allow-Origin": {"*"},
	}
	got := b.visit(200, bare(port)+"/headers?"+asked.Encode(), "Cookie", "cellblock-port="+port.Secret)
	expect(t, "the cookies", strings.Join(got.Values("Set-Cookie"), "|"), "a=1; Path=/")
	expect(t, "the caching", got.Get("Cache-Control"), "private")
	expect(t, "the redirect", got.Get("Location"), bare(port)+"/next?a#b")
	for _, name := range []string{"Clear-Site-Data", "Access-Control-Allow-Origin", "Content-Security-Policy"} {
		expect(t, name, got.Get(name), "")
	}
}

func (b box) dial(port *client.Port) *websocket.Conn {
	b.t.Helper()
	socket, response, err := (&websocket.Dialer{NetDialContext: dialer(b.g)}).Dial("ws"+strings.TrimPrefix(port.URL, "http"), nil)
	must(b.t, err)
	_ = response.Body.Close()
	b.t.Cleanup(func() { _ = socket.Close() })
	return socket
}

func echoes(socket *websocket.Conn, text string) bool {
	_ = socket.WriteMessage(websocket.TextMessage, []byte(text)) // the read fails too
	_, got, err := socket.ReadMessage()
	return err == nil && string(got) == text
}

func (b box) postsBack(port *client.Port, size int) {
	b.t.Helper()
	sent := make([]byte, size)
	_, _ = rand.Read(sent)
	response := b.send("POST", port.URL, bytes.NewReader(sent))
	defer response.Body.Close()
	if got, err := io.ReadAll(response.Body); err != nil || !bytes.Equal(got, sent) {
		b.t.Errorf("%d bytes came back as %d others, with status %d: %v", size, len(got), response.StatusCode, err)
	}
}

func testStreams(t *testing.T, b box) {
	port := b.open(8000, nil)
	b.postsBack(port, 5<<20)
	socket := b.dial(port)
	stream := func() *bufio.Reader {
		response := b.send("GET", bare(port)+"/stream", nil, "Cellblock-Secret", port.Secret)
		t.Cleanup(func() { _ = response.Body.Close() })
		lines := bufio.NewReader(response.Body)
		first, _ := lines.ReadString('\n')
		expect(t, "the first line", first, "one\n")
		return lines
	}
	lines := stream()
	b.call("POST", "/checkpoints", object{"name": "open"}).Expect(201)
	expect(t, "an echo after a checkpoint", echoes(socket, "hello"), true)
	b.run("go_on.set(); go_on = threading.Event()")
	rest, err := io.ReadAll(lines)
	must(t, err)
	expect(t, "the rest of the stream", string(rest), "two\n")

	lines = stream()
	must(t, b.ClosePort(t.Context(), 8000))
	if _, err := io.ReadAll(lines); err == nil {
		t.Error("a stream that was cut passes for whole")
	}
	harness.Eventually(t, "the WebSocket is cut", func() bool { return !echoes(socket, "again") })
}

func (b box) listening() (numbers []int) {
	ports, err := b.Ports(b.t.Context())
	must(b.t, err)
	for _, port := range ports {
		if port.Listening {
			numbers = append(numbers, port.Port)
		}
	}
	return numbers
}

func testListing(t *testing.T, b box) {
	before := b.listening()
	for i, host := range []string{"::1", "::", "0.0.0.0"} {
		port := b.open(8100+i, nil)
		told := b.run(fmt.Sprintf("serve_http(%d, %q)", port.Port, host))
		if harness.Contains(t, told, "A server is listening on port", bare(port)+"/"); strings.Contains(told, port.Secret) {
			t.Errorf("a cell was told the secret: %s", told)
		}
		b.visit(200, port.URL)
	}
	b.call("POST", "/commands", object{"command": "exec python3 -m http.server 8103", "background": true})
	harness.Eventually(t, "a command's server is listed", func() bool { return slices.Contains(b.listening(), 8103) })
	if told := b.run("serve_http(8104, '127.0.0.2'); serve_http(12171); serve_http(50000)"); strings.Contains(told, "A server") {
		t.Errorf("a cell was told of a server that is not its own, or not for people: %s", told)
	}
	want := append(before, 8100, 8101, 8102, 8103, 50000)
	slices.Sort(want)
	expect(t, "what is listening", fmt.Sprint(b.listening()), fmt.Sprint(want))
	b.visit(502, b.open(12171, nil).URL)
	b.visit(200, b.open(50000, nil).URL)
}

func testBadInput(t *testing.T, b box) {
	for _, port := range []any{0, -1, 65536} {
		b.call("POST", "/ports", object{"port": port}).Expect(400, "from 1 to 65535")
	}
	b.call("POST", "/ports", object{"port": 80, "host": "a\r\nb: c"}).Expect(400, "host must be")
	b.call("DELETE", "/ports/http", nil).Expect(400, "from 1 to 65535")
	b.call("DELETE", "/ports/80", nil).Expect(404, "not open")
	for port := range 32 {
		b.open(port+1, nil)
	}
	b.call("POST", "/ports", object{"port": 80}).Expect(409, "limit of 32")
	b.g.Call(t, "GET", "/v1/sessions", nil, "Origin", bare(b.open(1, nil))).Expect(403, "never call the gateway")
}

func testAllPorts(t *testing.T, b box) {
	must(t, b.OpenAllPorts(t.Context(), nil))
	ports, err := b.Ports(t.Context())
	must(t, err)
	port := &ports[slices.IndexFunc(ports, func(p client.Port) bool { return p.Port == 8000 })]
	b.visit(200, port.URL)
	b.visit(403, strings.Replace(port.URL, "8000-", "8001-", 1))
	b.call("DELETE", "/ports/8000", nil).Expect(409, "close them all")
	must(t, b.CloseAllPorts(t.Context()))
	b.visit(403, port.URL)
}
