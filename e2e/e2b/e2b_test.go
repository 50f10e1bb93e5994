package e2b_test

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/internal/audit"
)

func TestSDK(t *testing.T) {
	dir := t.TempDir()
	config, auditLog := filepath.Join(dir, "cellblock.toml"), filepath.Join(dir, "audit.jsonl")
	// The profile has a network only so that a sandbox can give it up. Nothing is dialled.
	if err := os.WriteFile(config, []byte("[profiles.default]\nallow = ['example.test']\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	g := harness.Start(t, "--config", config, "--audit-log", auditLog)

	runSDK(t, g, "basics.test.js")
	if left := g.Call(t, "GET", "/v2/sandboxes", nil).Expect(http.StatusOK).Text(); strings.TrimSpace(left) != "[]" {
		t.Errorf("sandboxes are left: %s", left)
	}
	t.Run("bad requests", func(t *testing.T) { testBadRequests(t, g) })
	g.Stop(t)
	checkAudit(t, auditLog)
}

func testBadRequests(t *testing.T, g *harness.Gateway) {
	id := g.Session(t, nil)
	g.Call(t, "POST", "/files?path=kept", "old", "E2b-Sandbox-Id", id).Expect(http.StatusOK)
	const form, part = "multipart/form-data; boundary=b", "--b\r\nContent-Disposition: form-data; name=file; filename=kept\r\n\r\nnew"
	for _, c := range []struct {
		path, header, value, body string
		status                    int
		want                      string
	}{
		{"/files", "Content-Type", form, part, 400, "cut short"},
		{"/files", "Content-Type", form, "", 400, "cut short"},
		{"/files?path=kept", "Content-Encoding", "gzip", "this is not gzip", 400, "malformed"},
		{"/files", "Content-Type", "application/octet-stream", "new", 400, "needs the path"},
		{"/execute", "Content-Type", "application/json", `{"code": 1}`, 200, "SandboxError"},
		{"/process.Process/List", "Content-Type", "application/proto", "", 415, "takes application/json"},
		{"/process.Process/Start", "Content-Type", "application/connect+json", "\x00\x00\x00\x00\x09{}", 200, "invalid_argument"},
	} {
		g.Call(t, "POST", c.path, c.body, "E2b-Sandbox-Id", id, c.header, c.value).Expect(c.status, c.want)
	}
	g.Call(t, "GET", "/files?path=kept", nil, "E2b-Sandbox-Id", id).Expect(http.StatusOK, "old")
	g.Call(t, "GET", "/files?path=kept", nil).Expect(http.StatusBadRequest, "E2b-Sandbox-Id")
}

func checkAudit(t *testing.T, path string) {
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	missing := map[audit.Event]bool{
		{Type: audit.File, Action: "upload", Path: "streamed", Bytes: 4, Outcome: "ok"}:                  true,
		{Type: audit.File, Action: "download", Path: "streamed", Bytes: 4, Outcome: "ok"}:                true,
		{Type: audit.File, Action: "download", Path: "absent", Outcome: "failed"}:                        true,
		{Type: audit.Command, Action: "end", CodeHash: audit.HashCode("pwd; exit 3"), Outcome: "exit 3"}: true,
		{Type: audit.Execution, Action: "start", CodeHash: audit.HashCode("answer = 42")}:                true,
	}
	for line := range bytes.Lines(data) {
		var e audit.Event
		if err := json.Unmarshal(line, &e); err != nil {
			t.Fatal(err)
		}
		if strings.HasSuffix(e.Token, "/session") && e.Session != "" {
			delete(missing, audit.Event{Type: e.Type, Action: e.Action, Path: e.Path, Bytes: e.Bytes, CodeHash: e.CodeHash, Outcome: e.Outcome})
		}
	}
	for event := range missing {
		t.Errorf("the audit log lacks %+v, by a session's token", event)
	}
}
