// Package contexts_test runs code in a session's further kernels.
package contexts_test

import (
	"strings"
	"testing"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

type options = client.ExecuteOptions

// A session is used through the Go client, and fails its test at any refusal.
type session struct {
	*client.Session
	t *testing.T
	g *harness.Gateway
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newSession(t *testing.T, g *harness.Gateway, body any) session {
	gateway := must(client.New(g.URL, &client.Options{Token: harness.Token}))(t)
	return session{gateway.Session(g.Session(t, body)), t, g}
}

func (s session) path() string { return "/v1/sessions/" + s.ID() }

func (s session) run(code string, o options) *client.Result {
	s.t.Helper()
	if o.Timeout == 0 {
		o.Timeout = harness.Patience
	}
	return must(s.Execute(s.t.Context(), code, &o))(s.t)
}

// expect runs code that must succeed, and show exactly want.
func (s session) expect(language, code, want string) {
	s.t.Helper()
	r := s.run(code, options{Language: language})
	if got := strings.TrimSpace(r.Stdout + r.Stderr + r.Value); r.Status != client.StatusOK || got != want {
		s.t.Errorf("%s: %s\ngave %s with %q (%+v), not %q", language, code, r.Status, got, r.Error, want)
	}
}

// begin starts code that prints, and returns once it has.
func (s session) begin(code string, o options) *client.Execution {
	s.t.Helper()
	o.Timeout = harness.Patience
	e := must(s.Start(s.t.Context(), code, &o))(s.t)
	harness.Eventually(s.t, "the code prints", func() bool { return must(e.Peek(s.t.Context()))(s.t).Stdout != "" })
	return e
}

func (s session) ends(r *client.Result, status client.Status, state string, failure ...string) {
	s.t.Helper()
	if r.Status != status || r.State != state || (r.Error == nil) != (len(failure) == 0) {
		s.t.Fatalf("it ended %s, %q with %+v, and not %s, %q with %q", r.Status, r.State, r.Error, status, state, failure)
	}
	if r.Error != nil {
		harness.Contains(s.t, r.Error.Name+": "+r.Error.Value+"\n"+strings.Join(r.Error.Traceback, "\n"), failure...)
	}
}
