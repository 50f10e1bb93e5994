package limits_test

import (
	"archive/zip"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/internal/audit"
)

// index is a package index on loopback, which also counts requests and echoes
// their credentials. A sandbox reaches an address as ADDRESS.ip.cellblock.
func index(t *testing.T) (rule, url string, authorization *atomic.Value) {
	t.Helper()
	var requests atomic.Int64
	authorization = new(atomic.Value)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		authorization.Store(r.Header.Get("Authorization"))
		switch {
		case r.URL.Path == "/simple/tiny/":
			w.Header().Set("Content-Type", "text/html")
			_, _ = fmt.Fprint(w, `<a href="/tiny-1.0-py3-none-any.whl">tiny-1.0-py3-none-any.whl</a>`)
		case strings.HasSuffix(r.URL.Path, ".whl"):
			wheel := zip.NewWriter(w)
			for name, text := range map[string]string{
				"tiny.py": "ANSWER = 42", "tiny-1.0.dist-info/RECORD": "",
				"tiny-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n",
				"tiny-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
			} {
				file, _ := wheel.Create(name)
				_, _ = file.Write([]byte(text))
			}
			_ = wheel.Close()
		default:
			_, _ = fmt.Fprint(w, requests.Add(1), " ", r.Header.Get("Authorization"))
		}
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String(), strings.Replace(server.URL, "127.0.0.1", "127.0.0.1.ip.cellblock", 1), authorization
}

func TestInstallThenGoOffline(t *testing.T) {
	rule, url, _ := index(t)
	log := filepath.Join(t.TempDir(), "audit.log")
	g := harness.Start(t, "--allow", rule, "--allow-private=127.0.0.1", "--audit-log", log)
	install := "%pip install -q --retries 0 --trusted-host 127.0.0.1.ip.cellblock --index-url " + url + "/simple tiny"
	offline := g.Connect(t, g.Session(t, object{"network": object{}}))
	answer := offline.Run(install)
	harness.Contains(t, answer.Stderr, "[Cellblock]", "127.0.0.1")
	harness.Contains(t, answer.Stdout, "No matching distribution")
	g.Call(t, "POST", "/v1/sessions", object{"network": object{"allow": []string{"pypi"}}}).Expect(400, "pypi")

	id := g.Session(t, nil)
	path, socket := "/v1/sessions/"+id, g.Connect(t, id)
	socket.Run(install + "\n%checkpoint online")
	g.Call(t, "POST", path+"/hibernate", nil).Expect(200)
	fetch := "import urllib.request; urllib.request.urlopen('" + url + "').status"
	socket.Expect("import tiny; tiny.ANSWER", "42")
	socket.Expect(fetch, "200")

	g.Call(t, "PATCH", path, object{"network": object{}}).Expect(200)
	g.Call(t, "PATCH", path, object{"network": object{"allow": []string{rule}}}).Expect(400, "narrowed")
	socket.Run("%rollback online")
	g.Kill()
	g.Run(t)
	forked := g.Call(t, "POST", path+"/fork", object{"checkpoint": "online"}).Expect(201).Object()["sessions"].([]any)[0].(object)["id"].(string)
	for _, session := range []string{id, forked} {
		harness.Contains(t, g.Connect(t, session).Try(fetch).Error, "URLError")
	}

	g.Call(t, "DELETE", path, nil).Expect(204) // which flushes the log
	logged, _ := os.ReadFile(log)
	harness.Contains(t, string(logged), audit.HashCode(fetch), `"outcome":"allowed"`, `"outcome":"not_allowed"`, `"received_bytes"`,
		`"action":"narrow"`, `"action":"delete"`, `"memory_bytes"`, `"cpu_ns"`)
	if _, err := audit.Verify("", log); err != nil {
		t.Error(err)
	}
}

func TestACredentialNeverEntersTheSandboxAndARecordingReplays(t *testing.T) {
	rule, url, authorization := index(t)
	dir := t.TempDir()
	rotate := func(secret string) {
		if err := os.WriteFile(filepath.Join(dir, "key"), []byte(secret+"\r\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	rotate("sk-first-secret")
	config := fmt.Sprintf("[profiles.default]\nallow = [%q]\nprivate = ['127.0.0.1']\n[[profiles.default.credentials]]\nhost = %[1]q\nfile = %q\nplaceholder = 'API_KEY'\nplain_http = true\n", rule, filepath.Join(dir, "key"))
	if err := os.WriteFile(filepath.Join(dir, "config"), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	g := harness.Start(t, "--config", filepath.Join(dir, "config"), "--audit-log", filepath.Join(dir, "audit"))
	id := g.Session(t, object{"record": true})
	socket := g.Connect(t, id)
	socket.Expect("import os; os.environ['API_KEY']", "'cellblock-placeholder'")
	fetch := "import urllib.request; body = urllib.request.urlopen('" + url + "').read(); body"
	var answers []string
	for _, secret := range []string{"sk-first-secret", "sk-second-secret"} {
		rotate(secret)
		if answers = append(answers, socket.Run(fetch).Result); authorization.Load() != "Bearer "+secret {
			t.Errorf("the server got %v", authorization.Load())
		}
	}
	socket.Run("%checkpoint")
	for _, root := range []string{"snapshots", "journal", "store.db", "recordings"} {
		_ = filepath.WalkDir(filepath.Join(g.DataDir, root), func(path string, _ fs.DirEntry, _ error) error {
			if content, _ := os.ReadFile(path); strings.Contains(string(content), "sk-first-secret") || strings.Contains(string(content), "sk-second-secret") {
				t.Errorf("%s holds the secret", path)
			}
			return nil
		})
	}

	authorization.Store("untouched")
	replaying := g.Connect(t, g.Session(t, object{"replay": id}))
	for _, want := range answers {
		replaying.Expect(fetch, want)
	}
	g.Call(t, "POST", "/v1/sessions/"+id+"/replay", nil).Expect(200)
	if answers[0] == answers[1] || authorization.Load() != "untouched" || strings.Contains(g.Log(), "-secret") {
		t.Errorf("answers %v; the server got %v", answers, authorization.Load())
	}
}
