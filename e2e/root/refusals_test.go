package root_test

import (
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

// Nothing here is allowed on the port that it uses, so nothing is dialled.
func TestARefusalReachesWhoMetIt(t *testing.T) {
	g := harness.Start(t, "--allow", "allowed.test:443")
	id := g.Session(t, nil)
	s, socket := handle(t, g, id), g.Connect(t, id)
	for script, hint := range map[string]string{
		"exec 3<>/dev/tcp/allowed.test/8123; cat <&3":      "--allow allowed.test:8123,",
		"setsid -w git ls-remote http://other.test:81/r":   "--allow other.test:81,",
		"git ls-remote https://github.com/r 2>/dev/null":   "--allow github,",
		"getent hosts bare.test || getent hosts bare.test": "for another, write bare.test:PORT",
	} {
		if _, output := run(t, s.As("root"), script); strings.Count(output, hint) != 1 {
			t.Errorf("%s\ngave %q, want %q once", script, output, hint)
		}
	}
	if stderr := socket.Run("1").Stderr; stderr != "" {
		t.Errorf("an unrelated cell got %q", stderr)
	}
	harness.Contains(t, socket.Try("import socket; socket.create_connection(('db.test', 5433))").Stderr, "--allow db.test:5433,")
	harness.Contains(t, socket.Try("socket.create_connection(('allowed.test', 9000 + 1)).recv(1)").Stderr, "--allow allowed.test:9001,")
	harness.Contains(t, socket.Run("!git ls-remote https://third.test/r").Stderr, "--allow third.test,")
}
