package workspaces_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func TestSessionsShareAWorkspaceThatOutlivesThem(t *testing.T) {
	g := harness.Shared(t)
	s := newSpace(t, g, 0)
	s.contents("PUT", "in.txt", text("uploaded")).Expect(http.StatusCreated)
	first, writer := s.session()
	second, reader := s.session()
	writer.Run("open('out.txt', 'w').write(open('in.txt').read().upper())")
	reader.Expect("open('out.txt').read()", "'UPLOADED'")

	// A save replaces the file, which the session still has open.
	reader.Run("held = open('in.txt')")
	s.contents("PUT", "in.txt", text("again")).Expect(http.StatusOK)
	reader.Expect("open('in.txt').read()", "'again'")
	reader.Run("held.close()")
	g.Call(t, "POST", "/v1/sessions/"+second+"/hibernate", nil).Expect(http.StatusOK)

	g.Call(t, "DELETE", "/api/kernels/"+first, nil).Expect(http.StatusNoContent)
	g.Call(t, "DELETE", "/v1/workspaces/"+s.name, nil).Expect(http.StatusConflict, second)
	g.Call(t, "DELETE", "/api/kernels/"+second, nil).Expect(http.StatusNoContent)
	s.contents("GET", "out.txt", nil).Expect(http.StatusOK, "UPLOADED")
	folder := s.folder()
	g.Call(t, "DELETE", "/v1/workspaces/"+s.name, nil).Expect(http.StatusNoContent)
	if _, err := os.Stat(folder); !os.IsNotExist(err) {
		t.Errorf("the files are still there: %v", err)
	}
	g.Call(t, "POST", "/api/kernels", object{"env": object{"KERNEL_WORKSPACE": s.name}}).Expect(http.StatusBadRequest, "no workspace", s.name)
	g.Call(t, "POST", "/v1/workspaces", object{"name": "../up"}).Expect(http.StatusBadRequest, "name")
}

func TestAQuotaStopsCodeAndUploads(t *testing.T) {
	s := newSpace(t, harness.Shared(t), 1<<20)
	s.contents("PUT", "large", text(strings.Repeat("x", 2<<20))).Expect(http.StatusInsufficientStorage, "quota")
	_, socket := s.session()
	answer := socket.Try("import time\nwith open('grows', 'wb', 0) as f:\n    while True: f.write(bytes(100_000)); time.sleep(0.02)")
	harness.Contains(t, fmt.Sprint(answer.Error, answer.Stderr), "grew past its quota")
	s.contents("PUT", "small", text("x")).Expect(http.StatusInsufficientStorage, "quota")
	s.contents("DELETE", "grows", nil).Expect(http.StatusNoContent)
	s.contents("PUT", "small", text("x")).Expect(http.StatusCreated)
	expectNames(t, s.names(""), "small")
}

func TestDataSetsAreReadOnlyAndChosenByName(t *testing.T) {
	folder, config := t.TempDir(), filepath.Join(t.TempDir(), "config.toml")
	must(t, os.Chmod(folder, 0o755), os.WriteFile(filepath.Join(folder, "rows.csv"), []byte("1,2"), 0o644),
		os.WriteFile(config, fmt.Appendf(nil, "[data_sets]\nsales = %q\n[profiles.analyst]\ndata_sets = [\"sales\"]\n", folder), 0o600))
	g := harness.Start(t, "--config", config)
	start := func(dataSets string) harness.Response {
		return g.Call(t, "POST", "/api/kernels", object{"env": object{"KERNEL_PROFILE": "analyst", "KERNEL_DATA_SETS": dataSets}})
	}
	start(folder).Expect(http.StatusBadRequest, "data set")
	socket := g.Connect(t, g.Own(t, start(" sales,").Expect(http.StatusCreated).Object()["id"].(string)))
	socket.Expect("open('/data/sales/rows.csv').read()", "'1,2'")
	harness.Contains(t, socket.Try("open('/data/sales/new', 'w')").Error, "Read-only")
	socket.Run("import fcntl; held = open('/data/sales/rows.csv'); fcntl.flock(held, fcntl.LOCK_EX)")
	rows, err := os.Open(filepath.Join(folder, "rows.csv"))
	must(t, err, syscall.Flock(int(rows.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), rows.Close()) // no tenant can keep another out
}

func TestAPathIsTiedWithinItsWorkspace(t *testing.T) {
	g := harness.Shared(t)
	s := newSpace(t, g, 0)
	var named, private struct {
		ID     string
		Kernel struct{ ID string }
	}
	s.call("POST", "/api/sessions", object{"path": "sub/a.ipynb"}).Expect(http.StatusCreated).Into(&named)
	g.Call(t, "POST", "/api/sessions", object{"path": "sub/a.ipynb"}).Expect(http.StatusCreated).Into(&private)
	if g.Own(t, named.Kernel.ID) == g.Own(t, private.Kernel.ID) {
		t.Fatal("two workspaces' notebooks got one kernel")
	}
	g.Connect(t, named.Kernel.ID).Run("open('beside', 'w').close()")
	expectNames(t, s.names("sub"), "beside")
}

func TestAttachStandsInForACellOfAClientThatLeft(t *testing.T) {
	g, id, first := harness.Open(t)
	harness.Contains(t, first.Run("%attach").Stderr, "No cell has run")
	first.Execute("print('before'); a = input('One? '); b = input('Two? '); print(a + b); 7")
	first.UntilType("input_request")
	must(t, first.Conn.Close())
	harness.Eventually(t, "the client to leave", func() bool {
		return g.Call(t, "GET", "/api/kernels/"+id, nil).Object()["connections"] == 0.0
	})

	second := g.Connect(t, id)
	request := second.Execute("%attach\r\n")
	for _, prompt := range []string{"One? ", "Two? "} {
		question := second.Until(func(m harness.Message) bool { return m.Type() == "input_request" && m.Parent["msg_id"] == request })
		if question.Content["prompt"] != prompt {
			t.Fatalf("asked %v, want %q", question.Content, prompt)
		}
		second.Send(harness.Request("stdin", "input_reply", object{"value": prompt[:3]}))
	}
	second.Until(func(m harness.Message) bool { return m.Type() == "clear_output" })
	for _, answer := range []harness.Answer{second.Await(request), second.Run("%attach")} {
		if answer.Stdout != "before\nOneTwo\n" || answer.Result != "7" {
			t.Errorf("the output is %q and %q", answer.Stdout, answer.Result)
		}
	}
	if history := g.History(t, id); len(history) != 1 {
		t.Errorf("the history has %d executions", len(history))
	}
}

func TestAReplayNeverGetsAPublicationsWorkspace(t *testing.T) {
	s := newSpace(t, harness.Shared(t), 0)
	author, _ := s.session()
	s.g.Call(t, "POST", "/v1/sessions/"+author+"/publish", object{"name": "shared"}).Expect(http.StatusCreated)
	t.Cleanup(func() { s.g.Call(t, "DELETE", "/v1/publications/shared", nil) })
	id := s.g.Session(t, object{"image": "shared"})
	s.g.Connect(t, id).Run("print('once', file=open('log', 'a'), flush=True)")
	s.g.Call(t, "POST", "/v1/sessions/"+id+"/replay", nil).Expect(http.StatusConflict, "named workspace")
	s.contents("GET", "log", nil).Expect(http.StatusOK, `"once\n"`)
}
