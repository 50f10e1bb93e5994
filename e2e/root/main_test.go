// Package root_test tests root, sudo and apt through the real gateway.
package root_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
)

type object = harness.Object

func TestMain(m *testing.M) { harness.Main(m) }

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func handle(t *testing.T, g *harness.Gateway, id string) *client.Session {
	t.Helper()
	return must(client.New(g.URL, &client.Options{Token: harness.Token}))(t).Session(id)
}

// run gives a command's exit code and all that it wrote.
func run(t *testing.T, s *client.Session, script string) (int, string) {
	t.Helper()
	result := must(s.RunCommand(t.Context(), script, &client.CommandOptions{Timeout: 5 * harness.Patience}))(t)
	return result.ExitCode, strings.TrimSpace(result.Stdout + result.Stderr)
}

func expect(t *testing.T, s *client.Session, script, want string) {
	t.Helper()
	if code, got := run(t, s, script); code != 0 || got != want {
		t.Errorf("%s\nended with %d and gave %q, want %q", script, code, got, want)
	}
}

func expectFailure(t *testing.T, s *client.Session, script string, texts ...string) {
	t.Helper()
	code, got := run(t, s, script)
	if code == 0 {
		t.Errorf("%s\nsucceeded: %s", script, got)
	}
	harness.Contains(t, got, texts...)
}

// configure writes a config file, which can be written again before a restart.
func configure(t *testing.T, dir, text string) string {
	t.Helper()
	path := filepath.Join(dir, "cellblock.toml")
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func forkOf(t *testing.T, g *harness.Gateway, id string) string {
	t.Helper()
	return g.Own(t, g.Call(t, "POST", "/v1/sessions/"+id+"/fork", nil).Expect(201).Object()["sessions"].([]any)[0].(object)["id"].(string))
}
