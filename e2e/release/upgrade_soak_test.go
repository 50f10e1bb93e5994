//go:build soak

package release

import (
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/internal/redistest"
)

type object = harness.Object

const releasedCommit = "699e6be"

// releasedBuild is a checkout of the first release after `make build`. CELLBLOCK_TEST_RELEASED may name one.
func releasedBuild(t *testing.T) string {
	dir := os.Getenv("CELLBLOCK_TEST_RELEASED")
	if dir == "" {
		dir = t.TempDir()
		run(t, checkout, "git", "clone", "--quiet", "--no-checkout", ".", dir)
		run(t, dir, "git", "checkout", "--quiet", releasedCommit)
		run(t, dir, "make", "build")
	}
	return dir
}

func TestSessionsOfTheReleasedCommitStillWork(t *testing.T) {
	released := releasedBuild(t)
	t.Run("embedded", func(t *testing.T) { upgrade(t, released) })
	t.Run("Redis", func(t *testing.T) { upgrade(t, released, "--redis", redistest.Start(t).URL()) })
}

// A stored session is one that the released commit put to sleep.
type stored struct {
	*testing.T
	g           *harness.Gateway
	id, command string
}

const (
	// state is the session's variable, and its files in the workspace and the home folder.
	state    = "import os; stage, open('/workspace/file').read(), open('/home/user/file').read()"
	atMark   = "('mark', 'mark', 'mark')"
	atSleep  = "('sleep', 'sleep', 'sleep')"
	setState = "for path in '/workspace/file', '/home/user/file':\n    with open(path, 'w') as f: f.write(stage)"
)

func (s stored) call(method, route string, body any) harness.Response {
	s.Helper()
	return s.g.Call(s.T, method, "/v1/sessions/"+s.id+route, body)
}

func (s stored) socket() *harness.Socket { return s.g.Connect(s.T, s.id) }

func store(t *testing.T, g *harness.Gateway, body any) stored {
	s := stored{T: t, g: g, id: g.Session(t, body)}
	socket := s.socket()
	socket.Run("stage = 'mark'\n" + setState)
	s.call("POST", "/checkpoints", object{"name": "mark"}).Expect(http.StatusCreated)
	socket.Run("stage = 'sleep'\n" + setState)
	s.call("PUT", "/files?path=/tmp/upload", "uploaded").Expect(http.StatusOK)
	s.command = "/commands/" + s.call("POST", "/commands", object{"command": "cat", "keep_stdin": true, "stdin": "before\n", "background": true}).
		Expect(http.StatusAccepted).Object()["id"].(string)
	return s
}

func (s stored) wakes() {
	if history, variables := s.g.History(s, s.id), s.g.Variables(s, s.id); len(history) != 2 || variables["stage"].Preview != "'sleep'" {
		s.Errorf("asleep, it has %d executions and the variables %v", len(history), variables)
	}
	s.socket().Expect(state, atSleep)
	s.call("GET", "/files?path=/tmp/upload", nil).Expect(http.StatusOK, "uploaded")
	s.call("POST", s.command+"/input?eof=true", "after").Expect(http.StatusNoContent)
	s.call("GET", s.command+"/output?wait=true", nil).Expect(http.StatusOK, `before\nafter`)
	s.call("POST", "/commands", object{"command": "echo $((6 * 7))"}).Expect(http.StatusOK, "42")
	s.call("POST", "/hibernate", nil).Expect(http.StatusOK)
	s.socket().Expect(state, atSleep)
}

func (s stored) rollsBack() {
	s.call("POST", "/rollback", object{"checkpoint": "mark"}).Expect(http.StatusOK)
	s.socket().Expect(state, atMark)
}

func (s stored) forks() {
	for checkpoint, want := range map[string]string{"": atSleep, "mark": atMark} {
		var forked struct{ Sessions []struct{ ID string } }
		s.call("POST", "/fork", object{"checkpoint": checkpoint}).Expect(http.StatusCreated).Into(&forked)
		s.g.Connect(s, s.g.Own(s, forked.Sessions[0].ID)).Expect(state, want)
	}
}

func (s stored) restarts() {
	for range 2 { // asleep, and then awake
		s.call("POST", "/restart", nil).Expect(http.StatusOK)
		socket := s.socket()
		socket.Expect("'stage' in dir()", "False")
		socket.Expect("stage = 'sleep'; "+state, atSleep)
		s.call("GET", "/files?path=/tmp/upload", nil).Expect(http.StatusOK, "uploaded")
	}
}

func (s stored) recovers() {
	socket := s.socket()
	harness.Contains(s, socket.Try("import os; os._exit(1)").Error, "exit code 1")
	socket.Expect(state, atSleep)
	s.call("GET", "/files?path=/tmp/upload", nil).Expect(http.StatusOK, "uploaded")
}

// hearsOfChangedFiles is for a session that has files of the host folder open.
func (s stored) hearsOfChangedFiles(folder string) {
	run(s.T, folder, "sh", "-c", "rm removed && echo other >new && mv new replaced")
	socket := s.socket()
	answer := socket.Run(state)
	harness.Contains(s, answer.Result, atSleep)
	harness.Contains(s, answer.Stderr, `"/workspace/removed" was removed`, `"/workspace/replaced" was changed or replaced`)
	socket.Expect("held['same'].read()", "'same'")

	// The released Sentry can't save a file that it has seen replaced.
	run(s.T, folder, "sh", "-c", "echo third >new && mv new replaced")
	socket.Expect("open('replaced').read()", `'third\n'`)
	s.call("POST", "/hibernate", nil).Expect(http.StatusConflict, "replaced", "close it")
	socket.Run("held['replaced'].close()")
	s.call("POST", "/hibernate", nil).Expect(http.StatusOK)
}

func upgrade(t *testing.T, released string, args ...string) {
	current := harness.Binary(t)
	t.Setenv("CELLBLOCK_BIN", released+"/bin/cellblock")
	g := harness.New(t, append(args, "--on-stop=hibernate")...)
	g.Env = []string{"CELLBLOCK_LIBEXEC=" + released + "/libexec/cellblock"}
	g.Run(t)

	checks := map[string]func(stored){
		"wake": stored.wakes, "rollback": stored.rollsBack, "fork": stored.forks, "restart": stored.restarts, "crash": stored.recovers,
	}
	sessions := map[string]stored{}
	for name := range checks {
		sessions[name] = store(t, g, nil)
	}
	sessions["fork"].call("POST", "/publish", object{"name": "published"}).Expect(http.StatusCreated)
	sessions["workspace"] = store(t, g, object{"workspace": "default"})
	sessions["workspace"].socket().Run("held = {}\nfor name in 'same', 'removed', 'replaced':\n    with open(name, 'w') as f: f.write(name)\n    held[name] = open(name)")
	folders, _ := filepath.Glob(g.DataDir + "/workspaces/*/default/files")
	checks["workspace"] = func(s stored) { s.hearsOfChangedFiles(folders[0]) }
	g.Stop(t)

	t.Setenv("CELLBLOCK_BIN", current)
	g.Env = nil
	g.Run(t)
	for _, name := range slices.Sorted(maps.Keys(checks)) {
		t.Run(name, func(t *testing.T) {
			s := sessions[name]
			if s.T = t; g.State(t, s.id) != "hibernated" {
				t.Fatalf("it is %s", g.State(t, s.id))
			}
			checks[name](s)
			s.call("DELETE", "", nil).Expect(http.StatusNoContent)
		})
	}
	t.Run("publication", func(t *testing.T) {
		id := g.Call(t, "POST", "/api/kernels", object{"name": "published"}).Expect(http.StatusCreated).Object()["id"].(string)
		g.Connect(t, g.Own(t, id)).Expect(state, atSleep)
	})
}
