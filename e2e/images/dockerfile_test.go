package images_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/e2e/harness/imagetest"
	"github.com/cellblock/cellblock/images/rootfs"
)

// filesOf opens an image's file.
func filesOf(t *testing.T, file string) *rootfs.Tree {
	t.Helper()
	tree := must(rootfs.New(t.TempDir()))
	t.Cleanup(tree.Close)
	must(0, tree.LoadEROFS(strings.TrimSpace(file)))
	return tree
}

func holds(t *testing.T, tree *rootfs.Tree, name, want string) {
	t.Helper()
	if got, err := fs.ReadFile(tree, name); err != nil || strings.TrimSpace(string(got)) != want {
		t.Errorf("%s holds %q (%v), want %q", name, got, err, want)
	}
}

func TestADockerfileOnADataFolder(t *testing.T) {
	t.Parallel()
	g := harness.New(t) // it need not run
	dir := filepath.Join(t.TempDir(), "My App")
	must(0, os.Mkdir(dir, 0o755))
	write(t, dir, "note.txt", "copied")
	write(t, dir, ".env", "secret")
	write(t, dir, ".dockerignore", ".env\r\nDockerfile\r\n")
	steps := "FROM " + imagetest.Registry(t, map[string]v1.Image{"shell:1": imagetest.Shell(t)}) + `/shell:1
ARG WHO=nobody
WORKDIR /app
COPY . .
RUN echo "$WHO $(id -u) $HOME" >first; echo kept >/tmp/kept; rm note.txt; ln -s first link
USER user
`
	write(t, dir, "Dockerfile", steps+"RUN id -u >~/last\n")
	args := []string{"build", dir, "--build-arg", "WHO=me", "--start", "sleep 9", "--ready", "true"}
	built := image(t, g, args...)
	files := filesOf(t, built)
	holds(t, files, "app/link", "me 0 /root")
	holds(t, files, "home/user/last", "1000")
	holds(t, files, "tmp/kept", "kept")
	holds(t, files, "etc/resolv.conf", "")
	for _, name := range []string{"app/.env", "app/note.txt", ".cellblock/build", "tmp/.cellblock"} {
		if files.Has(name) {
			t.Errorf("the image has %s", name)
		}
	}
	harness.Contains(t, image(t, g, "inspect", "my-app"), `"workdir": "/app"`, `"start": "sleep 9"`, `"ready": "true"`, `"argv": null`)
	if again := image(t, g, args...); again != built {
		t.Errorf("the same build gave %s, and then %s", built, again)
	}

	write(t, dir, "Dockerfile", steps+"RUN <<END\n#!/bin/bash\necho \"${BASH_VERSION:+bash}\" >~/last\nEND\n")
	changed, progress, err := tryImage(t, g, args...)
	if err != nil || strings.Count(progress, "(cached)") != 1 {
		t.Fatalf("%v\n%s", err, progress)
	}
	holds(t, filesOf(t, changed), "home/user/last", "bash")

	write(t, dir, "Dockerfile", steps+"RUN echo the cause >/dev/stderr; exit 3\n")
	refused(t, g, args, "line 7: RUN echo", "exit status 3", "\n  the cause")
	if now := inspect(t, g, "my-app"); now.File != strings.TrimSpace(changed) {
		t.Errorf("a failed build changed the name to %s", now.File)
	}

	// A definition keeps its base's settings for sessions, or gives its own.
	defined := image(t, g, "build", write(t, dir, "next.toml", "base = 'my-app'\nuser = 'root'\nworkdir = '/next'\nready = 'test -d .'"))
	harness.Contains(t, image(t, g, "inspect", "next"), `"user": "root"`, `"workdir": "/next"`, `"start": "sleep 9"`, `"ready": "test -d ."`)
	if !filesOf(t, defined).Has("next") {
		t.Error("the working directory was not made")
	}
}

// onGateway runs `cellblock image` with only a gateway's URL and a token to go by.
func onGateway(t *testing.T, g *harness.Gateway, token string, args ...string) (output string, err error) {
	cmd := exec.Command(harness.Binary(t), append([]string{"image"}, args...)...)
	cmd.Env = []string{"CELLBLOCK_URL=" + g.URL, "CELLBLOCK_TOKEN=" + token, "HOME=" + t.TempDir()}
	out, err := cmd.CombinedOutput()
	return string(out), err
}
