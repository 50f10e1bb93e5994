// Package files tests a session's files, commands and terminals through the real
// gateway.
package files

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

type object = harness.Object

func TestMain(m *testing.M) { harness.Main(m) }

// A box is one session.
type box struct {
	t  *testing.T
	g  *harness.Gateway
	id string
}

type result struct {
	ID, Stdout, Stderr, Signal string
	Running, Truncated         bool
	ExitCode                   *int  `json:"exit_code"`
	TimedOut                   bool  `json:"timed_out"`
	Dropped                    int64 `json:"dropped_bytes"`
	NextOffset                 int64 `json:"next_offset"`
}

func newBox(t *testing.T, body any) box {
	g := harness.Shared(t)
	return box{t, g, g.Session(t, body)}
}

func (b box) path(route string) string { return "/v1/sessions/" + b.id + "/" + route }

func (b box) call(method, route string, body any, headers ...string) harness.Response {
	b.t.Helper()
	return b.g.Call(b.t, method, b.path(route), body, headers...)
}

// open returns a response's body, still to be read.
func (b box) open(method, route, body string, headers ...string) io.ReadCloser {
	b.t.Helper()
	request, err := http.NewRequestWithContext(b.t.Context(), method, b.g.URL+b.path(route), strings.NewReader(body))
	must(b.t, err)
	request.Header.Set("Authorization", "token "+harness.Token)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	must(b.t, err)
	b.t.Cleanup(func() { _ = response.Body.Close() })
	equal(b.t, response.StatusCode, 200)
	return response.Body
}

func (b box) run(body object) (r result) {
	b.t.Helper()
	b.call("POST", "commands", body).Expect(200).Into(&r)
	return r
}

// shell runs a command that must succeed, and returns what it printed.
func (b box) shell(command string) string {
	b.t.Helper()
	r := b.run(object{"command": command, "timeout": harness.Patience.Seconds()})
	if *r.ExitCode != 0 {
		b.t.Fatalf("%q ended with %d: %s%s", command, *r.ExitCode, r.Stdout, r.Stderr)
	}
	return strings.TrimSpace(r.Stdout)
}

func (b box) background(body object) (route string) {
	b.t.Helper()
	body["background"] = true
	return "commands/" + b.call("POST", "commands", body).Expect(202).Object()["id"].(string)
}

func (b box) read(route string) (r result) {
	b.t.Helper()
	b.call("GET", route, nil).Expect(200).Into(&r)
	return r
}

func (b box) checkpoint() { b.t.Helper(); b.call("POST", "checkpoints", nil).Expect(201) }

// staged counts the temporary files of uploads.
func (b box) staged() string { return b.shell("find /workspace -name '.cellblock*' -prune | wc -l") }

func file(path string) string { return "files?path=" + url.QueryEscape(path) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %.1000q, want %.1000q", fmt.Sprint(got), fmt.Sprint(want))
	}
}
