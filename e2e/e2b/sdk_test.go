// Package e2b_test runs E2B's own SDKs against the gateway.
package e2b_test

import (
	"context"
	"os/exec"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// runSDK runs a file of e2e/node/e2b against a gateway, with any further variables.
func runSDK(t *testing.T, g *harness.Gateway, file string, env ...string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 4*harness.Patience)
	defer cancel()
	// After a refusal the SDK leaves a timer of a minute, which would keep node alive.
	node := exec.CommandContext(ctx, "node", "--import=./loopback.js", "--test", "--test-force-exit", "--test-reporter=spec", file)
	node.Dir = "../node/e2b"
	url := strings.TrimSuffix(g.URL, "/")
	node.Env = append([]string{"E2B_API_URL=" + url, "E2B_SANDBOX_URL=" + url, "E2B_API_KEY=e2b_" + harness.Token}, env...)
	out, err := node.CombinedOutput()
	if t.Logf("%s", out); err != nil {
		t.Errorf("node, after `npm ci` in e2e/node: %v", err)
	}
}
