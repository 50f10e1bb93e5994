package contexts_test

import (
	"strings"
	"testing"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
)

func TestAContextIsRootsOnlyWithSudo(t *testing.T) {
	t.Parallel()
	g := harness.Shared(t)
	s := newSession(t, g, object{"sudo": true})
	s.expect("bash", "id -un; sudo id -un", "user\nroot")
	s.expect("bash", "sudo su user -c 'id -un'; sudo useradd -m ada; sudo adduser --quiet ada users; sudo su ada -c 'id -Gn'", "user\nada users")
	roots := must(s.CreateContext(t.Context(), &client.ContextOptions{Language: "bash", User: "root"}))(t)
	r := s.run(`id -un; sudo -u user cat $(tr '\0' '\n' </proc/$PPID/cmdline | tail -1)`, options{Context: roots.ID})
	harness.Contains(t, r.Stdout+r.Stderr, "root\n", "kernel.json: Permission denied")

	// A session that begins from its publication has the context, and no sudo.
	must(s.Publish(t.Context(), "with-roots-context", nil))(t)
	defer g.Call(t, "DELETE", "/v1/publications/with-roots-context", nil)
	other := newSession(t, g, object{"image": "with-roots-context"})
	g.Call(t, "POST", other.path()+"/execute", object{"code": "id", "context": roots.ID}).Expect(403, "no sudo")
	g.Call(t, "POST", other.path()+"/contexts/"+roots.ID+"/restart", nil).Expect(403, "no sudo")
	g.Call(t, "POST", other.path()+"/contexts", object{"user": "root"}).Expect(403, "made with sudo")
	check(t, other.DeleteContext(t.Context(), roots.ID))
}

// The session has no network, so the name is refused without being looked up.
func TestARefusalReachesTheContextThatMetIt(t *testing.T) {
	t.Parallel()
	s := newSession(t, harness.Shared(t), nil)
	if told := s.run("getent hosts refused.test", options{Language: "bash"}).Stderr; strings.Count(told, "[Cellblock]") != 1 || !strings.Contains(told, "refused.test") {
		t.Errorf("it was told %q", told)
	}
	s.expect("python", "1", "1")
}
