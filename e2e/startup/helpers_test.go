// Package startup_test tests the sessions of images that have a start command, or no kernel.
package startup_test

import (
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/images/rootfs"
)

type object = harness.Object

func TestMain(m *testing.M) { harness.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// addImage stores the default image with other fields in its manifest, which is far quicker than
// a build. With a file system of its own, it has no kernel and no environment either.
func addImage(t *testing.T, g *harness.Gateway, name string, fields object, ownFS []byte) {
	t.Helper()
	store := filepath.Join(g.DataDir, "images")
	base := must(must(images.Open(store)).Get(images.Default))
	var manifest object
	check(t, json.Unmarshal(must(os.ReadFile(filepath.Join(filepath.Dir(base.RootFS), "manifest.json"))), &manifest))
	files := object{"rootfs.erofs": manifest["files"].(object)["rootfs.erofs"]}
	if ownFS != nil {
		manifest, files["rootfs.erofs"] = object{"version": 1}, object{"bytes": len(ownFS), "sha256": fmt.Sprintf("%x", sha256.Sum256(ownFS))}
	}
	maps.Copy(manifest, object{"name": name, "files": files, "resources": nil, "preload": nil, "shipped": false})
	maps.Copy(manifest, fields)
	text := must(json.Marshal(manifest))
	id := fmt.Sprintf("%.16x", sha256.Sum256(text))
	dir := filepath.Join(store, "content", id)
	check(t, os.MkdirAll(dir, 0o755))
	if ownFS != nil {
		check(t, os.WriteFile(filepath.Join(dir, "rootfs.erofs"), ownFS, 0o444))
	} else {
		check(t, os.Link(base.RootFS, filepath.Join(dir, "rootfs.erofs")))
	}
	check(t, os.WriteFile(filepath.Join(dir, "manifest.json"), text, 0o444))
	check(t, os.WriteFile(filepath.Join(store, "names", name+".json"), must(json.Marshal(object{"version": 1, "id": id})), 0o644))
}

// bareFS has some programs of the default image with their libraries, and nothing else at all.
func bareFS(t *testing.T, programs ...string) []byte {
	from, to := must(rootfs.New(t.TempDir())), must(rootfs.New(t.TempDir()))
	defer from.Close()
	defer to.Close()
	check(t, from.LoadEROFS(os.Getenv("CELLBLOCK_TEST_ROOTFS")))
	var take func(name string)
	take = func(name string) {
		if to.Has(name) {
			return
		}
		content := must(fs.ReadFile(from, name))
		check(t, to.WriteFile(name, content, rootfs.Attributes{Mode: 0o755}))
		program := must(elf.NewFile(bytes.NewReader(content)))
		for _, segment := range program.Progs {
			if segment.Type == elf.PT_INTERP {
				take(strings.Trim(string(must(io.ReadAll(segment.Open()))), "/\x00"))
			}
		}
		for _, library := range must(program.ImportedLibraries()) {
			take(must(fs.Glob(from, "usr/lib/*-linux-gnu"))[0] + "/" + library)
		}
	}
	for _, name := range programs {
		take("bin/" + name)
	}
	var image bytes.Buffer
	check(t, to.WriteEROFS(&image))
	return image.Bytes()
}

func connect(g *harness.Gateway, token string) *client.Client {
	return must(client.New(g.URL, &client.Options{Token: token}))
}

func create(t *testing.T, c *client.Client, o client.CreateOptions) *client.Session {
	t.Helper()
	session, err := c.Create(t.Context(), &o)
	check(t, err)
	return session
}

// prints gives the output of a script that succeeds.
func prints(t *testing.T, session *client.Session, script string) string {
	t.Helper()
	result, err := session.RunCommand(t.Context(), script, &client.CommandOptions{Timeout: harness.Patience})
	if check(t, err); result.ExitCode != 0 {
		t.Fatalf("%s: %+v", script, result)
	}
	return strings.TrimSpace(result.Stdout)
}

// server is the one command that runs.
func server(t *testing.T, session *client.Session) client.CommandInfo {
	t.Helper()
	var running []client.CommandInfo
	for _, command := range must(session.Commands(t.Context())) {
		if command.Running {
			running = append(running, command)
		}
	}
	if len(running) != 1 {
		t.Fatalf("these commands run, and not just the start command: %+v", running)
	}
	return running[0]
}
