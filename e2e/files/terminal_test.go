package files

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/cellblock/cellblock/e2e/harness"
)

type terminal struct {
	t      *testing.T
	socket *websocket.Conn
	id     string
	offset int
	unread string
}

func (b box) terminal(query string) *terminal {
	b.t.Helper()
	socket, response, err := websocket.DefaultDialer.Dial("ws"+strings.TrimPrefix(b.g.URL, "http")+b.path("terminal?token="+harness.Token+"&"+query), nil)
	must(b.t, err)
	b.t.Cleanup(func() { _, _ = response.Body.Close(), socket.Close() })
	var start struct {
		ID     string
		Offset int
	}
	must(b.t, socket.ReadJSON(&start))
	return &terminal{t: b.t, socket: socket, id: start.ID, offset: start.Offset}
}

func (term *terminal) press(keys string) {
	term.t.Helper()
	must(term.t, term.socket.WriteMessage(websocket.BinaryMessage, []byte(keys)))
}

// expect reads until the output, or an event, has the text.
func (term *terminal) expect(text string) {
	term.t.Helper()
	must(term.t, term.socket.SetReadDeadline(time.Now().Add(harness.Patience)))
	for !strings.Contains(term.unread, text) {
		kind, data, err := term.socket.ReadMessage()
		if err != nil {
			term.t.Fatalf("waiting for %q after %q: %v", text, term.unread, err)
		}
		if term.unread += string(data); kind == websocket.BinaryMessage {
			term.offset += len(data)
		}
	}
	_, term.unread, _ = strings.Cut(term.unread, text)
}

func TestTerminal(t *testing.T) {
	b := newBox(t, nil)
	term := b.terminal("rows=30&cols=100")
	term.press("x=6; test -t 0 && stty size; echo $TERM\r")
	term.expect("30 100\r\nxterm-256color")
	term.press("echo ready; read; stty size\r") // bash undoes a resize that comes as it draws a prompt
	term.expect("ready\r\n")
	must(t, term.socket.WriteJSON(json.RawMessage(`{"type": "resize", "rows": 50, "cols": 132}`)))
	must(t, term.socket.WriteJSON(object{"type": "input", "text": "\r"}))
	term.expect("50 132")
	must(t, term.socket.WriteJSON("nonsense"))
	term.expect(`"type":"error"`)

	term.press("sh -c 'echo $((2*21)); exec sleep 600'\r")
	term.expect("42\r\n")
	b.checkpoint()
	term.press("\x03")
	term.expect("$ ")
	term.press("echo status $?\r")
	term.expect("status 130")

	must(t, term.socket.Close()) // a drop, without a close message
	term = b.terminal(fmt.Sprintf("attach=%s&offset=%d", term.id, term.offset))
	term.press("exit $x\r")
	term.expect(`"exit_code":6`)

	term = b.terminal("")
	term.expect("$ ")
	must(t, term.socket.WriteMessage(websocket.CloseMessage, websocket.FormatCloseMessage(websocket.CloseNormalClosure, "")))
	harness.Eventually(t, "closing hangs up", func() bool { return !b.read("commands/" + term.id).Running })
	b.call("GET", "terminal", nil).Expect(400, "WebSocket")
}

func TestAPasteThatNoOneReadsIsDroppedAndTheTerminalStillHangsUp(t *testing.T) {
	b := newBox(t, nil)
	term := b.terminal("command=" + url.QueryEscape("stty raw -echo; echo ready; exec sleep 600"))
	term.expect("ready")
	for range 3 { // the third partly fits in the guest's 2 MiB
		term.press(strings.Repeat("x", 900_000))
	}
	must(t, term.socket.WriteMessage(websocket.CloseMessage, websocket.FormatCloseMessage(websocket.CloseNormalClosure, "")))
	term.expect("the rest of these keys was dropped")
	harness.Eventually(t, "closing hangs up", func() bool { return !b.read("commands/" + term.id).Running })
}

func TestIdleTerminalLetsTheSessionSleep(t *testing.T) {
	g := harness.Start(t, "--hibernate-after=2s", "--auto-checkpoint-after=500ms")
	b := box{t, g, g.Session(t, nil)}
	sleeper, term := b.background(object{"command": "sleep 600"}), b.terminal("")
	term.press("x=7; echo $((x*x))\r")
	term.expect("49\r\n")
	harness.Eventually(t, "the session sleeps", func() bool { return g.State(t, b.id) == "hibernated" })
	term.press("echo $((x*111))\r")
	term.expect("777")
	equal(t, b.read(sleeper).Running, true)
	g.Call(t, "DELETE", "/v1/sessions/"+b.id, nil).Expect(204)
	term.expect(`"status":404`)
}
