// Package ports_test reaches servers in sandboxes through the gateway.
package ports_test

import (
	"context"
	_ "embed"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

type object = harness.Object

//go:embed servers.py
var servers string

// A box is a session that has servers.py's functions, and its server on port 8000.
type box struct {
	*client.Session
	t *testing.T
	g *harness.Gateway
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func boxOf(t *testing.T, g *harness.Gateway, id string) box {
	c, err := client.New(g.URL, &client.Options{Token: harness.Token})
	must(t, err)
	return box{c.Session(id), t, g}
}

func newBox(t *testing.T, g *harness.Gateway) box {
	b := boxOf(t, g, g.Session(t, nil))
	b.run(servers + "\nserve_http(8000)")
	return b
}

func (b box) call(method, route string, body any, headers ...string) harness.Response {
	b.t.Helper()
	return b.g.Call(b.t, method, "/v1/sessions/"+b.ID()+route, body, headers...)
}

// run gives the whole result.
func (b box) run(code string) string {
	b.t.Helper()
	return b.call("POST", "/execute", object{"code": code}).Expect(200, `"status":"ok"`).Text()
}

func (b box) open(port int, o *client.PortOptions) *client.Port {
	b.t.Helper()
	opened, err := b.OpenPort(b.t.Context(), port, o)
	must(b.t, err)
	return opened
}

func (b box) token(scope string) string {
	return b.call("POST", "/tokens", object{"scope": scope}).Expect(201).Object()["token"].(string)
}

// dialer reaches the gateway whatever host it is given.
func dialer(g *harness.Gateway) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, _ string) (net.Conn, error) {
		gateway, _ := url.Parse(g.URL)
		return new(net.Dialer).DialContext(ctx, network, gateway.Host)
	}
}

// bare is a port's origin.
func bare(port *client.Port) string {
	origin, _, _ := strings.Cut(port.URL, "?")
	return strings.TrimSuffix(origin, "/")
}

func (b box) send(method, address string, body io.Reader, headers ...string) *http.Response {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.t.Context(), harness.Patience)
	b.t.Cleanup(cancel)
	request, err := http.NewRequestWithContext(ctx, method, address, body)
	must(b.t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	transport := &http.Transport{DialContext: dialer(b.g), DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	must(b.t, err)
	return response
}

type answer struct {
	http.Header
	text string
}

// visit is a GET that must have a status.
func (b box) visit(status int, address string, headers ...string) answer {
	b.t.Helper()
	response := b.send("GET", address, nil, headers...)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if must(b.t, err); response.StatusCode != status {
		b.t.Fatalf("%s with %q gave %d, want %d: %s", address, headers, response.StatusCode, status, text)
	}
	return answer{response.Header, string(text)}
}

// seen is a request as the server got it.
type seen struct {
	Path, Name string
	Headers    map[string]string
}

func (b box) seen(address string, headers ...string) (s seen) {
	b.t.Helper()
	must(b.t, json.Unmarshal([]byte(b.visit(200, address, headers...).text), &s))
	return s
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %#v, want %#v", what, got, want)
	}
}
