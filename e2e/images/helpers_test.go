// Package images_test tests `cellblock image` and the kernels of what it builds.
package images_test

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func imageCommand(t *testing.T, g *harness.Gateway, args ...string) *exec.Cmd {
	return exec.Command(harness.Binary(t), append(append([]string{"image"}, args...), "--data-dir", g.DataDir)...)
}

// tryImage runs `cellblock image` on the gateway's data folder.
func tryImage(t *testing.T, g *harness.Gateway, args ...string) (stdout, stderr string, err error) {
	var out, progress strings.Builder
	cmd := imageCommand(t, g, args...)
	cmd.Stdout, cmd.Stderr = &out, &progress
	err = cmd.Run()
	return out.String(), progress.String(), err
}

func image(t *testing.T, g *harness.Gateway, args ...string) string {
	t.Helper()
	stdout, stderr, err := tryImage(t, g, args...)
	if err != nil {
		t.Fatalf("image %v: %v\n%s", args, err, stderr)
	}
	return stdout
}

// refused checks that a command fails with the given words, and prints no result.
func refused(t *testing.T, g *harness.Gateway, args []string, words ...string) {
	t.Helper()
	stdout, stderr, err := tryImage(t, g, args...)
	if err == nil || stdout != "" {
		t.Fatalf("image %v printed %q and ended with %v", args, stdout, err)
	}
	_, message, _ := strings.Cut(stderr, "cellblock: ")
	harness.Contains(t, message, words...)
}

type inspection struct {
	ID, File string
	Tuning   struct{ Reason string }
	Lock     map[string]map[string]string
}

func inspect(t *testing.T, g *harness.Gateway, name string) (got inspection) {
	t.Helper()
	if err := json.Unmarshal([]byte(image(t, g, "inspect", name)), &got); err != nil {
		t.Fatal(err)
	}
	return got
}

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

// wheel is version 1.2 of a Python package that has only a NAME.
func wheel(name string) string {
	var content bytes.Buffer
	archive, info := zip.NewWriter(&content), name+"-1.2.dist-info/"
	for _, file := range [][2]string{
		{name + ".py", "NAME = '" + name + "'\n"},
		{info + "METADATA", "Metadata-Version: 2.1\nName: " + name + "\nVersion: 1.2\n"},
		{info + "WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"},
		{info + "RECORD", ""},
	} {
		must(must(archive.Create(file[0])).Write([]byte(file[1])))
	}
	must(0, archive.Close())
	return content.String()
}

func fork(t *testing.T, g *harness.Gateway, id string) string {
	t.Helper()
	var forks struct{ Sessions []struct{ ID string } }
	g.Call(t, "POST", "/v1/sessions/"+id+"/fork", nil).Expect(201).Into(&forks)
	return g.Own(t, forks.Sessions[0].ID)
}

// execute sends every field, as JupyterLab does: Deno ignores a request that lacks one.
func execute(socket *harness.Socket, code string) string {
	return socket.Send(harness.Request("shell", "execute_request", harness.Object{
		"code": code, "silent": false, "store_history": true, "user_expressions": harness.Object{}, "allow_stdin": true, "stop_on_error": false,
	}))
}

// prints checks that a cell succeeds, and all that it writes to standard output.
func prints(t *testing.T, socket *harness.Socket, code, want string) {
	t.Helper()
	if got := socket.Await(execute(socket, code)); got.Reply["status"] != "ok" || strings.TrimSpace(got.Stdout) != want {
		t.Fatalf("%s\nprinted %q, want %q; %v %s", code, got.Stdout, want, got.Reply, got.Stderr)
	}
}
