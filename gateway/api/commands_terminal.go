package api

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gorilla/websocket"

	"github.com/cellblock/cellblock/gateway/commands"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/budget"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/remote"
)

const (
	terminalPingInterval = 30 * time.Second
	terminalCloseWait    = 2 * time.Second
	keysPatience         = 15 * time.Second
)

var terminalUpgrader = websocket.Upgrader{
	CheckOrigin: func(*http.Request) bool { return true }, // the gateway checks every request's
	Error: func(w http.ResponseWriter, _ *http.Request, status int, reason error) {
		web.WriteError(w, web.Errorf(status, "%v", reason))
	},
}

// A terminal joins a WebSocket to a command. Unless it waits for the command's end,
// it holds the session awake only while it passes input on.
type terminal struct {
	socket *websocket.Conn
	k      *kernels.Kernel
	id     string
	waits  bool
	budget *budget.Budget
	tenant string
	// isOwn marks a command that this socket started, and so hangs up on.
	isOwn bool
	// hasEnded marks a close from this side, whose echo is no wish to hang up.
	hasEnded atomic.Bool
	writing  sync.Mutex
}

type terminalEvent struct {
	Type   string `json:"type"`
	Offset int64  `json:"offset"`
	*commandModel
}

func openTerminal(w http.ResponseWriter, c *sandboxCall) error {
	size := link.WindowSize{Rows: uint16(c.number("rows", 24, 1, math.MaxUint16)), Cols: uint16(c.number("cols", 80, 1, math.MaxUint16))}
	offset, isOwn, waits := c.number("offset", 0, 0, math.MaxInt64), !c.query.Has("attach"), c.flag("wait")
	c.require(websocket.IsWebSocketUpgrade(c.Request.Request), "a terminal is a WebSocket")
	c.require(!isOwn || offset == 0, "offset needs attach")
	sandbox, err := c.connect()
	if err != nil {
		return err
	}
	var command link.Command
	if isOwn {
		spec := link.CommandSpec{Script: c.query.Get("command"), Terminal: &size, Followed: true}
		var started commands.Started
		started, err = c.caller().Start(sandbox, remote.Launch{Dir: c.query.Get("cwd"), CommandSpec: spec})
		command = started.Command
	} else if command, err = c.caller().Attach(sandbox, c.query.Get("attach")); err == nil && c.query.Has("rows") && c.query.Has("cols") {
		_ = sandbox.Resize(c.Context(), command.ID, size) // an ended command's output can still be read
	}
	if err != nil {
		return err
	}
	socket, err := terminalUpgrader.Upgrade(w, c.Request.Request, nil)
	if err != nil {
		if isOwn {
			c.abandonCommand(command.ID)
		}
		return nil // the upgrader has answered
	}
	c.release()
	t := &terminal{socket: socket, k: c.k, id: command.ID, waits: waits, isOwn: isOwn, budget: c.router.Budget, tenant: c.Tenant}
	t.serve(c.Context(), command, min(offset, command.Written))
	return nil
}

func (t *terminal) serve(parent context.Context, command link.Command, offset int64) {
	ctx, cancel := context.WithCancel(parent)
	var tasks sync.WaitGroup
	defer func() {
		cancel()
		_ = t.socket.Close()
		tasks.Wait()
	}()
	_ = t.writeEvent("start", offset, new(describeCommand(command)))
	tasks.Go(func() {
		defer cancel()
		t.readInput(ctx)
	})
	tasks.Go(func() { t.ping(ctx) })
	reading := &remote.Reading{ID: t.id, Offset: offset, Follow: true, Take: func(piece link.Output, dropped int64) error {
		if dropped > 0 {
			_ = t.writeEvent("gap", piece.Offset, nil)
		}
		return t.write(websocket.BinaryMessage, piece.Data)
	}}
	command, err := commands.Read(ctx, t.k, reading, t.waits)
	t.hasEnded.Store(!errors.Is(err, websocket.ErrCloseSent))
	code := websocket.CloseNormalClosure
	if err == nil {
		_ = t.writeEvent("exit", reading.Offset, new(describeCommand(command)))
	} else if code = websocket.CloseGoingAway; ctx.Err() == nil {
		t.writeFailure(err)
	}
	_ = t.socket.WriteControl(websocket.CloseMessage, websocket.FormatCloseMessage(code, ""), time.Now().Add(terminalCloseWait))
	select { // closing with input unread would reset the connection, and lose the last output
	case <-ctx.Done():
	case <-time.After(terminalCloseWait):
	}
}

func (t *terminal) write(kind int, data []byte) error {
	t.writing.Lock()
	defer t.writing.Unlock()
	_ = t.socket.SetWriteDeadline(time.Now().Add(t.budget.Stall()))
	return t.socket.WriteMessage(kind, data)
}

func (t *terminal) writeEvent(kind string, offset int64, command *commandModel) error {
	data, err := json.Marshal(terminalEvent{kind, offset, command})
	if err != nil {
		return err
	}
	return t.write(websocket.TextMessage, data)
}

func (t *terminal) writeFailure(err error) {
	failure := lateFailure(sandboxError(err))
	failure["type"] = "error"
	data, _ := json.Marshal(failure) // numbers and strings always encode
	_ = t.write(websocket.TextMessage, data)
}

func (t *terminal) ping(ctx context.Context) {
	for ticks := time.Tick(terminalPingInterval); ; {
		select {
		case <-ticks:
			_ = t.socket.WriteControl(websocket.PingMessage, nil, time.Now().Add(t.budget.Stall()))
		case <-ctx.Done():
			return
		}
	}
}

// readInput hangs up if the client closes. After a mere drop the command runs
// on, so that the client can attach again.
func (t *terminal) readInput(ctx context.Context) {
	t.socket.SetReadLimit(maxCommandInputBytes)
	for {
		m, err := web.ReadMessage(ctx, t.socket, t.budget, t.tenant, maxCommandInputBytes)
		if err == nil {
			err := t.use(ctx, func(sandbox *remote.Client) error { return t.pass(ctx, sandbox, m.Kind, m.Data) })
			if m.Release(); err != nil && remote.CauseOf(err) != link.CauseConflict { // the command has ended, which its last event tells
				t.writeFailure(err)
			}
			continue
		}
		if errors.Is(err, budget.ErrFull) {
			t.writeFailure(err)
			continue
		} else if errors.Is(err, budget.ErrStalled) {
			t.writeFailure(err)
		}
		if websocket.IsCloseError(err, websocket.CloseNormalClosure, websocket.CloseGoingAway, websocket.CloseNoStatusReceived) && t.isOwn && !t.hasEnded.Load() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), commandGrace)
			_ = t.use(ctx, func(sandbox *remote.Client) error { return sandbox.Signal(ctx, t.id, syscall.SIGHUP) })
			cancel()
		}
		return
	}
}

func (t *terminal) use(ctx context.Context, act func(*remote.Client) error) error {
	sandbox, release, err := t.k.Remote(ctx)
	if err != nil {
		return err
	}
	defer release()
	return commands.Explain(t.k, t.id, act(sandbox))
}

// press bounds the wait for a program that doesn't read, since a close goes unnoticed meanwhile.
func (t *terminal) press(ctx context.Context, sandbox *remote.Client, keys []byte) error {
	ctx, cancel := context.WithTimeout(ctx, keysPatience)
	defer cancel()
	err := sandbox.Input(ctx, t.id, keys, false)
	if errors.Is(err, context.DeadlineExceeded) {
		return web.Errorf(http.StatusTooManyRequests, "the command is not reading, so the rest of these keys was dropped")
	}
	return err
}

func (t *terminal) pass(ctx context.Context, sandbox *remote.Client, kind int, data []byte) error {
	if kind == websocket.BinaryMessage {
		return t.press(ctx, sandbox, data)
	}
	var message struct {
		Type string `json:"type"`
		Text string `json:"text"`
		link.WindowSize
	}
	switch err := json.Unmarshal(data, &message); {
	case err == nil && message.Type == "input":
		return t.press(ctx, sandbox, []byte(message.Text))
	case err == nil && message.Type == "resize" && message.Rows > 0 && message.Cols > 0:
		return sandbox.Resize(ctx, t.id, message.WindowSize)
	}
	return web.Errorf(http.StatusBadRequest, `a text message must be {"type": "input", "text": …} or {"type": "resize", "rows": …, "cols": …}`)
}
