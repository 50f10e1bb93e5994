package files

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cellblock/cellblock/e2e/harness"
)

// waitInEveryFace starts a command that never ends through each face. It gives the route of
// one, and a function that expects all the callers to be told of a cause.
func (b box) waitInEveryFace() (route string, expect func(cause string)) {
	const endless = "sleep 600"
	t, running := b.t, strings.Count(b.call("GET", "commands", nil).Text(), `"running":true`)
	told := map[string]*string{}
	var callers sync.WaitGroup
	wait := func(face string, call func() string) {
		text := new(string)
		told[face] = text
		callers.Go(func() { *text = call() })
	}
	wait("a waiting request", func() string {
		response, err := b.g.Try(t, "POST", b.path("commands"), object{"command": endless, "timeout": 0})
		return fmt.Sprint(response.Status == 409, response.Text(), err)
	})
	wait("E2B", func() string {
		start := `{"process": {"cmd": "sleep", "args": ["600"]}}`
		body := string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(start)))) + start
		response, err := b.g.Try(t, "POST", "/process.Process/Start", body, "E2b-Sandbox-Id", b.id, "Content-Type", "application/connect+json")
		return fmt.Sprint(response.Text(), err)
	})
	cli := exec.CommandContext(t.Context(), harness.Binary(t), "shell", "--url", b.g.URL, "--token", harness.Token, b.id, endless)
	wait("the CLI", func() string {
		out, err := cli.CombinedOutput()
		return fmt.Sprint(string(out), err)
	})
	transport := &mcp.StreamableClientTransport{Endpoint: b.g.URL + "/mcp?session=" + b.id + "&token=" + harness.Token, DisableStandaloneSSE: true}
	tools, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil)
	must(t, err)
	wait("MCP", func() string {
		defer tools.Close()
		result, err := tools.CallTool(t.Context(), &mcp.CallToolParams{Name: "run_command", Arguments: object{"command": endless, "timeout": 600}})
		if err != nil {
			return err.Error()
		}
		return result.Content[0].(*mcp.TextContent).Text
	})
	route = b.background(object{"command": endless})
	stream := bufio.NewReader(b.open("GET", route+"/output", "", "Accept", "text/event-stream"))
	wait("a stream", func() string {
		rest, err := io.ReadAll(stream)
		return fmt.Sprint(string(rest), err)
	})
	term := b.terminal("")
	harness.Eventually(t, "all the commands run", func() bool {
		return strings.Count(b.call("GET", "commands", nil).Text(), `"running":true`) == running+len(told)+1
	})
	return route, func(cause string) {
		t.Helper()
		callers.Wait()
		for face, text := range told {
			if !strings.Contains(*text, "cut short") || !strings.Contains(*text, cause) || strings.HasPrefix(*text, "false") {
				t.Errorf("%s was not told %q, but %q", face, cause, *text)
			}
		}
		term.expect(cause)
	}
}

func TestACommandThatGoesWithItsSandboxSaysWhy(t *testing.T) {
	g := harness.Start(t)
	b := box{t, g, g.Session(t, nil)}
	causes := map[string]string{}
	lose := func(status int, cause string, replace func()) {
		t.Helper()
		ended := "commands/" + b.run(object{"command": "true"}).ID
		running, expect := b.waitInEveryFace()
		pid := b.call("GET", running, nil).Object()["pid"]
		replace()
		expect(cause)
		kill := object{"process": object{"pid": pid}, "signal": "SIGNAL_SIGKILL"}
		byPID, err := g.Try(t, "POST", "/process.Process/SendSignal", kill, "E2b-Sandbox-Id", b.id, "Content-Type", "application/json")
		must(t, err)
		harness.Contains(t, byPID.Expect(404, "not_found").Text(), cause)
		for _, route := range []string{ended, running} {
			causes[route] = cause
			b.call("GET", route+"/output", nil).Expect(status, cause)
			b.call("POST", route+"/signal", nil).Expect(status, cause)
		}
	}
	earlier := b.background(object{"command": "sleep 600"})
	b.checkpoint()
	lose(409, "rolled back", func() { b.call("POST", "rollback", nil).Expect(200) })
	equal(t, b.read(earlier).Running, true)
	b.call("DELETE", earlier, nil).Expect(204)
	b.call("GET", earlier, nil).Expect(404)

	cell := b.call("POST", "execute", object{"atomic": true, "background": true, "timeout": 600, "code": "open('begun', 'w').close(); __import__('time').sleep(600)"}).Expect(202).Object()
	harness.Eventually(t, "the cell runs", func() bool { return b.call("GET", file("begun"), nil).Status == 200 })
	lose(409, "atomic cell", func() {
		b.call("POST", fmt.Sprint("executions/", cell["id"], "/cancel"), nil).Expect(200, "rolled_back")
	})
	lose(404, "exit code 7", func() { b.call("POST", "execute", object{"code": "__import__('os')._exit(7)"}).Expect(200) })
	// A restart in the same sandbox keeps the command, with its output and its end.
	killed := b.background(object{"command": "sleep 600"})
	b.call("POST", "restart", nil).Expect(200)
	equal(t, b.read(killed+"/output?wait=true").Signal, "SIGKILL")
	lose(409, "restarted", func() { b.call("POST", "reset", nil).Expect(200) })

	g.Stop(t)
	g.Run(t)
	for route, cause := range causes {
		harness.Contains(t, b.call("GET", route, nil).Text(), cause)
	}
}
