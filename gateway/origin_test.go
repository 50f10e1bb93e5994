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
