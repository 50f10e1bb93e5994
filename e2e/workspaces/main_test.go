package workspaces_test

import (
	"net/http"
	"path/filepath"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

type object = harness.Object

func TestMain(m *testing.M) { harness.Main(m) }

// A space is a named workspace, seen through the Contents API.
type space struct {
	t    *testing.T
	g    *harness.Gateway
	name string
}

func newSpace(t *testing.T, g *harness.Gateway, quota int) space {
	t.Helper()
	g.Call(t, "POST", "/v1/workspaces", object{"name": t.Name(), "quota_bytes": quota}).Expect(http.StatusCreated)
	t.Cleanup(func() { g.Call(t, "DELETE", "/v1/workspaces/"+t.Name(), nil) })
	return space{t, g, t.Name()}
}

func (s space) call(method, path string, body any) harness.Response {
	s.t.Helper()
	return s.g.Call(s.t, method, path, body, "X-Cellblock-Workspace", s.name)
}

func (s space) contents(method, path string, body any) harness.Response {
	s.t.Helper()
	return s.call(method, "/api/contents/"+path, body)
}

func text(content string) object { return object{"type": "file", "format": "text", "content": content} }

func (s space) names(folder string) (names []string) {
	s.t.Helper()
	var listing struct{ Content []struct{ Name string } }
	s.contents("GET", folder, nil).Expect(http.StatusOK).Into(&listing)
	for _, entry := range listing.Content {
		names = append(names, entry.Name)
	}
	return names
}

// folder is where the workspace's files are on the host.
func (s space) folder() string {
	s.t.Helper()
	found, _ := filepath.Glob(filepath.Join(s.g.DataDir, "workspaces", "*", s.name, "files"))
	if len(found) != 1 {
		s.t.Fatalf("the workspace's folders are %q", found)
	}
	return found[0]
}

// session starts one in the workspace, as Jupyter's clients do.
func (s space) session() (string, *harness.Socket) {
	s.t.Helper()
	model := s.g.Call(s.t, "POST", "/api/kernels", object{"env": object{"KERNEL_WORKSPACE": s.name}}).Expect(http.StatusCreated).Object()
	id := s.g.Own(s.t, model["id"].(string))
	return id, s.g.Connect(s.t, id)
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatal(err)
		}
	}
}
