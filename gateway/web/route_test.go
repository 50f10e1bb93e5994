package web

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/gateway/openapi"
	"github.com/cellblock/cellblock/internal/tenants"
)

func TestAnIncompleteRouteCannotBeAdded(t *testing.T) {
	add := func(spoil func(*Route)) (refusal string) {
		defer func() { refusal = fmt.Sprint(recover()) }()
		route := Route{
			Pattern: "GET /v1/sessions/{id}/x", Scope: tenants.Read, Relay: ToOwner, Handler: func(http.ResponseWriter, *Request) error { return nil },
			Doc: openapi.Operation{ID: "x", Summary: "X", Answers: openapi.Answers{204: nil}},
		}
		spoil(&route)
		NewRouter(Config{}).Add(route)
		return ""
	}
	for _, c := range []struct {
		want  string
		spoil func(*Route)
	}{
		{"<nil>", func(*Route) {}},
		{"needs a Scope", func(r *Route) { r.Scope = "" }},
		{"needs a Scope", func(r *Route) { r.Scope = "Read" }},
		{"needs a Relay", func(r *Route) { r.Relay = 0 }},
		{"can't be relayed", func(r *Route) { r.Scope = Public }},
		{"needs {id}", func(r *Route) { r.Pattern = "GET /v1/sessions/{session}/x" }},
		{"needs a Handler", func(r *Route) { r.Handler = nil }},
		{"needs a Doc", func(r *Route) { r.Doc = openapi.Operation{} }},
	} {
		if got := add(c.spoil); !strings.Contains(got, c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
