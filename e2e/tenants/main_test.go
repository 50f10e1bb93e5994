package tenants_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

type object = harness.Object

func TestMain(m *testing.M) { harness.Main(m) }

// cellblock runs the program, and gives its stdout, or else its stderr and the failure.
func cellblock(t *testing.T, args ...string) (string, error) {
	t.Helper()
	var stderr bytes.Buffer
	command := exec.Command(harness.Binary(t), args...)
	command.Env, command.Stderr = append(os.Environ(), "GORACE=atexit_sleep_ms=0"), &stderr
	stdout, err := command.Output()
	if err != nil {
		return stderr.String(), err
	}
	return string(stdout), nil
}

func tokenCommand(t *testing.T, g *harness.Gateway, args ...string) string {
	t.Helper()
	out, err := cellblock(t, append([]string{"token", "--data-dir", g.DataDir}, args...)...)
	if err != nil {
		t.Fatalf("token %v: %v: %s", args, err, out)
	}
	return strings.TrimSpace(out)
}

// A caller is a gateway as seen with one token.
type caller struct {
	t     *testing.T
	g     *harness.Gateway
	token string
}

func newCaller(t *testing.T, g *harness.Gateway, tenant string, flags ...string) caller {
	t.Helper()
	return caller{t, g, tokenCommand(t, g, append([]string{"create", tenant}, flags...)...)}
}

func (c caller) headers(more ...string) []string {
	return append([]string{"Authorization", "Bearer " + c.token}, more...)
}

func (c caller) call(method, path string, body any, headers ...string) harness.Response {
	c.t.Helper()
	return c.g.Call(c.t, method, path, body, c.headers(headers...)...)
}

// session creates one, and gives its id and its path.
func (c caller) session(body any) (id, path string) {
	c.t.Helper()
	id = c.call("POST", "/v1/sessions", body).Expect(201).Object()["id"].(string)
	c.t.Cleanup(func() { _, _ = c.g.Try(c.t, "DELETE", "/v1/sessions/"+id, nil, c.headers()...) }) // the token may have ended
	return id, "/v1/sessions/" + id
}

func (c caller) run(path, code string, headers ...string) harness.Response {
	c.t.Helper()
	return c.call("POST", path+"/execute", object{"code": code}, headers...).Expect(200, `"status":"ok"`)
}

func (c caller) forSession(path string, body any) caller {
	c.t.Helper()
	c.token = c.call("POST", path+"/tokens", body).Expect(201).Object()["token"].(string)
	return c
}

func writeFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func lacks(t *testing.T, what, text string, secrets ...string) {
	t.Helper()
	for _, secret := range secrets {
		if at := strings.Index(text, secret); at >= 0 {
			t.Errorf("%s holds %q: …%.400s", what, secret, text[max(0, at-200):])
		}
	}
}
