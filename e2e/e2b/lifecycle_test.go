package e2b_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func TestLifecycle(t *testing.T) {
	g := harness.Start(t)
	runSDK(t, g, "lifecycle.test.js")
	runSDK(t, g, "agents.test.js")
}

func TestNetworkRules(t *testing.T) {
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get("X-Key")
		reversed := []byte(key)
		slices.Reverse(reversed)
		_, _ = fmt.Fprintf(w, "%s|%s", reversed, key)
	}))
	defer echo.Close()
	address := echo.Listener.Addr().String()
	g := harness.Start(t, "--allow", address, "--allow-private", "127.0.0.1")
	runSDK(t, g, "network.test.js", "ECHO_PORT="+strings.TrimPrefix(address, "127.0.0.1:"))
}
