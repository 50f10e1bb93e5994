//go:build soak

package release

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

const (
	spanningCell = "print('before', flush=True)\nwhile not os.path.exists('/tmp/go'): time.sleep(.1)\nlog.append('running'); print('after')"
	busySetUp    = "import os, time; log = []"
)

func (s stored) submit(body object, headers ...string) string {
	s.Helper()
	body["background"], body["timeout"] = true, 3600
	return fmt.Sprint("/executions/", s.call("POST", "/execute", body, headers...).Expect(http.StatusAccepted).Object()["id"])
}

func (s stored) notebook() *harness.Socket { return s.g.Dial(s.T, s.id, "session_id=lab") }

// storeInMidCell leaves a notebook's cell running, with a cell of each kind of caller behind it.
// replies are those that the notebook's queued cell may get.
func storeInMidCell(t *testing.T, g *harness.Gateway, replies []string) (stored, func(stored)) {
	s := stored{T: t, g: g, id: g.Session(t, nil)}
	socket := s.notebook()
	socket.Run(busySetUp)
	running := socket.Execute(spanningCell)
	socket.UntilType("stream")
	submit := func(s stored) string {
		return s.submit(object{"code": "log.append(input()); 7", "inputs": []string{"keyed"}}, "Idempotency-Key", "once")
	}
	keyed, queued := submit(s), socket.Execute("log.append('notebook')")

	return s, func(s stored) {
		socket := s.notebook()
		if slices.Equal(replies, ran) {
			s.call("GET", keyed, nil).Expect(http.StatusOK, `"status":"queued"`)
		}
		if again := submit(s); again != keyed {
			s.Errorf("a retry is %s, and not %s", again, keyed)
		}
		s.call("PUT", "/files?path=/tmp/go", "").Expect(http.StatusOK)
		last, got := socket.Execute("pass"), map[any]string{}
		socket.Until(func(m harness.Message) bool {
			if m.Type() == "execute_reply" {
				got[m.Parent["msg_id"]] += fmt.Sprint(m.Content["status"])
			}
			return got[last] != ""
		})
		if got[running] != "ok" || !slices.Contains(replies, got[queued]) {
			s.Errorf("the running cell's reply is %q, and the queued one's %q", got[running], got[queued])
		}
		s.call("GET", keyed, nil).Expect(http.StatusOK, `"result":"7"`)
		s.call("GET", "/history/2", nil).Expect(http.StatusOK, `"before\nafter\n"`)
		if got[queued] == "ok" {
			socket.Expect("log", "['running', 'keyed', 'notebook']")
		} else {
			socket.Expect("log", "['running', 'keyed']")
		}
	}
}

// storeInAtomicCell leaves an atomic cell running, which fails after the upgrade.
func storeInAtomicCell(t *testing.T, g *harness.Gateway) (stored, func(stored)) {
	s := stored{T: t, g: g, id: g.Session(t, nil)}
	s.socket().Run(busySetUp)
	cell := s.submit(object{"code": spanningCell + "; 1 / 0", "atomic": true})
	harness.Eventually(t, "the cell has begun", func() bool { return s.call("GET", cell, nil).Object()["stdout"] == "before\n" })
	return s, func(s stored) {
		s.call("PUT", "/files?path=/tmp/go", "").Expect(http.StatusOK)
		s.call("GET", cell+"?wait=90", nil).Expect(http.StatusOK, "ZeroDivisionError", `before\nafter`, `"state":"rolled_back"`)
		s.socket().Expect("log", "[]")
		s.expectUndone(s.id, ".x.")
	}
}

// storeUnreadAnswer ends a cell while its notebook is away.
func storeUnreadAnswer(t *testing.T, g *harness.Gateway) (stored, func(stored)) {
	s := stored{T: t, g: g, id: g.Session(t, nil)}
	socket := s.notebook()
	cell := socket.Execute(busySetUp + "\n" + spanningCell)
	socket.UntilType("stream")
	_ = socket.Conn.Close()
	harness.Eventually(t, "the drop is seen", func() bool {
		return strings.Contains(g.Call(t, "GET", "/api/kernels/"+s.id, nil).Text(), `"connections":0`)
	})
	s.call("PUT", "/files?path=/tmp/go", "").Expect(http.StatusOK)
	harness.Eventually(t, "the cell ends", func() bool { return g.History(t, s.id)[0].Status == "ok" })
	return s, func(s stored) { harness.Contains(s, s.notebook().Await(cell).Stdout, "after") }
}
