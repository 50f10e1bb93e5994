package jupyter_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gorilla/websocket"

	"github.com/cellblock/cellblock/e2e/harness"
)

const echoComm = `
def opened(comm, _):
    comm.on_msg(lambda m: comm.send({"n": len(m["buffers"])}, buffers=[bytes(b)[::-1] for b in m["buffers"]]))
get_ipython().kernel.comm_manager.register_target("echo", opened)`

func TestBothFramingsCarryEveryChannel(t *testing.T) {
	for name, headers := range map[string][]string{"default": nil, "v1": {"Sec-WebSocket-Protocol", harness.V1}} {
		t.Run(name, func(t *testing.T) {
			g := harness.Shared(t)
			socket := g.Dial(t, g.Session(t, nil), "session_id=a", headers...)
			if (socket.Conn.Subprotocol() == harness.V1) != (name == "v1") {
				t.Fatalf("subprotocol %q", socket.Conn.Subprotocol())
			}
			ask := func(channel, msgType string, content object) string {
				return fmt.Sprint(socket.Await(socket.Send(harness.Request(channel, msgType, content))).Reply)
			}
			harness.Contains(t, ask("shell", "kernel_info_request", nil), "ipython")
			harness.Contains(t, ask("shell", "complete_request", object{"code": "zi", "cursor_pos": 2}), "zip")
			harness.Contains(t, ask("shell", "inspect_request", object{"code": "zip", "cursor_pos": 3, "detail_level": 0}), "found:true")
			harness.Contains(t, ask("shell", "is_complete_request", object{"code": "if x:"}), "incomplete")
			harness.Contains(t, ask("control", "debug_request", object{"type": "request", "seq": 1, "command": "debugInfo"}), "isStarted:false")

			cell := socket.Execute("input('Name? ')")
			prompt := socket.UntilType("input_request")
			socket.Type(prompt, "Ada")
			if got := socket.Await(cell).Result; got != "'Ada'" || prompt.Channel != "stdin" {
				t.Fatalf("input gave %s after %v", got, prompt)
			}

			socket.Run(echoComm)
			socket.Send(harness.Request("shell", "comm_open", object{"comm_id": "c", "target_name": "echo", "data": object{}}))
			message := harness.Request("shell", "comm_msg", object{"comm_id": "c", "data": object{}})
			message.Buffers = [][]byte{{0xff, 0, 0x89}, {}, bytes.Repeat([]byte{1}, 300_000)}
			socket.Send(message)
			if got := socket.UntilType("comm_msg").Buffers; !slices.EqualFunc(got, [][]byte{{0x89, 0, 0xff}, {}, message.Buffers[2]}, bytes.Equal) {
				t.Fatalf("buffers %.20v", got)
			}
		})
	}
}

func TestMessagesOfACellComeInOrder(t *testing.T) {
	_, _, socket := harness.Open(t)
	var types []string
	answer := socket.Run("h = display('a', display_id=True); h.update('b'); print('c', flush=True); 2**70")
	for _, m := range answer.Messages {
		types = append(types, m.Type())
		if m.TopType != m.Type() || m.Metadata["cellblock"] != nil || m.Header["session"] != answer.Messages[0].Header["session"] {
			t.Errorf("message %v", m)
		}
	}
	if got := strings.Join(types, " "); got != "status execute_input display_data update_display_data stream execute_result execute_reply status" {
		t.Fatal(got)
	}
}

func TestContentPassesAsBytes(t *testing.T) {
	_, _, socket := harness.Open(t)
	socket.Execute(`display({"application/json": {"z": 12345678901234567890, "a": 1.0, "<": "é"}}, raw=True)`)
	for {
		_, frame, err := socket.Conn.ReadMessage()
		if err != nil {
			t.Fatal(err)
		}
		if bytes.Contains(frame, []byte(`"display_data"`)) {
			harness.Contains(t, strings.ReplaceAll(string(frame), " ", ""), `{"z":12345678901234567890,"a":1.0,"<":"é"}`)
			return
		}
	}
}

func TestDebuggerStopsAtABreakpoint(t *testing.T) {
	_, _, socket := harness.Open(t)
	seq := 0
	debug := func(command string, arguments object) object {
		seq++
		t.Log(command) // so that a hang says where
		id := socket.Send(harness.Request("control", "debug_request", object{"type": "request", "seq": seq, "command": command, "arguments": arguments}))
		reply := socket.Until(func(m harness.Message) bool { return m.Type() == "debug_reply" && m.Parent["msg_id"] == id }).Content
		if reply["success"] != true {
			t.Fatalf("%s: %v", command, reply)
		}
		body, _ := reply["body"].(object)
		return body
	}
	const code = "a = 1\nb = a + 1\nb"
	debug("initialize", object{"clientID": "test", "adapterID": "python", "linesStartAt1": true, "pathFormat": "path"})
	debug("attach", object{})
	debug("setBreakpoints", object{"source": object{"path": debug("dumpCell", object{"code": code})["sourcePath"]}, "breakpoints": []object{{"line": 2}}})
	debug("configurationDone", object{})
	cell := socket.Execute(code)
	stopped := socket.Until(func(m harness.Message) bool { return m.Content["event"] == "stopped" })
	socket.Send(harness.Request("control", "debug_request", object{
		"type": "request", "seq": 99, "command": "continue", "arguments": object{"threadId": stopped.Content["body"].(object)["threadId"]},
	}))
	if got := socket.Await(cell).Result; got != "2" {
		t.Fatalf("after the breakpoint: %s", got)
	}
}

// Each row is the request of a real agent framework.
func TestSloppyClients(t *testing.T) {
	g, id, _ := harness.Open(t)
	for name, frame := range map[string]string{
		"AG2":        `{"header":{"username":"ag","version":"5.0","session":"s","msg_id":"ID","msg_type":"execute_request","date":"2026-01-02T03:04:05.678901"},"parent_header":{},"channel":"shell","content":CONTENT,"metadata":{},"buffers":{}}`,
		"Open WebUI": `{"header":{"msg_id":"ID","msg_type":"execute_request","username":"user","session":"s","date":"","version":"5.3"},"parent_header":{},"metadata":{},"content":CONTENT,"channel":"shell"}`,
		"smolagents": `{"header":{"msg_id":"ID","username":"anonymous","session":"s","msg_type":"execute_request","version":"5.0"},"parent_header":{},"metadata":{},"content":CONTENT}`,
		"OpenHands":  `{"header":{"username":"","version":"5.0","session":"","msg_id":"ID","msg_type":"execute_request"},"parent_header":{},"channel":"shell","content":CONTENT,"metadata":{},"buffers":{}}`,
		"nbclient":   `{"header":{"msg_id":"ID","msg_type":"execute_request","username":"u","session":"s","date":1767323045.5,"version":"5.3"},"parent_header":{},"metadata":{},"content":CONTENT}`,
		"nil maps":   `{"header":{"msg_id":"ID","msg_type":"execute_request"},"parent_header":null,"metadata":null,"content":CONTENT}`,
	} {
		socket := g.Dial(t, id, "")
		send := func(code string) harness.Answer {
			socket.Write(websocket.TextMessage, []byte(strings.Replace(frame, "CONTENT", fmt.Sprintf(`{"code":%q,"store_history":false}`, code), 1)))
			return socket.Await("ID")
		}
		for range 2 { // the very same bytes twice, which a kernel would take for a replay
			if a := send("print('hi')"); a.Stdout != "hi\n" || a.Stderr != "" || a.Reply["status"] != "ok" {
				t.Errorf("%s: %+v", name, a)
			}
		}
		a := send("import comm; c = comm.create_comm(target_name='t', buffers=[b'\\xff'])")
		if !strings.Contains(a.Stderr, "binary") || slices.ContainsFunc(a.Messages, func(m harness.Message) bool { return len(m.Buffers) > 0 }) {
			t.Errorf("%s was sent a binary frame, or not told: %+v", name, a)
		}
	}
}

func TestLongErrorValueIsWhole(t *testing.T) {
	_, _, socket := harness.Open(t)
	if got := socket.Try("raise ValueError('v' * 2_000_000)").Error; len(got) != len("ValueError: ")+2_000_000 {
		t.Fatalf("the error has %d bytes", len(got))
	}
}

func TestJupyterServerIsSentNothingThatBreaksIt(t *testing.T) {
	g, id, _ := harness.Open(t)
	socket := g.Dial(t, id, "session_id=lab", "User-Agent", "Tornado/6.5")
	widget := socket.Run("import ipywidgets; w = ipywidgets.Image(value=b'\\x89PNG\\xff')")
	giant := socket.Run("display({'text/plain': 'x' * (11 << 20)}, raw=True)")
	long := socket.Run("print('é\\n\"😀' * 1_500_000)")
	harness.Contains(t, widget.Stderr, "binary WebSocket frames")
	harness.Contains(t, giant.Stderr, "10 MiB", "history")
	for _, m := range slices.Concat(widget.Messages, giant.Messages, long.Messages) {
		if len(m.Buffers) > 0 || m.Bytes >= 1<<20 {
			t.Errorf("a %s of %d bytes with %d buffers", m.Type(), m.Bytes, len(m.Buffers))
		}
	}
	if long.Stdout != strings.Repeat("é\n\"😀", 1_500_000)+"\n" {
		t.Errorf("the long print came as %d bytes", len(long.Stdout))
	}
	harness.Contains(t, socket.Run(`print(b"a\xffz".decode(errors="surrogateescape"))`).Stdout, "a", "z") // the socket checks for UTF-8

	// It relays the browser's binary frames marked as text.
	socket.Run("got = []; get_ipython().kernel.comm_manager.register_target('t', lambda c, m: got.append(bytes(m['buffers'][0])))")
	open := harness.Request("shell", "comm_open", object{"comm_id": "c", "target_name": "t", "data": object{}})
	open.Buffers = [][]byte{{0xff, 0xfe}}
	_, frame := socket.Encode(open)
	socket.Write(websocket.TextMessage, frame)
	socket.Expect("got", `[b'\xff\xfe']`)
}

func TestBadMessagesGetAnErrorAndTheKernelLivesOn(t *testing.T) {
	g, id, socket := harness.Open(t)
	socket.Run("alive = True")
	v1 := g.Dial(t, id, "", "Sec-WebSocket-Protocol", harness.V1)
	for _, c := range []struct {
		socket      *harness.Socket
		frame, says string
	}{
		{socket, `{"header": `, "not valid JSON"},
		{socket, `[1]`, "not valid JSON"},
		{socket, `{"content": {}}`, "msg_type"},
		{socket, "\x00\x00\x00\x02\x00\x00\x00\x0c\xff\xff\xff\xff{}", "broken binary frame"},
		{socket, "\x00", "broken binary frame"},
		{v1, "\xff\xff\xff\xff\xff\xff\xff\xff", "broken binary frame"},
		{v1, "", "broken binary frame"},
	} {
		c.socket.Write(websocket.BinaryMessage, []byte(c.frame))
		harness.Contains(t, c.socket.UntilType("error").Content["evalue"].(string), c.says)
	}
	huge := harness.Request("shell", "execute_request", object{"code": strings.Repeat("#", 64<<20)})
	for _, c := range []struct {
		socket  *harness.Socket
		message harness.Message
		says    string
	}{
		{socket, harness.Request("shell", "execute_request", object{}), "needs code"},
		{socket, harness.Request("shell", "execute_request", object{"code": 1}), "must be a string"},
		{socket, harness.Request("telepathy", "execute_request", object{"code": "1"}), "telepathy"},
		{socket, harness.Request("iopub", "execute_request", object{"code": "1"}), "iopub"},
		{socket, harness.Request("shell", "cellblock_request", object{"op": "renew"}), "gateway's own"},
		{socket, harness.Request("stdin", "execute_request", object{"code": "1"}), "shell channel"},
		{socket, huge, "limit of 64 MiB"},
		{v1, huge, "limit of 64 MiB"},
	} {
		answer := c.socket.Await(c.socket.Send(c.message))
		if harness.Contains(t, answer.Error, c.says); answer.Reply["status"] != "error" {
			t.Errorf("reply %v", answer.Reply)
		}
	}
	harness.Contains(t, socket.Run("display({'text/plain': 'x' * (65 << 20)}, raw=True)").Stderr, "limit for one message is 64 MiB")
	socket.Expect("alive", "True")
}
