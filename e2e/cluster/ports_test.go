package cluster_test

import (
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/e2e/harness/clustertest"
)

// echoServer answers with the request's head and body. After an upgrade it echoes a line.
const echoServer = `
import http.server, threading
class Echo(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_POST(self):
        body = f"{self.path} {self.headers}".encode() + self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(body) + body)
    def do_GET(self):
        self.wfile.write(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
        self.wfile.write(self.rfile.readline())
        self.close_connection = True
threading.Thread(target=http.server.ThreadingHTTPServer(("", 8000), Echo).serve_forever, daemon=True).start()`

func testPorts(t *testing.T, c *clustertest.Cluster) {
	id := c.Nodes[0].Session(t, nil)
	_, others := c.OwnerOf(t, id)
	execute(t, others[0], id, echoServer)
	var port client.Port
	others[0].Call(t, "POST", "/v1/sessions/"+id+"/ports", object{"port": 8000}).Expect(201).Into(&port)
	address, _ := url.Parse(port.URL)
	for _, node := range c.Nodes {
		send := func(status int, method, target, body string, header http.Header, then string) string {
			t.Helper()
			request, _ := http.NewRequestWithContext(t.Context(), method, strings.TrimSuffix(node.URL, "/")+target, strings.NewReader(body))
			request.Host, request.Header = address.Host, header
			response, err := new(http.Transport).RoundTrip(request)
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			if socket, isUpgraded := response.Body.(io.Writer); isUpgraded {
				_, _ = io.WriteString(socket, then)
			}
			text, _ := io.ReadAll(response.Body)
			if response.StatusCode != status {
				t.Fatalf("%s %s gave %d, want %d: %.300s", method, target, response.StatusCode, status, text)
			}
			return string(text)
		}
		for _, body := range []string{"short", strings.Repeat("long", 100_000)} {
			got := send(200, "POST", "/a/../b?c=;&"+address.RawQuery, body, http.Header{}, "")
			if !strings.HasPrefix(got, "/a/../b?c=; ") || !strings.HasSuffix(got, body) || strings.Contains(got, "Cellblock-") {
				t.Errorf("the server got %.500q", got)
			}
		}
		upgrade := http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}, "Cellblock-Secret": {port.Secret}}
		harness.Contains(t, send(101, "GET", "/", "", upgrade, "hello\n"), "hello")
		harness.Contains(t, send(403, "GET", "/healthz", "", http.Header{}, ""), "private")

		gateway, _ := client.New(node.URL, &client.Options{Token: harness.Token})
		conn, err := gateway.Session(id).DialPort(t.Context(), 8000)
		if err != nil {
			t.Fatal(err)
		}
		_, _ = io.WriteString(conn, "POST /raw HTTP/1.1\r\nContent-Length: 0\r\n\r\n")
		_ = conn.CloseWrite()
		if text, err := io.ReadAll(conn); err != nil || !strings.Contains(string(text), "/raw") {
			t.Errorf("a forwarded connection gave %q and %v", text, err)
		}
		_ = conn.Close()
	}
}
