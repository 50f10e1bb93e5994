//go:build soak

package release

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

// A stored session is one that an older build made.
type stored struct {
	*testing.T
	g           *harness.Gateway
	id, command string
	// shown has, by route, what the older build said of it.
	shown map[string]any
}

const (
	// state is the session's variable, and its files in the workspace and the home folder.
	state   = "import os; stage, open('/workspace/file').read(), open('/home/user/file').read()"
	atMark  = "('mark', 'mark', 'mark')"
	atSleep = "('sleep', 'sleep', 'sleep')"
	// undoneAtSleep are the marks that store leaves.
	undoneAtSleep = ".x..x.x"
	setState      = "for path in '/workspace/file', '/home/user/file':\n    with open(path, 'w') as f: f.write(stage)"
)

func (s stored) call(method, route string, body any, headers ...string) harness.Response {
	s.Helper()
	return s.g.Call(s.T, method, "/v1/sessions/"+s.id+route, body, headers...)
}

func (s stored) socket() *harness.Socket { return s.g.Connect(s.T, s.id) }

func store(t *testing.T, g *harness.Gateway, body any) stored {
	s := stored{T: t, g: g, id: g.Session(t, body)}
	socket := s.socket()
	socket.Run("stage = 'mark'\n" + setState)
	s.call("POST", "/checkpoints", object{"name": "mark"}).Expect(http.StatusCreated)
	socket.Run("stage = 'undone'; print('taken back')")
	s.call("POST", "/rollback", object{"checkpoint": "mark"}).Expect(http.StatusOK)
	socket.Run("stage = 'sleep'\n" + setState + "\nprint('é'); display({'text/plain': 'z' * 100_000}, raw=True); 7")
	s.call("PUT", "/files?path=/tmp/upload", "uploaded").Expect(http.StatusOK)
	s.command = "/commands/" + s.call("POST", "/commands", object{"command": "cat", "keep_stdin": true, "stdin": "before\n", "background": true}).
		Expect(http.StatusAccepted).Object()["id"].(string)
	for range 2 { // the last also leaves a point of recovery
		socket.Run("pass")
		s.call("POST", "/execute", object{"code": "stage = 'atomic'; 1 / 0", "atomic": true}).Expect(http.StatusOK, "rolled_back")
	}
	s.shown = map[string]any{}
	for _, route := range []string{"/history", "/history/3", "/variables", "/checkpoints"} {
		s.shown[route] = s.call("GET", route, nil).Expect(http.StatusOK).Object()
	}
	return s
}

// looksTheSame reads, without waking the session, all that the older build showed.
func (s stored) looksTheSame() {
	for route, before := range s.shown {
		for _, difference := range differences(route, before, s.call("GET", route, nil).Expect(http.StatusOK).Object()) {
			s.Error(difference)
		}
	}
}

// differences allows new fields, and another size of a snapshot, which is packed in the background.
func differences(path string, before, after any) (found []string) {
	switch before := before.(type) {
	case object:
		after, _ := after.(object)
		for key, value := range before {
			if key != "bytes" {
				found = append(found, differences(path+"."+key, value, after[key])...)
			}
		}
		return found
	case []any:
		if after, _ := after.([]any); len(after) == len(before) {
			for i := range before {
				found = append(found, differences(fmt.Sprint(path, ".", i), before[i], after[i])...)
			}
			return found
		}
	default:
		if before == after {
			return nil
		}
	}
	return []string{fmt.Sprintf("%s was %.200s, and is %.200s", path, fmt.Sprint(before), fmt.Sprint(after))}
}

// expectUndone checks the first marks of a history, with x for an undone execution.
func (s stored) expectUndone(id, want string) {
	s.Helper()
	var marks string
	for _, e := range s.g.History(s, id) {
		marks += map[bool]string{true: "x", false: "."}[e.Undone]
	}
	if !strings.HasPrefix(marks, want) {
		s.Errorf("the history's marks are %s, want %s", marks, want)
	}
}

func (s stored) wakes() {
	if history, variables := s.g.History(s, s.id), s.g.Variables(s, s.id); len(history) != 7 || variables["stage"].Preview != "'sleep'" {
		s.Errorf("asleep, it has %d executions and the variables %v", len(history), variables)
	}
	s.socket().Expect(state, atSleep)
	s.call("GET", "/files?path=/tmp/upload", nil).Expect(http.StatusOK, "uploaded")
	s.call("POST", s.command+"/input?eof=true", "after").Expect(http.StatusNoContent)
	s.call("GET", s.command+"/output?wait=true", nil).Expect(http.StatusOK, `before\nafter`)
	s.call("POST", "/commands", object{"command": "echo $((6 * 7))"}).Expect(http.StatusOK, "42")
	s.call("POST", "/commands", object{"command": "true", "user": "root"}).Expect(http.StatusConflict, "Restart")
	s.call("POST", "/contexts", object{"language": "python"}).Expect(http.StatusConflict, "estart")
	s.call("POST", "/pause", nil).Expect(http.StatusOK)
	s.socket().Expect(state, atSleep)
	s.call("POST", "/execute", object{"code": "1 / 0", "atomic": true}).Expect(http.StatusOK, "rolled_back")
	s.expectUndone(s.id, undoneAtSleep+"..x")
}

func (s stored) rollsBack() {
	s.call("POST", "/rollback", object{"checkpoint": "mark"}).Expect(http.StatusOK)
	s.socket().Expect(state, atMark)
	s.expectUndone(s.id, ".xxxxxx.")
}

func (s stored) forks() {
	for checkpoint, want := range map[string]string{"": atSleep, "mark": atMark} {
		var forked struct{ Sessions []struct{ ID string } }
		s.call("POST", "/fork", object{"checkpoint": checkpoint}).Expect(http.StatusCreated).Into(&forked)
		s.g.Connect(s, s.g.Own(s, forked.Sessions[0].ID)).Expect(state, want)
		s.expectUndone(forked.Sessions[0].ID, map[string]string{"": undoneAtSleep, "mark": ".."}[checkpoint])
	}
}

func (s stored) restarts() {
	asRoot := object{"command": "echo [$(id -u)]", "user": "root"}
	for range 2 { // asleep, and then awake
		s.call("POST", "/restart", nil).Expect(http.StatusOK)
		socket := s.socket()
		socket.Expect("'stage' in dir()", "False")
		socket.Expect("stage = 'sleep'; "+state, atSleep)
		s.call("GET", "/files?path=/tmp/upload", nil).Expect(http.StatusOK, "uploaded")
		s.call("POST", "/commands", asRoot).Expect(http.StatusOK, "[0]")
	}
}

func (s stored) recovers() {
	socket := s.socket()
	harness.Contains(s, socket.Try("import os; os._exit(1)").Error, "exit code 1")
	socket.Expect(state, atSleep)
	s.call("GET", "/files?path=/tmp/upload", nil).Expect(http.StatusOK, "uploaded")
}

// hearsOfChangedFiles is for a session that has files of the host folder open.
func (s stored) hearsOfChangedFiles(folder string, isFirstRelease bool) {
	run(s.T, folder, "sh", "-c", "rm removed && echo other >new && mv new replaced")
	socket := s.socket()
	answer := socket.Run(state)
	harness.Contains(s, answer.Result, atSleep)
	socket.Expect("held['same'].read()", "'same'")
	if !isFirstRelease {
		harness.Contains(s, answer.Stderr, `"/workspace/removed" was removed`, `"/workspace/replaced" was removed, renamed or replaced`)
		return
	}
	harness.Contains(s, answer.Stderr, `"/workspace/removed" was removed`, `"/workspace/replaced" was changed or replaced`)

	// The first release's Sentry can't save a file that it has seen replaced.
	run(s.T, folder, "sh", "-c", "echo third >new && mv new replaced")
	socket.Expect("open('replaced').read()", `'third\n'`)
	s.call("POST", "/hibernate", nil).Expect(http.StatusConflict, "replaced", "close it")
	socket.Run("held['replaced'].close()")
	s.call("POST", "/hibernate", nil).Expect(http.StatusOK)
}
