package workspaces_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func notebookOf(cellID string) string {
	return fmt.Sprintf(`{"cells": [{"cell_type": "raw", "id": %q, "metadata": {}, "source": %[1]q}], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}`, cellID)
}

// open gives the kernel that a front end gets for a notebook.
func (s space) open(path string) string {
	s.t.Helper()
	s.contents("GET", path, nil).Expect(http.StatusOK)
	var model struct{ Kernel struct{ ID string } }
	s.call("POST", "/api/sessions", object{"path": path}).Expect(http.StatusCreated).Into(&model)
	return s.g.Own(s.t, model.Kernel.ID)
}

// kernelsByPath is what JupyterLab looks in before it starts a kernel.
func (s space) kernelsByPath() map[string]string {
	s.t.Helper()
	var models []struct {
		Path   string
		Kernel struct{ ID string }
	}
	s.call("GET", "/api/sessions", nil).Expect(http.StatusOK).Into(&models)
	kernels := map[string]string{}
	for _, model := range models {
		kernels[model.Path] = model.Kernel.ID
	}
	return kernels
}

func (s space) expectOnly(path, kernel string) {
	s.t.Helper()
	if got := s.kernelsByPath(); len(got) != 1 || got[path] != kernel {
		s.t.Fatalf("the notebooks with kernels are %v, want %s with %s", got, path, kernel)
	}
}

func TestAKernelFollowsItsNotebook(t *testing.T) {
	t.Parallel()
	s := newSpace(t, harness.Shared(t), 0)
	at := func(name string) string { return filepath.Join(s.folder(), name) }
	s.contents("PUT", "a.ipynb", text(notebookOf("first-cell"))).Expect(http.StatusCreated)
	id := s.open("a.ipynb")

	s.contents("PUT", "a.ipynb", text(notebookOf("other-cell"))).Expect(http.StatusOK)
	s.contents("POST", "", object{"copy_from": "a.ipynb"}).Expect(http.StatusCreated)
	s.contents("PATCH", "a.ipynb", object{"path": "b.ipynb"}).Expect(http.StatusOK)
	s.contents("PUT", "a.ipynb", text(notebookOf("other-cell"))).Expect(http.StatusCreated)
	s.expectOnly("b.ipynb", id)

	must(t, os.Mkdir(at("sub"), 0o755), os.Rename(at("b.ipynb"), at("sub/c.ipynb")), os.WriteFile(at("b.ipynb"), []byte(notebookOf("other-cell")), 0o644))
	s.expectOnly("sub/c.ipynb", id)

	// As git or an editor replaces a file.
	must(t, os.WriteFile(at("new"), []byte(notebookOf("other-cell")), 0o644), os.Rename(at("new"), at("sub/c.ipynb")))
	s.expectOnly("sub/c.ipynb", id)

	away := filepath.Join(s.folder(), "..", "away")
	must(t, os.Rename(at("sub/c.ipynb"), away), os.WriteFile(at("sub/c.ipynb"), []byte(notebookOf("unrelated")), 0o644))
	if s.open("sub/c.ipynb") == id {
		t.Error("a new notebook got the kernel of the one whose name it took")
	}
	must(t, os.Rename(away, at("back.ipynb")))
	if s.open("back.ipynb") != id {
		t.Error("a notebook that came back did not get its kernel")
	}
}

func TestAMovedNotebookWorksInItsNewFolder(t *testing.T) {
	t.Parallel()
	g := harness.Start(t)
	s := newSpace(t, g, 0)
	at := func(name string) string { return filepath.Join(s.folder(), name) }
	must(t, os.MkdirAll(at("one/data"), 0o755), os.Mkdir(at("two"), 0o755), os.WriteFile(at("one/n.ipynb"), []byte(notebookOf("a-cell")), 0o644))
	id := s.open("one/n.ipynb")
	act := func(action string, body any) {
		t.Helper()
		if answer := g.Call(t, "POST", "/v1/sessions/"+id+"/"+action, body); answer.Status >= 300 {
			t.Fatalf("%s: %s", action, answer.Text())
		}
	}
	const where = "__import__('os').getcwd()"
	socket := g.Connect(t, id)
	socket.Run("kept = 42\n%cd data")
	act("checkpoints", object{"name": "before"})

	must(t, os.Rename(at("one"), at("renamed")))
	act("hibernate", nil)
	socket.Expect("kept, "+where, "(42, '/workspace/renamed/data')")
	act("rollback", object{"checkpoint": "before"})
	socket.Expect(where, "'/workspace/renamed/data'")

	socket.Run("%cd ..")
	s.contents("PATCH", "renamed/n.ipynb", object{"path": "two/n.ipynb"}).Expect(http.StatusOK)
	socket.Expect(where, "'/workspace/two'")

	act("hibernate", nil)
	g.Stop(t)
	must(t, os.Rename(at("two"), at("three")))
	g.Run(t)
	socket = g.Connect(t, id)
	socket.Expect("kept, "+where, "(42, '/workspace/three')")

	must(t, os.Rename(at("three"), at("four")))
	act("restart", nil)
	socket.Expect(where, "'/workspace/four'")
	s.expectOnly("four/n.ipynb", id)
	if names := fmt.Sprint(s.names("")); names != "[four renamed]" {
		t.Errorf("the workspace has %s", names)
	}
}
