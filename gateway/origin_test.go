package gateway

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
)

func TestAnAllowedPageMayUseTheFacesHeaders(t *testing.T) {
	g, w := &Gateway{cfg: Config{AllowOrigins: []string{"https://app.example"}}}, httptest.NewRecorder()
	r := httptest.NewRequest(http.MethodOptions, "/mcp", nil)
	r.Header = http.Header{"Origin": {"https://app.example"}, "Access-Control-Request-Headers": {"mcp-session-id, mcp-protocol-version"}}
	g.admitOrigin(w, r)
	for list, names := range map[string][]string{
		"Access-Control-Allow-Headers":  {"mcp-session-id", "mcp-protocol-version", "Authorization"},
		"Access-Control-Expose-Headers": {"Mcp-Session-Id", "Cellblock-Total-Rows", "Content-Disposition", "Content-Range", "X-Next-Token"},
	} {
		for _, name := range names {
			if got := w.Header().Get(list); !slices.Contains(strings.Split(got, ", "), name) {
				t.Errorf("%s is %q, without %s", list, got, name)
			}
		}
	}
}

func TestAPortsPageIsRefusedWhateverIsAllowed(t *testing.T) {
	const port = "http://8000-0a1b2c3d-0000-4000-8000-123456789abc.localhost:8890"
	g := &Gateway{cfg: Config{IsOpen: true, AllowOrigins: []string{"*", port}}}
	embedded := func(referer string) http.Header {
		return http.Header{"Sec-Fetch-Site": {"cross-site"}, "Sec-Fetch-Dest": {"image"}, "Referer": {referer}}
	}
	for _, c := range []struct {
		header    http.Header
		isAllowed bool
	}{
		{http.Header{"Origin": {port}}, false}, {http.Header{"Origin": {"null"}}, false}, {embedded(port + "/"), false}, {embedded(""), false},
		{http.Header{}, true}, {http.Header{"Origin": {"https://app.example"}}, true}, {embedded("https://app.example/"), true},
		{http.Header{"Sec-Fetch-Site": {"cross-site"}, "Sec-Fetch-Dest": {"document"}}, true},
	} {
		r := httptest.NewRequest(http.MethodGet, "/v1/sessions", nil)
		if r.Header = c.header; g.admitOrigin(httptest.NewRecorder(), r) != c.isAllowed {
			t.Errorf("with %v, want allowed to be %v", c.header, c.isAllowed)
		}
	}
}
