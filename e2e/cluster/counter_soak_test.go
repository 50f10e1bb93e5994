//go:build soak

package cluster_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/e2e/harness/clustertest"
)

// Besides counting in cells, each session has a thread that writes rising numbers
// to a file that all nodes see. Two live copies would interleave theirs.
const counterSetup = `import threading, time
count, marks = 0, set()
def step(mark):
    global count
    assert mark not in marks, "ran twice"
    marks.add(mark)
    count += 1
    return count
def pulse():
    for beat in range(10**9):
        with open(%q, "a") as file: file.write(f"{beat}\n")
        time.sleep(1)
threading.Thread(target=pulse, daemon=True).start()`

const lossText = "node that ran this session was lost"

// A counter is one session's client. Every second one uses a WebSocket.
type counter struct {
	t      *testing.T
	c      *clustertest.Cluster
	id     string
	random *rand.Rand

	usesSocket bool
	socket     *harness.Socket

	count         int
	isUnsure      int  // cells that were sent and never answered
	wasTold       bool // of a loss, since the last count
	steps, losses atomic.Int64
}

func (c *counter) anyNode() *harness.Gateway { return c.c.Nodes[c.random.IntN(len(c.c.Nodes))] }

func (c *counter) run(stop <-chan struct{}) {
	for mark := 0; !waitFor(stop, 5*time.Millisecond); mark++ {
		ask := c.askOverHTTP
		if c.usesSocket {
			ask = c.askOverSocket
		}
		result, complaints, err := ask(fmt.Sprintf("step(%d)", mark), stop)
		if strings.Contains(complaints, lossText) && !c.wasTold {
			c.wasTold = true
			c.losses.Add(1)
		}
		got, isNumber := strconv.Atoi(result)
		switch {
		case err != nil:
			c.isUnsure++
		case isNumber != nil && !strings.Contains(complaints, lossText):
			c.t.Errorf("session %s: step %d gave %q: %s", c.id, mark, result, complaints)
		case isNumber != nil:
		case got > c.count+1+c.isUnsure || (got <= c.count && !c.wasTold):
			c.t.Errorf("session %s counted %d after %d, with %d cells unanswered; told of a loss: %v", c.id, got, c.count, c.isUnsure, c.wasTold)
			fallthrough
		default:
			c.count, c.isUnsure, c.wasTold = got, 0, false
			c.steps.Add(1)
		}
		time.Sleep(time.Duration(2000+c.random.IntN(2000)) * time.Millisecond)
	}
}

// askOverHTTP repeats a request under its key, on any node, until it is answered,
// and sometimes once more.
func (c *counter) askOverHTTP(code string, stop <-chan struct{}) (result, complaints string, err error) {
	var first struct {
		Result, Stderr, State string
		Number                int
		Error                 struct{ Value string }
	}
	for answers := 1 + c.random.IntN(2); answers > 0; {
		response, err := c.anyNode().Try(c.t, "POST", "/v1/sessions/"+c.id+"/execute", object{"code": code, "timeout": 600}, "Idempotency-Key", code)
		switch {
		case err == nil && response.Status == 200:
			earlier := first
			if response.Into(&first); earlier.Number != 0 && (first.Number != earlier.Number || first.Result != earlier.Result) {
				c.t.Errorf("session %s: %s was answered with %+v, and then with %+v", c.id, code, earlier, first)
			}
			answers--
		case err == nil && response.Status != 503:
			c.t.Errorf("session %s: status %d: %s", c.id, response.Status, response.Body)
			return "", "", errors.New("refused")
		case waitFor(stop, 5*time.Millisecond):
			return "", "", errors.New("stopped")
		default:
			time.Sleep(300 * time.Millisecond)
		}
	}
	if first.State == "rolled_back" {
		return "", lossText, nil
	}
	return first.Result, first.Stderr + first.Error.Value, nil
}

func (c *counter) askOverSocket(code string, _ <-chan struct{}) (result, complaints string, err error) {
	if c.socket == nil {
		if c.socket, err = c.anyNode().TryDial(c.t, c.id, "session_id=counter"); err != nil {
			return "", "", err
		}
	}
	request := harness.Request("shell", "execute_request", object{"code": code})
	err = c.socket.Conn.WriteMessage(c.socket.Encode(request))
	for err == nil {
		var m harness.Message
		m, err = c.socket.TryRead()
		if text, _ := m.Content["text"].(string); m.Type() == "stream" {
			complaints += text
		}
		switch isOurs := m.Parent["msg_id"] == request.Header["msg_id"]; {
		case m.Content["execution_state"] == "restarting": // as a notebook does, it gives up what it sent
			return "", lossText, errors.New("restarted")
		case m.Type() == "error":
			complaints += fmt.Sprint(m.Content["evalue"])
		case isOurs && m.Type() == "execute_result":
			result = m.Content["data"].(object)["text/plain"].(string)
		case isOurs && m.Content["status"] == "aborted":
			return "", complaints, errors.New("aborted")
		case isOurs && m.Type() == "execute_reply":
			return result, complaints, nil
		}
	}
	_ = c.socket.Conn.Close()
	c.socket = nil
	return "", complaints, err
}

// setbacks counts the times that the session's pulse went back.
func (c *counter) setbacks() (count int64) {
	files, _ := filepath.Glob(filepath.Join(c.c.Workspaces, "*", "default", "files", c.id))
	if len(files) != 1 {
		c.t.Fatalf("session %s has the pulse files %v", c.id, files)
	}
	text, _ := os.ReadFile(files[0])
	last := -1
	for _, line := range strings.Fields(string(text)) {
		beat, _ := strconv.Atoi(line)
		if beat != last+1 {
			count++
		}
		last = beat
	}
	return count
}
