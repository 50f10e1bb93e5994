// Package durable_test checks that an accepted cell ends in one answer, whatever happens
// to its gateway. The quick tests prove the wiring, and the simulation in kernels the logic.
package durable_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

type object = harness.Object

// prelude lets code in a kernel meet the test at files of the workspace, which neither
// a rollback nor a gateway's end affects.
const prelude = `import os, time, cellblock_kernel.operations as operations
def mark(name):
    with open('/workspace/' + name, 'a') as f: f.write('.')
def wait_for(name):
    while not os.path.exists('/workspace/' + name): time.sleep(.01)
def hold(name):
    mark(name); wait_for('go')
def before(operation, act):
    def perform(kernel, request, buffers, perform=operations._perform):
        if request['content']['op'] == operation: act()
        return perform(kernel, request, buffers)
    operations._perform = perform
x = 1
`

// holdRestores stops each restore of a later snapshot just before its kernel takes over.
const holdRestores = "before('renew', lambda: hold('restoring'))"

// A subject is a session that has run the prelude.
type subject struct {
	*testing.T
	g          *harness.Gateway // where requests go
	id, folder string
}

// open gives a subject on a gateway of its own.
func open(t *testing.T, args ...string) *subject {
	workspaces := t.TempDir()
	return openOn(t, harness.Start(t, append(args, "--workspace-dir", workspaces)...), workspaces)
}

func openOn(t *testing.T, g *harness.Gateway, workspaces string) *subject {
	s := &subject{T: t, g: g, id: g.Session(t, object{"workspace": "default"})}
	folders, _ := filepath.Glob(workspaces + "/*/default/files")
	if len(folders) != 1 {
		t.Fatalf("the workspace's folders are %q", folders)
	}
	s.folder = folders[0]
	s.run(prelude)
	return s
}

func (s *subject) call(method, route string, body any, headers ...string) harness.Response {
	s.Helper()
	return s.g.Call(s, method, "/v1/sessions/"+s.id+route, body, headers...)
}

// post makes a request that may be cut short, and gives its response, or none, later.
func (s *subject) post(route string, body any, headers ...string) <-chan harness.Response {
	g, answered := s.g, make(chan harness.Response, 1)
	go func() {
		response, _ := g.Try(s, "POST", "/v1/sessions/"+s.id+route, body, headers...)
		answered <- response
	}()
	return answered
}

func (s *subject) run(code string) object {
	s.Helper()
	return s.call("POST", "/execute", object{"code": code, "timeout": 600}).Expect(200, `"status":"ok"`).Object()
}

func (s *subject) expect(code, want string) {
	s.Helper()
	if got := s.run(code)["result"]; got != want {
		s.Errorf("%s gave %v, want %s", code, got, want)
	}
}

// submit has a cell accepted, and returns its route.
func (s *subject) submit(body object, headers ...string) string {
	s.Helper()
	if body["background"] = true; body["timeout"] == nil {
		body["timeout"] = 600
	}
	return fmt.Sprint("/executions/", s.call("POST", "/execute", body, headers...).Expect(202).Object()["id"])
}

// expectEnd waits for a cell's result, and checks the given fields of it.
func (s *subject) expectEnd(cell string, want object) {
	s.Helper()
	response := s.call("GET", fmt.Sprint(cell, "?wait=", harness.Patience.Seconds()), nil)
	result := response.Object()
	for field, value := range want {
		if result[field] != value {
			s.Errorf("the result lacks %s = %v: %d %.600s", field, value, response.Status, response.Body)
			return
		}
	}
}

// marks counts the kernel's calls of mark with a name.
func (s *subject) marks(name string) int {
	text, _ := os.ReadFile(filepath.Join(s.folder, name)) // none yet
	return len(text)
}

func (s *subject) awaitMark(name string) {
	s.Helper()
	harness.Eventually(s, "the kernel marks "+name, func() bool { return s.marks(name) > 0 })
}

// release ends the kernel's wait_for of a name.
func (s *subject) release(name string) {
	s.Helper()
	if err := os.WriteFile(filepath.Join(s.folder, name), nil, 0o644); err != nil {
		s.Fatal(err)
	}
}

// notebook connects as one client, which is therefore owed what it has missed.
func (s *subject) notebook() *harness.Socket {
	s.Helper()
	return s.g.Dial(s, s.id, "session_id=lab")
}

// expectOneReply reads up to the reply of a new cell, and returns what was printed for an earlier one.
func (s *subject) expectOneReply(socket *harness.Socket, cell string) (printed string) {
	s.Helper()
	var statuses []any
	last := socket.Execute("pass")
	socket.Until(func(m harness.Message) bool {
		switch {
		case m.Parent["msg_id"] != cell:
		case m.Type() == "execute_reply":
			statuses = append(statuses, m.Content["status"])
		case m.Type() == "stream":
			printed += fmt.Sprint(m.Content["text"])
		}
		return m.Parent["msg_id"] == last && m.Type() == "execute_reply"
	})
	if fmt.Sprint(statuses) != "[ok]" {
		s.Errorf("the notebook's cell got the replies %v, want [ok]", statuses)
	}
	return printed
}

// A mishap takes the session from its gateway, calls meanwhile, and lets it go on.
type mishap func(s *subject, meanwhile func())

func kill(s *subject, meanwhile func()) {
	s.g.Kill()
	meanwhile()
	s.g.Run(s)
}
