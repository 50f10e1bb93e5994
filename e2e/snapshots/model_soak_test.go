//go:build soak

package snapshots_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/session"
)

// The model of a session is a string. A cell adds a word to it, in a variable and
// in a file. An operation that the gateway's death cut short may or may not have
// happened, and must have happened wholly if at all.
type modelSession struct {
	id, state   string
	checkpoints map[string]string
}

const (
	setUpCell = "state = ''\nopen('f', 'w').close()"
	addCell   = "state += %q\nwith open('f', 'a') as f: f.write(%[1]q)"
	readCell  = "assert state == open('f').read(); print(state, end='')"
)

type caller struct {
	t        *testing.T
	g        *harness.Gateway
	random   *rand.Rand
	sessions []*modelSession
}

// cell reports false if it can't tell whether the code ran.
func (c *caller) cell(id, code string) (string, bool) {
	socket, err := c.g.TryDial(c.t, id, "")
	if err != nil {
		return "", false
	}
	defer socket.Conn.Close()
	request := harness.Request("shell", "execute_request", object{"code": code})
	if socket.Conn.WriteMessage(socket.Encode(request)) != nil {
		return "", false
	}
	answer, err := socket.TryAwait(request.Header["msg_id"].(string))
	if err == nil && (answer.Reply["status"] != "ok" || answer.Stderr != "") {
		c.t.Errorf("session %s: %q ended as %v: %s %s", id, code, answer.Reply["status"], answer.Error, answer.Stderr)
	}
	return answer.Stdout, err == nil
}

// call reports false if the gateway didn't answer.
func (c *caller) call(method, path string, body, into any) bool {
	response, err := c.g.Try(c.t, method, "/v1/sessions"+path, body)
	if err == nil && response.Status >= 300 && (method != "DELETE" || response.Status != 404) {
		c.t.Errorf("%s %s: %d %s", method, path, response.Status, response.Body)
		return false
	}
	return err == nil && (into == nil || json.Unmarshal(response.Body, into) == nil)
}

func (c *caller) insist(try func() bool) {
	for deadline := time.Now().Add(harness.Patience); !try() && !c.t.Failed(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Error("the gateway stayed away")
		}
	}
}

// verify reads a session's state, and holds it, the history and the stored
// variable against what it may be.
func (c *caller) verify(s *modelSession, possible ...string) {
	c.insist(func() (ok bool) { s.state, ok = c.cell(s.id, readCell); return ok })
	var page struct{ Executions []session.Execution }
	var table struct{ Variables []session.Variable }
	c.insist(func() bool {
		page.Executions = nil
		return c.call("GET", "/"+s.id+"/history?limit=1000", nil, &page) && c.call("GET", "/"+s.id+"/variables", nil, &table)
	})
	var replayed string
	for _, e := range page.Executions {
		if word, isAdd := strings.CutPrefix(e.Code, `state += "`); isAdd && !e.Undone && e.Status == session.StatusOK {
			replayed += word[:strings.Index(word, `"`)]
		}
	}
	stored := slices.ContainsFunc(table.Variables, func(v session.Variable) bool {
		return v.Name == "state" && (v.Preview == "'"+s.state+"'" || len(s.state) > 50)
	})
	if (len(possible) > 0 && !slices.Contains(possible, s.state)) || replayed != s.state || !stored {
		c.t.Errorf("session %s is %q, its history %q and its variables %v; the model allows %q", s.id, s.state, replayed, table.Variables, possible)
	}
}

func (c *caller) create() *modelSession {
	var created struct{ ID string }
	c.insist(func() bool { return c.call("POST", "", nil, &created) })
	c.insist(func() bool { _, ok := c.cell(created.ID, setUpCell); return ok })
	return &modelSession{id: created.ID, checkpoints: map[string]string{}}
}

func (c *caller) step(word string) {
	if len(c.sessions) == 0 {
		c.sessions = append(c.sessions, c.create())
	}
	at := c.random.IntN(len(c.sessions))
	s := c.sessions[at]
	name, saved := "", s.state
	if names := slices.Sorted(maps.Keys(s.checkpoints)); len(names) > 0 {
		name = names[c.random.IntN(len(names))]
		saved = s.checkpoints[name]
	}
	change := func(isSure bool, to string) {
		if isSure {
			c.verify(s, to)
		} else {
			c.verify(s, s.state, to)
		}
	}
	switch choice := c.random.IntN(12); {
	case choice < 2:
		var listed struct{ Checkpoints []struct{ Name string } }
		isSure := c.call("POST", "/"+s.id+"/checkpoints", object{"name": word}, nil)
		c.insist(func() bool { return c.call("GET", "/"+s.id+"/checkpoints", nil, &listed) })
		if slices.Contains(listed.Checkpoints, struct{ Name string }{word}) {
			s.checkpoints[word] = s.state
		} else if isSure {
			c.t.Errorf("session %s lost the checkpoint %s", s.id, word)
		}
	case choice < 4 && name != "":
		change(c.call("POST", "/"+s.id+"/rollback", object{"checkpoint": name}, nil), saved)
	case choice < 6 && len(c.sessions) < 3:
		var forked struct{ Sessions []struct{ ID string } }
		if c.random.IntN(2) == 0 {
			name, saved = "", s.state
		}
		if c.call("POST", "/"+s.id+"/fork", object{"checkpoint": name}, &forked) {
			c.sessions = append(c.sessions, &modelSession{forked.Sessions[0].ID, saved, map[string]string{}})
		}
	case choice == 6 || choice == 7:
		c.call("POST", "/"+s.id+"/hibernate", nil, nil)
	case choice == 8:
		c.verify(s, s.state)
		c.insist(func() bool { return c.call("DELETE", "/"+s.id, nil, nil) })
		c.sessions = slices.Delete(c.sessions, at, at+1)
	default:
		_, isSure := c.cell(s.id, fmt.Sprintf(addCell, word))
		change(isSure, s.state+word)
	}
}

// CELLBLOCK_TEST_SEED picks another sequence. Where the kills land also depends on timing.
func TestRandomOperationsAgreeWithAModel(t *testing.T) {
	const callers, steps = 3, 24
	seed, _ := strconv.ParseUint(os.Getenv("CELLBLOCK_TEST_SEED"), 10, 64)
	g := harness.Start(t, "--auto-checkpoint-after=500ms", "--pool-memory=200MiB", "--pool-size=1")
	killer := &caller{t: t, g: g, random: rand.New(rand.NewPCG(seed, 0))}
	shared := killer.create() // every caller uses this one too
	var acknowledged sync.Map
	var progress, finished atomic.Int64
	for n := range uint64(callers) {
		go func() {
			defer finished.Add(1)
			c := &caller{t: t, g: g, random: rand.New(rand.NewPCG(seed, n+1))}
			for i := 0; i < steps && !t.Failed(); i++ {
				word := fmt.Sprintf("%c%d.", 'a'+n, i)
				c.step(word)
				switch c.random.IntN(8) {
				case 0:
					c.call("POST", "/"+shared.id+"/"+[]string{"hibernate", "checkpoints"}[i%2], nil, nil)
				case 1, 2, 3:
					_, isSure := c.cell(shared.id, fmt.Sprintf(addCell, word))
					acknowledged.Store(word, isSure)
				}
				progress.Add(1)
			}
			for _, s := range c.sessions {
				c.verify(s, s.state)
			}
		}()
	}
	sandboxes, kills := map[string]bool{}, 0
	for next := int64(5); finished.Load() < callers; time.Sleep(10 * time.Millisecond) {
		for _, id := range g.Entries("sandboxes") {
			sandboxes[id] = true
		}
		if progress.Load() >= next {
			time.Sleep(time.Duration(killer.random.IntN(300)) * time.Millisecond)
			g.Kill()
			g.Run(t)
			kills, next = kills+1, progress.Load()+5+killer.random.Int64N(6)
		}
	}
	killer.verify(shared)
	acknowledged.Range(func(word, isSure any) bool {
		if count := strings.Count(shared.state, word.(string)); count > 1 || (isSure.(bool) && count == 0) {
			t.Errorf("%s ran %d times in the shared session", word, count)
		}
		return true
	})

	for _, listed := range g.Call(t, "GET", "/v1/sessions", nil).Object()["sessions"].([]any) {
		g.Call(t, "DELETE", "/v1/sessions/"+listed.(object)["id"].(string), nil).Expect(204)
	}
	harness.Eventually(t, "only the template is left", func() bool { return len(g.Entries("snapshots")) == 1 })
	g.Stop(t)
	if traces := g.Traces(slices.Collect(maps.Keys(sandboxes))...); len(traces)+len(g.Entries("sandboxes")) > 0 || kills < 3 {
		t.Errorf("after %d kills there remain %v %v", kills, traces, g.Entries("sandboxes"))
	}
}
