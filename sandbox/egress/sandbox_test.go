package egress

import (
	"archive/zip"
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/cellblock/cellblock/sandbox"
	"github.com/cellblock/cellblock/sandbox/link"
)

const prelude = `
import os, socket, ssl, subprocess, urllib.request
def sh(command):
    return subprocess.run(command, shell=True, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout
def attempt(action):
    try:
        return action()
    except OSError as error:
        return type(error).__name__
def talk(host):
    with socket.create_connection((host, 5432)) as s:
        s.sendall(b"ping")
        s.shutdown(socket.SHUT_WR)
        return s.makefile().read()
def flood():
    held = []
    for i in range(400):
        attempt(lambda: held.append(socket.create_connection(("db.test", 5432), 5)))
    with socket.socket(type=socket.SOCK_DGRAM) as s:
        for i in range(2000):
            s.sendto(os.urandom(i % 60), ("127.0.0.1", 53))
    for s in held:
        s.close()
    return len(held)
def serve(address):
    with socket.create_server((address, 443)) as server, socket.create_connection(("localhost", 443)):
        return server.accept()[0].getsockname()
`

// packages serves a Python index with one wheel, and a git repository's refs.
func packages(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/simple/tiny/":
		_, _ = io.WriteString(w, `<!DOCTYPE html><html><a href="/tiny-1.0-py3-none-any.whl">tiny</a></html>`)
	case "/tiny-1.0-py3-none-any.whl":
		wheel := zip.NewWriter(w)
		_ = wheel.AddFS(fstest.MapFS{
			"tiny.py":                     {Data: []byte("print('tiny works')")},
			"tiny-1.0.dist-info/METADATA": {Data: []byte("Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")},
			"tiny-1.0.dist-info/WHEEL":    {Data: []byte("Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")},
			"tiny-1.0.dist-info/RECORD":   {},
		})
		_ = wheel.Close()
	case "/repo.git/info/refs":
		_, _ = io.WriteString(w, strings.Repeat("a", 40)+"\trefs/heads/main\n")
	default:
		http.NotFound(w, r)
	}
}

func evaluate(ctx context.Context, t *testing.T, s *sandbox.Sandbox, code, expression string) string {
	t.Helper()
	request := map[string]any{"code": code, "silent": false, "user_expressions": map[string]string{"it": "str(" + expression + ").encode().hex()"}}
	reply := must(s.Link().Ask(ctx, "execute_request", request))(t)
	var content struct {
		Expressions map[string]struct{ Data map[string]string } `json:"user_expressions"`
	}
	check(t, json.Unmarshal(reply.Content, &content))
	text, ok := content.Expressions["it"].Data["text/plain"]
	if !ok {
		t.Fatalf("%s failed: %s", expression, reply.Content)
	}
	return string(must(hex.DecodeString(strings.Trim(text, "'")))(t))
}

func TestInSandbox(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	defer cancel()
	rootFS := os.Getenv("CELLBLOCK_TEST_ROOTFS")
	if rootFS == "" {
		t.Fatal("CELLBLOCK_TEST_ROOTFS must name the default image, as `make test` has it")
	}
	host := must(sandbox.Open(sandbox.Config{
		DataDir: t.TempDir(), Libexec: cmp.Or(os.Getenv("CELLBLOCK_LIBEXEC"), "../../libexec/cellblock"),
		KernelFiles: fstest.MapFS{"unused": {}},
	}))(t)
	t.Cleanup(func() { check(t, host.Close()) })
	s := must(host.Start(ctx, "parent", host.NewSpec(rootFS, sandbox.Limits{CPUs: 2, MemoryBytes: 768 << 20, DiskBytes: 64 << 20})))(t)
	t.Cleanup(func() { check(t, s.Destroy()) })
	check(t, s.Link().StartKernel(ctx, link.KernelSpec{Argv: []string{"/usr/bin/python3", "-m", "ipykernel_launcher", "-f", "{connection_file}"}}))
	evaluate(ctx, t, s, prelude, "0")
	expect := func(s *sandbox.Sandbox, expression, want string) {
		t.Helper()
		contains(t, evaluate(ctx, t, s, "", expression), want)
	}
	w := newWorld(t, site(http.HandlerFunc(packages)))
	const install = "sh('pip install --disable-pip-version-check --retries 0 --target lib -i https://index.test/simple tiny && python3 lib/tiny.py')"

	t.Log("no network")
	expect(s, "attempt(lambda: talk('db.test'))", "gaierror")
	check(t, w.proxy(t, Config{}).Attach(ctx, s.Link()))
	expect(s, install, "No matching distribution")
	contains(t, w.lastRefusal(t).Message, "--allow index.test")
	expect(s, "os.path.exists('"+link.BundlePath+"')", "False")
	equal(t, len(seen(w, &w.lookedUp)), 0)

	t.Log("allowed hosts, in a kernel that is already running")
	file := secretFile(t, secret+"\n")
	p := w.proxy(t, Config{
		Network:     allow("index.test", "api.test", "plain.test:443", "moving.test", "db.test:5432", publicAddress+":5432"),
		Credentials: []Credential{{Host: "api.test", File: file, Placeholder: "API_KEY"}, {Host: "index.test", File: file}},
	})
	check(t, p.Attach(ctx, s.Link()))
	evaluate(ctx, t, s, fmt.Sprintf("os.environ.update(%s)\nopen('public.pem', 'w').write(%q)", must(json.Marshal(p.Env()))(t), w.public.PEM()), "0")
	expect(s, install, "tiny works")
	expect(s, "talk('db.test')", "hello ping bye")
	expect(s, "talk('"+addressName(publicAddress)+"')", "hello ping bye")
	expect(s, "sh('curl -sS --cacert public.pem https://plain.test/count')", "1")
	expect(s, "sh('curl -sS http://plain.test/count')", "--allow plain.test:80")
	expect(s, "sh('git ls-remote https://index.test/repo.git')", "refs/heads/main")
	expect(s, "sh('curl -sS https://api.test/echo')", "Bearer "+hidden)
	expect(s, "urllib.request.urlopen('https://api.test/length').read()", "b'23'")
	expect(s, "__import__('pip._vendor.requests', fromlist='_').get('https://api.test/length').text", "23")
	expect(s, "os.environ['API_KEY']", PlaceholderValue)
	expect(s, "(serve('127.0.0.1'), serve('0.0.0.0'))", "(('127.0.0.1', 443), ('127.0.0.1', 443))")

	t.Log("a redirect, and a name that moves")
	expect(s, "sh('curl -sSL https://api.test/away')", "Could not resolve host: other.test")
	equal(t, w.lastRefusal(t).Rule, "other.test")
	w.resolveTo("moving.test", publicAddress, "10.0.0.1")
	expect(s, "sh('curl -sS http://moving.test/length http://moving.test/length -H Connection:close')", "0moving.test has a private address")
	equal(t, slices.Contains(seen(w, &w.dialled), "10.0.0.1:80"), false)

	t.Log("a checkpoint, and a fork with other rules")
	evaluate(ctx, t, s, "held = socket.create_connection(('db.test', 5432), 60)\nheld.recv(6)\nknown = held.getpeername()[0]", "0")
	image := t.TempDir()
	check(t, s.Checkpoint(ctx, image))
	expect(s, "talk('db.test')", "hello ping bye")
	equal(t, strings.Contains(string(must(os.ReadFile(image+"/pages.img"))(t)), secret), false)
	fork := must(host.Restore(ctx, "fork", s.Spec(), sandbox.Saved{Dir: image}))(t)
	t.Cleanup(func() { check(t, fork.Destroy()) })
	check(t, w.proxy(t, Config{Network: allow("new.test:5432")}).Attach(ctx, fork.Link()))
	expect(fork, "attempt(lambda: held.recv(1))", "ConnectionResetError")
	expect(fork, "talk('new.test')", "hello ping bye")
	expect(fork, "attempt(lambda: talk('db.test'))", "gaierror")
	expect(fork, "attempt(lambda: talk(known))", "Error")
	equal(t, w.lastRefusal(t).Rule, "db.test:5432")
	expect(s, "(held.sendall(b'on'), held.shutdown(socket.SHUT_WR), held.makefile().read())", "on bye")

	t.Log("a flood")
	expect(s, "flood() > 128", "True")
	w.awaitEvent(t, "db.test", OverLimit)
	evaluate(ctx, t, s, "while attempt(lambda: talk('db.test')) != 'hello ping bye': pass", "0")
}
