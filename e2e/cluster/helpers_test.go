// Package cluster_test tests several real gateways as one.
package cluster_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/cellblock/cellblock/e2e/harness"
)

type object = harness.Object

// command runs the CLI, with the variables that reach a node.
func command(t *testing.T, node *harness.Gateway, args ...string) string {
	t.Helper()
	cmd := exec.Command(harness.Binary(t), args...)
	cmd.Env = append(os.Environ(), "CELLBLOCK_URL="+node.URL, "CELLBLOCK_TOKEN="+harness.Token)
	var complaint strings.Builder
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("cellblock %v: %v: %s", args, err, &complaint)
	}
	return strings.TrimSpace(string(out))
}

func execute(t *testing.T, node *harness.Gateway, id, code string, headers ...string) object {
	t.Helper()
	return node.Call(t, "POST", "/v1/sessions/"+id+"/execute", object{"code": code}, headers...).Expect(200).Object()
}

func expect(t *testing.T, node *harness.Gateway, id, code, want string) {
	t.Helper()
	if result := execute(t, node, id, code); result["result"] != want {
		t.Fatalf("%s gave %v, want %s", code, result, want)
	}
}

// waitFor reports whether a channel is closed within a moment.
func waitFor(done <-chan struct{}, patience time.Duration) bool {
	select {
	case <-done:
		return true
	case <-time.After(patience):
		return false
	}
}
