package client

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorilla/websocket"
)

// TerminalOptions say how to open a terminal.
type TerminalOptions struct {
	// Rows and Cols are 24 and 80 by default.
	Rows, Cols int
	Dir        string
	// User is as in [Session.As].
	User string
	// Command is a script to run in place of the shell.
	Command string
	// KeepAwake holds the session awake until the terminal ends. Without it a quiet
	// session may hibernate, until the next key.
	KeepAwake bool
}

// A Terminal is a shell on a pty in a session. Read gives its output and then
// io.EOF, and Write types keys. As on any terminal, keys are lost if far more are
// typed than the program reads. Only one goroutine may Read at a time.
type Terminal struct {
	socket  *websocket.Conn
	unread  []byte
	exit    atomic.Pointer[CommandInfo]
	failure error
	writing sync.Mutex
	// refusal is the gateway's error since the last output. It is the reason if the
	// gateway then closes, and otherwise only about some input.
	refusal error
}

// OpenTerminal starts a shell. ctx bounds only the opening. Of the client's
// HTTPClient, it uses the proxy, dialer and TLS settings of an *http.Transport.
func (s *Session) OpenTerminal(ctx context.Context, o *TerminalOptions) (*Terminal, error) {
	options := orZero(o)
	query := queryOf("rows", options.Rows, "cols", options.Cols, "cwd", options.Dir, "command", options.Command, "wait", options.KeepAwake, "user", options.User)
	socket, err := s.client.dialSocket(ctx, s.get("/terminal", query))
	if err != nil {
		return nil, err
	}
	socket.SetReadLimit(maxAnswerBytes)
	return &Terminal{socket: socket}, nil
}

func (t *Terminal) Read(p []byte) (int, error) {
	for len(t.unread) == 0 {
		if t.failure != nil {
			return 0, t.failure
		}
		t.failure = t.receive()
	}
	n := copy(p, t.unread)
	t.unread = t.unread[n:]
	return n, nil
}

func (t *Terminal) receive() error {
	kind, data, err := t.socket.ReadMessage()
	if t.refusal != nil && websocket.IsCloseError(err, websocket.CloseGoingAway) {
		return t.refusal
	} else if err != nil {
		return fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	if kind == websocket.BinaryMessage {
		t.unread, t.refusal = data, nil
		return nil
	}
	event, err := decode[struct {
		Type string
		CommandInfo
	}](data)
	switch {
	case err != nil:
		return err
	case event.Type == "error":
		t.refusal = parseError(0, data)
	case event.Type == "exit":
		t.exit.Store(&event.CommandInfo)
		return io.EOF
	}
	return nil
}

func (t *Terminal) Write(p []byte) (n int, err error) {
	t.writing.Lock()
	defer t.writing.Unlock()
	for piece := range slices.Chunk(p, 64<<10) {
		if err := t.socket.WriteMessage(websocket.BinaryMessage, piece); err != nil {
			return n, err
		}
		n += len(piece)
	}
	return n, nil
}

// Resize tells the shell of its window's new size.
func (t *Terminal) Resize(rows, cols int) error {
	t.writing.Lock()
	defer t.writing.Unlock()
	return t.socket.WriteJSON(map[string]any{"type": "resize", "rows": rows, "cols": cols})
}

// Exit describes the ended shell once Read has given io.EOF, and is nil until then.
func (t *Terminal) Exit() *CommandInfo { return t.exit.Load() }

// Close hangs up on the shell.
func (t *Terminal) Close() error {
	farewell := websocket.FormatCloseMessage(websocket.CloseNormalClosure, "")
	_ = t.socket.WriteControl(websocket.CloseMessage, farewell, time.Now().Add(time.Second)) // the gateway may have closed first
	return t.socket.Close()
}
