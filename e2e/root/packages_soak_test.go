//go:build soak

package root_test

import (
	"net"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

// This uses Debian's own archive, as the building of images does. A workspace makes setgid folders harder.
func TestGraphviz(t *testing.T) {
	args := []string{"--allow", "debian"}
	for _, address := range must(net.DefaultResolver.LookupHost(t.Context(), "deb.debian.org"))(t) { // it may be a local cache
		args = append(args, "--allow-private", address)
	}
	g := harness.Start(t, args...)
	g.Call(t, "POST", "/v1/workspaces", object{"name": "drawings"}).Expect(201)
	s := handle(t, g, g.Session(t, object{"sudo": true, "workspace": "drawings"}))
	if code, output := run(t, s, "sudo apt-get update && sudo apt-get install -y graphviz"); code != 0 {
		t.Fatal(output)
	}
	expect(t, s, "echo 'digraph { a -> b }' | dot -Tsvg | grep -c '<svg'", "1")
}
