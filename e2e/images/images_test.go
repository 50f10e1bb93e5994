package images_test

import (
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/cellblock/cellblock/e2e/harness"
)

// TestImages takes one small image through its life; each part builds on those before it.
func TestImages(t *testing.T) {
	g := harness.Shared(t)
	for _, part := range []struct {
		name string
		run  func(*testing.T, *harness.Gateway)
	}{{"pull", testPull}, {"build", testBuild}, {"downloads", testDownloads}, {"failures", testFailures}, {"remove", testRemove}} {
		if !t.Run(part.name, func(t *testing.T) { part.run(t, g) }) {
			return
		}
	}
}

func testPull(t *testing.T, g *harness.Gateway) {
	open := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "secret" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		open.ServeHTTP(w, r)
	}))
	defer server.Close()
	host, dir, stack := server.Listener.Addr().String(), t.TempDir(), stackImage(t)
	tag := must(name.NewTag(host + "/team/stack:1"))
	must(0, remote.Write(tag, stack, remote.WithAuth(&authn.Basic{Username: "reader", Password: "secret"})))

	t.Setenv("DOCKER_CONFIG", dir)
	write(t, dir, "config.json", "{}")
	refused(t, g, []string{"import", "docker://" + tag.String()}, "team/stack", "401")
	write(t, dir, "config.json", fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, host, base64.StdEncoding.EncodeToString([]byte("reader:secret"))))
	pulled := image(t, g, "import", "docker://"+tag.String())

	must(0, must(layout.Write(dir+"/layout", empty.Index)).AppendImage(stack))
	must(0, tarball.WriteToFile(dir+"/saved.tar", tag, stack))
	for _, source := range []string{dir + "/layout", dir + "/saved.tar"} {
		if got := image(t, g, "import", source, "--name", "stack", "--no-cache"); got != pulled {
			t.Errorf("%s gave %s, and the registry %s", source, got, pulled)
		}
	}

	g.Call(t, "GET", "/api/kernelspecs/stack", nil).Expect(200, `"display_name":"stack"`, "logo-64x64")
	g.Call(t, "GET", "/kernelspecs/stack/logo-64x64.png", nil).Expect(200, "logo")
	id := g.Session(t, harness.Object{"image": "stack"})
	socket := g.Connect(t, id)
	socket.Run("import os, pwd; answer = 41; twin = os.stat('/srv/twin')")
	socket.Expect("sorted(os.listdir('/srv')), os.listdir('/srv/opaque')", "(['doomed', 'opaque', 'replaced', 'twin'], ['new'])")
	socket.Expect("twin.st_uid, twin.st_gid, twin.st_nlink, oct(twin.st_mode)", "(1000, 100, 2, '0o100755')")
	socket.Expect("os.environ['NB_USER'], os.environ['HOME'], pwd.getpwuid(os.getuid())[0]", "('jovyan', '/home/user', 'user')")
	g.Connect(t, fork(t, g, id)).Expect("answer + 1", "42")
}

// startIndex serves a package index that has only "remote".
func startIndex(t *testing.T) (downloads *atomic.Int32) {
	downloads = new(atomic.Int32)
	const file = "remote-1.2-py3-none-any.whl"
	routes := http.NewServeMux()
	routes.HandleFunc("/remote/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, `<html><a href="/%[1]s">%[1]s</a>`, file) })
	routes.HandleFunc("/"+file, func(w http.ResponseWriter, _ *http.Request) {
		downloads.Add(1)
		w.Header().Set("Cache-Control", "max-age=86400")
		fmt.Fprint(w, wheel("remote"))
	})
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	t.Setenv("PIP_INDEX_URL", server.URL)
	t.Setenv("PIP_EXTRA_INDEX_URL", "")
	t.Setenv("no_proxy", "127.0.0.1")
	t.Setenv("PIP_TRUSTED_HOST", "127.0.0.1") // or pip keeps nothing that came without TLS
	return downloads
}

func testBuild(t *testing.T, g *harness.Gateway) {
	startIndex(t)
	dir := t.TempDir()
	write(t, dir, "local-1.2-py3-none-any.whl", wheel("local"))
	write(t, dir, "requirements.txt", "remote==1.2\n./local-1.2-py3-none-any.whl\n")
	write(t, dir, "prepare.py", `import os, shutil
os.remove('/srv/doomed')
shutil.rmtree('/srv/replaced')
os.mkdir('/srv/replaced')
with open('/srv/replaced/made', 'w') as made:
    made.write(f"{os.environ['GREETING']} {os.uname().nodename} {os.getuid()} {os.path.isdir('/proc/gvisor')}")
os.chown('/srv/replaced/made', 12, 34)
os.chmod('/srv/replaced/made', 0o6755)
`)
	text := `base = "stack"
pip = ["-r requirements.txt"]
setup = ["python /opt/prepare.py"]
files = { "/opt/prepare.py" = "prepare.py", "/workspace/given.py" = "prepare.py" }
env = { GREETING = "it's $HOME" }
preload = ["local"]
tuning = false
`
	built := image(t, g, "build", write(t, dir, "custom.toml", text))
	if got := inspect(t, g, "custom"); got.File+"\n" != built || got.Tuning.Reason != "CELLBLOCK_TUNING is off" || got.Lock["pip"]["remote"] != "1.2" || got.Lock["pip"]["local"] != "1.2" {
		t.Errorf("built %q, inspected %+v", built, got)
	}
	write(t, dir, "custom.toml", "\uFEFF# saved on Windows\r\n"+strings.ReplaceAll(text, "\n", "\r\n"))
	if again, progress, _ := tryImage(t, g, "build", dir+"/custom.toml"); again != built || strings.Contains(progress, "Building") {
		t.Errorf("the same definition was built again:\n%s", progress)
	}

	socket := g.Connect(t, g.Session(t, harness.Object{"image": "custom"}))
	socket.Expect("get_ipython().kernel.preloaded.shelf.member('local', 'NAME')", "'local'")
	socket.Run("import os, remote; made = os.stat('/srv/replaced/made')")
	prints(t, socket, "print(remote.NAME, open('/srv/replaced/made').read())", "remote it's $HOME cellblock 0 True")
	socket.Expect("made.st_uid, made.st_gid, oct(made.st_mode)", "(12, 34, '0o100755')")
	socket.Expect("os.path.exists('/srv/doomed'), os.listdir('/srv/replaced')", "(False, ['made'])")
	socket.Expect("os.environ['CELLBLOCK_TUNING']", "'off'")
	// The image's own files are not the code's doing.
	g.Call(t, "POST", "/v1/execute", harness.Object{"image": "custom", "code": "f = open('made', 'w'); f.write('!')"}).
		Expect(200, `"files":[{"path":"/workspace/made","change":"created","size":1,"mode":"0644","content":"IQ=="}]`)
	socket.Expect("os.path.exists('/.cellblock/build'), 'PIP_INDEX_URL' in os.environ", "(False, False)")
}

func testDownloads(t *testing.T, g *harness.Gateway) {
	t.Setenv("CELLBLOCK_CACHE_DIR", t.TempDir()) // which prune empties too
	downloads, dir := startIndex(t), t.TempDir()
	build := func(name, text string) {
		t.Helper()
		image(t, g, "build", write(t, dir, name+".toml", "base = 'stack'\n"+text))
	}
	build("growing", "pip = ['remote']")
	build("growing", "pip = ['remote==1.2']")
	if downloads.Load() != 1 {
		t.Errorf("two builds downloaded the package %d times", downloads.Load())
	}
	const findsNone = `setup = 'test ! -e "$PIP_CACHE_DIR"'`
	build("another", findsNone)
	image(t, g, "prune")
	build("growing", findsNone)
	g.Call(t, "GET", "/api/kernelspecs/growing", nil).Expect(200, `"display_name":"growing"`)
	image(t, g, "rm", "growing", "another")
}

func testFailures(t *testing.T, g *harness.Gateway) {
	startIndex(t)
	dir, before := t.TempDir(), inspect(t, g, "custom").ID
	contents := len(g.Entries("images/content"))
	unchanged := func() {
		t.Helper()
		left := append(g.Entries("images/staging"), g.Entries("images/scratch")...)
		if len(left) > 0 || len(g.Entries("images/content")) != contents || inspect(t, g, "custom").ID != before {
			t.Fatalf("the store changed; left over: %v", left)
		}
	}
	refused(t, g, []string{"build", write(t, dir, "requirements.txt", "no-such-thing\n"), "--base=stack", "--name=custom"}, "no-such-thing")
	refused(t, g, []string{"build", write(t, dir, "a.toml", `base = "stakc"`)}, "stakc")
	refused(t, g, []string{"build", "pyhton3"}, "pyhton3", "bash")
	unchanged()

	// The set-up command says when it runs, and its connection ends when the sandbox does.
	started, ended := make(chan struct{}, 1), make(chan struct{}, 1)
	witness := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		started <- struct{}{}
		<-r.Context().Done()
		ended <- struct{}{}
	}))
	defer witness.Close()
	defer witness.CloseClientConnections()
	slow := write(t, dir, "custom.yaml", fmt.Sprintf("base: stack\nsetup: python -c 'import urllib.request as r; r.urlopen(%q)'\n", witness.URL))
	for _, signal := range []os.Signal{syscall.SIGINT, syscall.SIGKILL} {
		build := imageCommand(t, g, "build", slow)
		must(0, build.Start())
		harness.Eventually(t, "the set-up command runs", func() bool { return len(started) > 0 })
		<-started
		must(0, build.Process.Signal(signal))
		if build.Wait() == nil {
			t.Errorf("the build succeeded after %v", signal)
		}
		harness.Eventually(t, "the build's sandbox ends", func() bool { return len(ended) > 0 })
		<-ended
		if signal == syscall.SIGKILL {
			image(t, g, "prune")
		}
		unchanged()
	}
}

func testRemove(t *testing.T, g *harness.Gateway) {
	file := strings.TrimSpace(image(t, g, "build", write(t, t.TempDir(), "brief.toml", "base = 'stack'\ntemplate = false")))
	id := g.Session(t, harness.Object{"image": "brief"})
	g.Connect(t, id).Run("kept = 7")
	harness.Contains(t, image(t, g, "ls"), "brief", filepath.Base(filepath.Dir(file)))
	harness.Contains(t, image(t, g, "rm", "Brief"), "Kept")
	g.Call(t, "GET", "/api/kernelspecs/brief", nil).Expect(404)
	refused(t, g, []string{"inspect", "brief"}, "brief", "not found")
	g.Call(t, "POST", "/v1/sessions/"+id+"/replay", nil).Expect(200, `"same":1`)

	g.Call(t, "POST", "/v1/sessions/"+id+"/hibernate", nil).Expect(200)
	harness.Contains(t, image(t, g, "prune"), "Kept")
	g.Connect(t, id).Expect("kept", "7")

	g.Call(t, "DELETE", "/v1/sessions/"+id, nil).Expect(204)
	harness.Eventually(t, "the image's file is deleted", func() bool {
		image(t, g, "prune")
		_, err := os.Stat(file)
		return os.IsNotExist(err)
	})
}
