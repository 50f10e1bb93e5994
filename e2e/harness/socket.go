package harness

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"
	"github.com/gorilla/websocket"
)

// V1 is Jupyter's binary subprotocol. The framings here are written apart from
// the server's, so that one mistake can't be on both sides.
const V1 = "v1.kernel.websocket.jupyter.org"

// A Message is a Jupyter message as a client sees it.
type Message struct {
	Channel  string `json:"channel"`
	Header   Object `json:"header"`
	Parent   Object `json:"parent_header"`
	Metadata Object `json:"metadata"`
	Content  Object `json:"content"`
	// TopType is the copy of msg_type outside the header.
	TopType string   `json:"msg_type,omitempty"`
	Buffers [][]byte `json:"-"`
	// Bytes is the size of the frame that it came in.
	Bytes int `json:"-"`
}

// Type is the message's type.
func (m Message) Type() string { return fmt.Sprint(m.Header["msg_type"]) }

// A Socket is a Jupyter client's WebSocket. Its methods fail the test.
type Socket struct {
	Conn *websocket.Conn
	t    testing.TB
}

// Connect opens a session's channels with a fresh session_id.
func (g *Gateway) Connect(t testing.TB, id string) *Socket {
	t.Helper()
	return g.Dial(t, id, "session_id="+uuid.NewString())
}

// Dial opens a session's channels with the given query and headers.
func (g *Gateway) Dial(t testing.TB, id, query string, headers ...string) *Socket {
	t.Helper()
	socket, err := g.TryDial(t, id, query, headers...)
	if err != nil {
		t.Fatal(err)
	}
	return socket
}

// TryDial is Dial for a gateway that may refuse. The error holds its status.
func (g *Gateway) TryDial(t testing.TB, id, query string, headers ...string) (*Socket, error) {
	conn, response, err := websocket.DefaultDialer.Dial("ws"+strings.TrimPrefix(g.URL, "http")+"/api/kernels/"+id+"/channels?"+query, header(headers))
	if response != nil {
		defer response.Body.Close()
		if err != nil {
			err = fmt.Errorf("%w: status %d", err, response.StatusCode)
		}
	}
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { _ = conn.Close() })
	return &Socket{conn, t}, nil
}

// Request builds a well-formed request.
func Request(channel, msgType string, content Object) Message {
	return Message{Channel: channel, Parent: Object{}, Metadata: Object{}, Content: content, Header: Object{
		"msg_id": uuid.NewString(), "msg_type": msgType, "session": "test", "username": "test",
		"version": "5.3", "date": time.Now().UTC().Format(time.RFC3339),
	}}
}

// Encode frames a message for this socket, and gives the frame's type.
func (s *Socket) Encode(m Message) (int, []byte) {
	marshal := func(value any) []byte {
		raw, _ := json.Marshal(value) // tests' values always encode
		return raw
	}
	var frame []byte
	var parts [][]byte
	switch {
	case s.Conn.Subprotocol() == V1:
		parts = append([][]byte{[]byte(m.Channel), marshal(m.Header), marshal(m.Parent), marshal(m.Metadata), marshal(m.Content)}, m.Buffers...)
		frame = binary.LittleEndian.AppendUint64(frame, uint64(len(parts)+1))
		offset := 8 * (len(parts) + 2)
		for _, part := range append(parts, nil) {
			frame = binary.LittleEndian.AppendUint64(frame, uint64(offset))
			offset += len(part)
		}
	case len(m.Buffers) > 0:
		parts = append([][]byte{marshal(m)}, m.Buffers...)
		frame = binary.BigEndian.AppendUint32(frame, uint32(len(parts)))
		offset := 4 * (len(parts) + 1)
		for _, part := range parts {
			frame = binary.BigEndian.AppendUint32(frame, uint32(offset))
			offset += len(part)
		}
	default:
		return websocket.TextMessage, marshal(m)
	}
	for _, part := range parts {
		frame = append(frame, part...)
	}
	return websocket.BinaryMessage, frame
}

// Write sends a frame as it is.
func (s *Socket) Write(kind int, frame []byte) {
	s.t.Helper()
	if err := s.Conn.WriteMessage(kind, frame); err != nil {
		s.t.Fatal(err)
	}
}

// Send sends a message and returns its id.
func (s *Socket) Send(m Message) string {
	s.t.Helper()
	s.Write(s.Encode(m))
	return fmt.Sprint(m.Header["msg_id"])
}

// Execute sends a cell and returns the request's id.
func (s *Socket) Execute(code string) string {
	s.t.Helper()
	return s.Send(Request("shell", "execute_request", Object{"code": code, "silent": false, "allow_stdin": true}))
}

// TryRead waits for the next message.
func (s *Socket) TryRead() (m Message, err error) {
	_ = s.Conn.SetReadDeadline(time.Now().Add(Patience))
	kind, frame, err := s.Conn.ReadMessage()
	if err != nil {
		return m, err
	}
	m.Bytes = len(frame)
	var offsets []int
	switch {
	case kind == websocket.TextMessage && !utf8.Valid(frame):
		return m, errors.New("a text frame is not UTF-8")
	case kind == websocket.TextMessage:
		return m, json.Unmarshal(frame, &m)
	case s.Conn.Subprotocol() == V1:
		for i := range int(binary.LittleEndian.Uint64(frame)) {
			offsets = append(offsets, int(binary.LittleEndian.Uint64(frame[8+8*i:])))
		}
	default:
		for i := range int(binary.BigEndian.Uint32(frame)) {
			offsets = append(offsets, int(binary.BigEndian.Uint32(frame[4+4*i:])))
		}
		offsets = append(offsets, len(frame))
	}
	var parts [][]byte
	for i := 1; i < len(offsets); i++ {
		parts = append(parts, frame[offsets[i-1]:offsets[i]])
	}
	if s.Conn.Subprotocol() != V1 {
		m.Buffers = parts[1:]
		return m, json.Unmarshal(parts[0], &m)
	}
	m.Channel, m.Buffers = string(parts[0]), parts[5:]
	return m, errors.Join(json.Unmarshal(parts[1], &m.Header), json.Unmarshal(parts[2], &m.Parent),
		json.Unmarshal(parts[3], &m.Metadata), json.Unmarshal(parts[4], &m.Content))
}

// Until reads up to and including the first message that matches, and returns that.
func (s *Socket) Until(matches func(Message) bool) Message {
	s.t.Helper()
	for {
		m, err := s.TryRead()
		if err != nil {
			s.t.Fatalf("read from the socket: %v", err)
		}
		if matches(m) {
			return m
		}
	}
}

// UntilType reads up to the first message of a type.
func (s *Socket) UntilType(msgType string) Message {
	s.t.Helper()
	return s.Until(func(m Message) bool { return m.Type() == msgType })
}

// Type answers an input_request.
func (s *Socket) Type(prompt Message, text string) {
	reply := Request("stdin", "input_reply", Object{"value": text})
	reply.Parent = prompt.Header
	s.Send(reply)
}

// Queue sends cells so that all are waiting before the first runs, and returns their ids.
func (s *Socket) Queue(cells ...string) (ids []string) {
	s.t.Helper()
	s.Execute("input();")
	prompt := s.UntilType("input_request")
	for _, code := range cells {
		ids = append(ids, s.Execute(code))
	}
	s.Type(prompt, "")
	return ids
}

// An Answer is all that a request caused, in order.
type Answer struct {
	Messages       []Message
	Reply          Object
	Stdout, Stderr string
	// Result is the text of the cell's value, and Error is "name: value".
	Result, Error string
}

// TryAwait reads until a request has its reply and its idle status.
func (s *Socket) TryAwait(id string) (a Answer, err error) {
	var stdout, stderr strings.Builder
	for isIdle := false; !isIdle || a.Reply == nil; {
		m, err := s.TryRead()
		if err != nil {
			return a, err
		}
		if m.Parent["msg_id"] != id {
			continue
		}
		a.Messages = append(a.Messages, m)
		switch {
		case strings.HasSuffix(m.Type(), "_reply"):
			a.Reply = m.Content
		case m.Type() == "status":
			isIdle = m.Content["execution_state"] == "idle"
		case m.Type() == "stream" && m.Content["name"] == "stdout":
			stdout.WriteString(m.Content["text"].(string))
		case m.Type() == "stream":
			stderr.WriteString(m.Content["text"].(string))
		case m.Type() == "execute_result":
			a.Result = fmt.Sprint(m.Content["data"].(Object)["text/plain"])
		case m.Type() == "error":
			a.Error = fmt.Sprint(m.Content["ename"], ": ", m.Content["evalue"])
		}
	}
	a.Stdout, a.Stderr = stdout.String(), stderr.String()
	return a, nil
}

// Await is TryAwait on a socket that must stay open.
func (s *Socket) Await(id string) Answer {
	s.t.Helper()
	a, err := s.TryAwait(id)
	if err != nil {
		s.t.Fatalf("wait for an answer: %v; so far: %.2000v", err, a.Messages)
	}
	return a
}

// Try runs a cell, however it ends.
func (s *Socket) Try(code string) Answer {
	s.t.Helper()
	return s.Await(s.Execute(code))
}

// Run runs a cell that must succeed.
func (s *Socket) Run(code string) Answer {
	s.t.Helper()
	a := s.Try(code)
	if a.Reply["status"] != "ok" {
		s.t.Fatalf("%.300q ended as %v: %s %s", code, a.Reply["status"], a.Error, a.Stderr)
	}
	return a
}

// Expect runs a cell and checks the text of its value.
func (s *Socket) Expect(code, want string) {
	s.t.Helper()
	if got := s.Run(code).Result; got != want {
		s.t.Fatalf("%.300q gave %.1000s, want %s", code, got, want)
	}
}

// UnrefusableHog is a cell that fills a reserved gigabyte, where Python hears no signal.
const UnrefusableHog = "import ctypes, mmap; ctypes.memset((ctypes.c_char * 2**30).from_buffer(mmap.mmap(-1, 2**30, 0x4002)), 1, 2**30)"

// Open gives a new session on the shared gateway, and a client of it.
func Open(t testing.TB) (*Gateway, string, *Socket) {
	t.Helper()
	g := Shared(t)
	id := g.Session(t, nil)
	return g, id, g.Connect(t, id)
}
