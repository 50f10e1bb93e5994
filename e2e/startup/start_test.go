package startup_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
)

// The server answers with a secret of its own, its folder, and a variable.
const serverCode = `
import os, socket
answer = f"HTTP/1.0 200 OK\r\n\r\n{os.urandom(8).hex()} {os.getcwd()} {os.getenv('WHO')}"
listener = socket.create_server(("127.0.0.1", 8000))
print("serving", flush=True)
while True:
    with listener.accept()[0] as peer:
        peer.recv(4096)
        peer.sendall(answer.encode())
`

const ask = "curl -sS http://127.0.0.1:8000"

func TestASessionBeginsWithItsServerUp(t *testing.T) {
	t.Parallel()
	g, ctx := harness.Shared(t), t.Context()
	addImage(t, g, "served", object{"start": "exec python3 -S - <<'END'" + serverCode + "END", "ready": ask, "workdir": "/tmp/app"}, nil)
	c := connect(g, harness.Token)
	session, twin := create(t, c, client.CreateOptions{Image: "served"}), create(t, c, client.CreateOptions{Image: "served"})
	cell := func(session *client.Session, code string) *client.Result {
		return must(session.Execute(ctx, code, &client.ExecuteOptions{Timeout: harness.Patience}))
	}

	first := prints(t, session, ask)
	if harness.Contains(t, first, " /tmp/app None"); prints(t, twin, ask) != first {
		t.Fatal("two sessions did not begin from one template")
	}
	const draw = "import os, random; print(os.getcwd(), random.random())"
	if own := cell(session, draw).Stdout; !strings.HasPrefix(own, "/tmp/app ") || own == cell(twin, draw).Stdout {
		t.Fatalf("the kernel printed %q, and must have the image's folder and random numbers of its own", own)
	}
	check(t, twin.Delete(ctx))
	harness.Contains(t, must(session.Command(server(t, session).ID).Output(ctx, nil)).Stdout, "serving")
	if commands := must(session.Commands(ctx)); len(commands) != 2 {
		t.Fatalf("the list has more than the server and one question: %+v", commands)
	}

	prints(t, session, "echo kept >note")
	check(t, session.Restart(ctx))
	restarted := prints(t, session, ask+" && cat note")
	if harness.Contains(t, restarted, "kept"); strings.HasPrefix(restarted, first) {
		t.Fatal("the server outlived a restart")
	}
	// A crash with no checkpoint, and then one that takes the checkpoint's server with it.
	cell(session, "import os; os.kill(os.getpid(), 9)")
	harness.Contains(t, prints(t, session, ask+" && cat note"), "kept")
	must(session.Checkpoint(ctx, ""))
	cell(session, fmt.Sprintf("import os, time; os.kill(%d, 9); time.sleep(0.5); os.kill(os.getpid(), 9)", server(t, session).PID))
	harness.Contains(t, prints(t, session, ask+" && cat note"), "kept")
	server(t, session)
	if check(t, session.Reset(ctx)); prints(t, session, ask) != first {
		t.Fatal("a reset did not begin from the template")
	}
	check(t, session.Delete(ctx))
}

func TestATemplateIsUsedOnlyWhereItMakesNoDifference(t *testing.T) {
	t.Parallel()
	outside := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "online") }))
	defer outside.Close()
	g := harness.Start(t, "--allow", outside.Listener.Addr().String(), "--allow-private=127.0.0.1", "--auto-checkpoint-after=60")
	add := func(name, script string) {
		addImage(t, g, name, object{"kernel": nil, "extension": false, "start": "(" + script + ") >draft; mv draft made; exec sleep 100000", "ready": "test -e made"}, nil)
	}
	add("keyed", "head -c 8 /dev/urandom | base64; echo $WHO")
	add("fetching", "curl -sf "+strings.Replace(outside.URL, "127.0.0.1", "127.0.0.1.ip.cellblock", 1)+" || echo offline")
	made := func(token string, o client.CreateOptions) string {
		return prints(t, create(t, connect(g, token), o), "cat made")
	}

	key := made(harness.Token, client.CreateOptions{Image: "keyed"})
	if made(harness.Token, client.CreateOptions{Image: "keyed"}) != key {
		t.Error("sessions without a kernel did not begin from one template")
	}
	stranger := must(exec.Command(harness.Binary(t), "token", "--data-dir", g.DataDir, "create", "stranger").Output())
	if made(string(stranger), client.CreateOptions{Image: "keyed"}) == key {
		t.Error("another tenant has the same key")
	}
	harness.Contains(t, made(harness.Token, client.CreateOptions{Image: "keyed", Env: map[string]string{"WHO": "me"}}), "\nme")
	harness.Contains(t, made(harness.Token, client.CreateOptions{Image: "fetching", Network: &client.Network{}}), "offline")
	harness.Contains(t, made(harness.Token, client.CreateOptions{Image: "fetching"}), "online")
	add("sudoing", "sudo id -u || echo refused")
	if got := made(harness.Token, client.CreateOptions{Image: "sudoing", Sudo: true}); got != "0" {
		t.Errorf("sudo in a start command gave %q", got)
	}

	// The state before the first cell has no snapshot, so going there runs the command again.
	addImage(t, g, "sleepy", object{"start": "exec sleep 100000"}, nil)
	session := create(t, connect(g, harness.Token), client.CreateOptions{Image: "sleepy"})
	must(session.Execute(t.Context(), "1", nil))
	server(t, must(session.Fork(t.Context(), &client.ForkOptions{Before: 1}))[0])
	check(t, session.RollbackBefore(t.Context(), 1))
	server(t, session)
}

func TestAFailedStartSaysWhy(t *testing.T) {
	t.Parallel()
	g, ctx := harness.Shared(t), t.Context()
	c, files := connect(g, harness.Token), bareFS(t, "sh", "sleep")
	for i, failing := range []struct {
		start, ready, seconds string
		words                 []string
	}{
		{"echo no such database >&2; exit 3", "false", "", []string{"start command", "exit code 3", "no such database"}},
		{"echo compiling; sleep 100000", "echo refused; exit 7", "3", []string{"did not pass within 3 s", "exit code 7", "refused", "compiling"}},
		{"", "sleep 100000", "1", []string{"never ended"}},
		{"true", "true", "soon", []string{"CELLBLOCK_READY_SECONDS", "soon"}},
	} {
		name := fmt.Sprint("failing", i)
		addImage(t, g, name, object{"start": failing.start, "ready": failing.ready}, files)
		_, err := c.Create(ctx, &client.CreateOptions{Image: name, Env: map[string]string{"CELLBLOCK_READY_SECONDS": failing.seconds}})
		if !errors.Is(err, client.ErrConflict) {
			t.Fatalf("%q gave %v", failing.start, err)
		}
		harness.Contains(t, err.Error(), failing.words...)
	}

	// Later, the files matter more than the server.
	addImage(t, g, "fragile", object{"start": "if [ -e broken ]; then echo bad config; exit 1; fi; : >up; sleep 100000", "ready": "[ -e up ]"}, files)
	session := create(t, c, client.CreateOptions{Image: "fragile"})
	must(session.Upload(ctx, "broken", strings.NewReader("mine"), nil))
	check(t, session.Remove(ctx, "up"))
	check(t, session.Restart(ctx))
	harness.Contains(t, must(session.Info(ctx)).Notice, "exit code 1", "bad config")
	must(session.Stat(ctx, "broken"))
	check(t, session.Delete(ctx))
}

// An image whose user is root is no way to root for a model.
func TestMCPActsAsTheUserWithoutSudo(t *testing.T) {
	t.Parallel()
	g := harness.Shared(t)
	addImage(t, g, "roots", object{"user": "root", "workdir": "/tmp"}, bareFS(t, "sh", "id", "cat"))
	session := create(t, connect(g, harness.Token), client.CreateOptions{Image: "roots"})
	g.Own(t, session.ID())
	if user := prints(t, session, "id -u"); user != "0" {
		t.Fatalf("the API's commands run as %s", user)
	}
	shell := must(session.StartCommand(t.Context(), "cat", &client.CommandOptions{KeepStdin: true}))
	connection := ""
	send := func(method string, params object) harness.Response {
		return g.Call(t, "POST", "/mcp?session="+session.ID(), object{"jsonrpc": "2.0", "id": 1, "method": method, "params": params},
			"Content-Type", "application/json", "Accept", "application/json, text/event-stream", "Mcp-Session-Id", connection)
	}
	hello := object{"protocolVersion": "2025-11-25", "capabilities": object{}, "clientInfo": object{"name": "test", "version": "1"}}
	connection = send("initialize", hello).Expect(200).Header.Get("Mcp-Session-Id")
	send("tools/list", nil).Expect(200, "has no kernel", "The working directory is /tmp.")
	send("tools/call", object{"name": "run_command", "arguments": object{"command": "id -u"}}).Expect(200, `"text":"1000`)
	send("tools/call", object{"name": "write_file", "arguments": object{"path": "/bin/new", "content": ""}}).Expect(200, `"isError":true`)
	send("tools/call", object{"name": "command", "arguments": object{"action": "input", "id": shell.ID(), "text": "x"}}).Expect(200, "has no sudo")
}

func TestAStartCommandIsRootsOnlyWithSudo(t *testing.T) {
	t.Parallel()
	g := harness.Shared(t)
	addImage(t, g, "rooted", object{"user": "root", "start": "echo I am $(id -u); exit 1", "ready": "false"}, bareFS(t, "sh", "id"))
	g.Call(t, "POST", "/v1/sessions", object{"image": "rooted"}).Expect(409, "I am 1000", "needs a session with sudo")
	g.Call(t, "POST", "/v1/sessions", object{"image": "rooted", "sudo": true}).Expect(409, "I am 0")
}
