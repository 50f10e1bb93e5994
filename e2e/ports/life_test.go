package ports_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
)

func TestForksRollbacksAndSleep(t *testing.T) {
	g := harness.Shared(t)
	b := newBox(t, g)
	b.call("POST", "/checkpoints", object{"name": "closed"}).Expect(201)
	port := b.open(8000, nil)
	b.run("name = 'parent'")
	var forks struct{ Sessions []struct{ ID string } }
	b.call("POST", "/fork", nil).Expect(201).Into(&forks)
	fork := boxOf(t, g, g.Own(t, forks.Sessions[0].ID))
	fork.run("name = 'fork'")
	copied, err := fork.Ports(t.Context())
	must(t, err)
	expect(t, "the fork's name", b.seen(copied[0].URL).Name, "fork")
	expect(t, "the parent's name", b.seen(port.URL).Name, "parent")
	b.visit(403, bare(&copied[0]), "Cellblock-Secret", port.Secret)

	socket := b.dial(port)
	b.call("POST", "/rollback", object{"checkpoint": "closed"}).Expect(200)
	expect(t, "the name after a rollback", b.seen(port.URL).Name, "first")
	expect(t, "an echo from the old sandbox", echoes(socket, "hello"), false)

	must(t, b.Hibernate(t.Context()))
	b.visit(403, bare(port))
	b.call("GET", "/ports?wake=false", nil).Expect(200, `"complete":false`, port.Secret)
	expect(t, "the state after a refused request", g.State(t, b.ID()), "hibernated")
	b.postsBack(port, 100)
}

func TestTheKernelsAndTheDebuggersPortsAreHidden(t *testing.T) {
	g := harness.Shared(t)
	b := boxOf(t, g, g.Session(t, nil))
	started := b.run(`import debugpy
debugpy.listen(("127.0.0.1", 0))
print("inside", *[int(line.split()[1][-4:], 16) for line in open("/proc/net/tcp") if line.split()[3] == "0A"], "end")`)
	inside := strings.Fields(regexp.MustCompile(`inside([ \d]*) end`).FindStringSubmatch(started)[1])
	if len(inside) < 3 {
		t.Fatalf("the sandbox listens on %v, want the kernel's port for its children and the debugger's two", inside)
	}
	expect(t, "what is listed", fmt.Sprint(b.listening()), "[]")
	for _, text := range inside {
		port, _ := strconv.Atoi(text)
		if _, err := b.DialPort(t.Context(), port); err == nil || !strings.Contains(err.Error(), "nothing is listening") {
			t.Errorf("dialling the internal port %d gave %v", port, err)
		}
	}
}

func TestANotebookIsToldBeneathTheCellThatHasEnded(t *testing.T) {
	g := harness.Shared(t)
	b := boxOf(t, g, g.Session(t, nil))
	g.Connect(t, b.ID()).Run(`import subprocess; subprocess.Popen("until [ -e go ]; do sleep .05; done; python3 -m http.server 8000", shell=True)`)
	b.call("POST", "/commands", object{"command": "touch go"}).Expect(200)
	harness.Eventually(t, "the cell has its link", func() bool {
		return strings.Contains(b.call("GET", "/history/1", nil).Text(), "http://8000-"+b.ID())
	})
}

// testUndo has a server with neither a thread nor a task, beside which the kernel seems still.
func testUndo(t *testing.T, g *harness.Gateway) {
	b := boxOf(t, g, g.Session(t, nil))
	isSaved := func() bool {
		described := b.call("GET", "", nil).Object()
		saved, _ := described["last_saved"].(object)
		return saved["execution"] == described["executions"]
	}
	b.run(`import asyncio
visits = []
class Counter(asyncio.Protocol):
    def connection_made(self, transport): self.transport = transport
    def data_received(self, data):
        visits.append(1)
        self.transport.write(b"HTTP/1.0 200 OK\r\n\r\n")
        self.transport.close()
server = await asyncio.get_running_loop().create_server(Counter, "127.0.0.1", 8000)`)
	port := b.open(8000, nil)
	harness.Eventually(t, "the cell has its step", isSaved)
	b.visit(200, strings.Replace(port.URL, "https", "http", 1))
	b.run("visits.append(2)")
	want := "visits: [1]"
	if b.call("POST", "/rollback", object{"before": 2}).Status == 409 { // the cell came too soon to get a step
		want = "visits: [1, 2]"
	}
	harness.Contains(t, b.run("f'visits: {visits}'"), want)
	must(t, b.Delete(t.Context()))
}

func TestBehindAProxy(t *testing.T) {
	folder := t.TempDir()
	config, log := filepath.Join(folder, "config.toml"), filepath.Join(folder, "audit")
	must(t, os.WriteFile(config, nil, 0o600))
	g := harness.Start(t, "--port-domain=https://ports.example", "--hibernate-after=2s", "--auto-checkpoint-after=1h", "--config="+config, "--audit-log="+log)
	testUndo(t, g)
	b := newBox(t, g)
	port := b.open(8000, &client.PortOptions{Public: true})
	expect(t, "the URL", port.URL, "https://8000-"+b.ID()+".ports.example/")
	port.URL = strings.Replace(port.URL, "https", "http", 1) // as the proxy would ask
	expect(t, "the scheme", b.seen(port.URL).Headers["x-forwarded-proto"], "https")

	socket := b.dial(port)
	for i := range 16 { // longer than the session may be idle
		if time.Sleep(200 * time.Millisecond); !echoes(socket, strconv.Itoa(i)) {
			t.Fatal("the session slept in spite of its traffic")
		}
	}
	harness.Eventually(t, "the session sleeps in spite of heartbeats", func() bool {
		time.Sleep(200 * time.Millisecond)
		return !echoes(socket, `{"type":"ping"}`) && g.State(t, b.ID()) == "hibernated"
	})

	g.Stop(t)
	must(t, os.WriteFile(config, []byte("[profiles.default]\npublic_ports = false\n"), 0o600))
	g.Run(t)
	b.visit(403, port.URL)
	b.call("POST", "/ports", object{"port": 8000, "public": true}).Expect(400, "doesn't allow public ports")
	secret := b.open(8000, nil).Secret
	harness.Contains(t, b.visit(200, port.URL+"?cellblock_secret="+secret).Get("Set-Cookie"), "__Host-cellblock-port=", "Secure")
	must(t, b.ClosePort(t.Context(), 8000))
	g.Stop(t)
	events, err := os.ReadFile(log)
	must(t, err)
	harness.Contains(t, string(events), `"type":"port"`, `"action":"open"`, `"detail":"public"`, `"action":"close"`, `"type":"refused"`)
	if strings.Contains(string(events), secret) {
		t.Error("the audit log has a port's secret")
	}
}
