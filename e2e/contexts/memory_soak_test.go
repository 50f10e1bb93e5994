//go:build soak

package contexts_test

import (
	"testing"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
)

func TestAContextThatFillsTheMemoryEndsAlone(t *testing.T) {
	s := newSession(t, harness.Shared(t), object{"limits": object{"memory_bytes": 512 << 20}})
	s.expect("python", "x = 1", "")
	s.ends(s.run("for (const all = []; ;) all.push(Buffer.alloc(1e6, 1))", options{Language: "js"}), client.StatusError, "lost", "ran out of memory")
	s.expect("js", "1 + 1", "2")
	if got := s.run("x", options{}).Value; got != "1" {
		t.Errorf("the session's own kernel has %q", got)
	}
}
