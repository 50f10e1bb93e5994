package jupyter

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/gorilla/websocket"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels"
)

const (
	// Pings keep proxies from closing the socket. Pongs aren't awaited, because
	// some clients read only while they run a cell.
	pingInterval = 30 * time.Second
	closeGrace   = 2 * time.Second
	// maxDiscardBytes is how large a refused message can be and leave the socket open.
	maxDiscardBytes = 1 << 30
)

var upgrader = websocket.Upgrader{
	Subprotocols:    []string{wire.ProtocolV1},
	WriteBufferSize: 32 << 10,
	WriteBufferPool: &sync.Pool{},
	CheckOrigin:     func(*http.Request) bool { return true }, // the gateway checks every request's
	Error: func(w http.ResponseWriter, _ *http.Request, status int, reason error) {
		web.WriteError(w, web.Errorf(status, "%v", reason))
	},
}

// A channel is one WebSocket, with one reader and one writer.
type channel struct {
	socket *websocket.Conn
	cork   *corkedConn
	client *kernels.Client
	peer   *peer
}

func serveChannels(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	if !websocket.IsWebSocketUpgrade(r.Request) {
		return web.Errorf(http.StatusBadRequest, "this route takes only a WebSocket")
	}
	// Attach first, so nothing is missed by a client that acts on the upgrade.
	client, err := k.Attach(r.URL.Query().Get("session_id"), r.TokenName)
	if err != nil {
		return err
	}
	defer client.Detach()
	corking := &corkingWriter{ResponseWriter: w}
	socket, err := upgrader.Upgrade(corking, r.Request, nil)
	if err != nil {
		return nil //nolint:nilerr // the upgrader has answered
	}
	c := &channel{socket: socket, cork: corking.conn, client: client, peer: newPeer(r.Request, socket.Subprotocol())}
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
	var helpers sync.WaitGroup
	helpers.Go(func() { c.write(ctx) })
	helpers.Go(func() { c.supervise(ctx) })
	c.read()
	cancel()
	_ = socket.Close()
	helpers.Wait()
	return nil
}

func (c *channel) read() {
	c.socket.SetReadLimit(maxDiscardBytes)
	for {
		_, reader, err := c.socket.NextReader()
		if err != nil {
			return
		}
		var frame bytes.Buffer
		if _, err := frame.ReadFrom(io.LimitReader(reader, wire.MaxMessageBytes+1)); err != nil {
			return
		}
		if frame.Len() > wire.MaxMessageBytes {
			c.client.Reject(wire.Identify(frame.Bytes()), "MessageTooLarge", fmt.Sprintf("the message is over the limit of %d MiB", wire.MaxMessageBytes>>20))
			continue
		}
		if m, err := c.peer.decode(frame.Bytes()); err != nil {
			c.client.Reject(m, "InvalidMessage", err.Error())
		} else {
			c.client.Send(m)
		}
	}
}

func (c *channel) write(ctx context.Context) {
	for {
		m, more, err := c.client.Next(ctx)
		if err != nil {
			c.close(err)
			return
		}
		c.cork.hold()
		err = c.peer.encode(m, c.socket.WriteMessage)
		if err == nil && !more {
			err = c.cork.release()
		}
		if err != nil {
			_ = c.socket.Close()
			return
		}
	}
}

// close says why. JupyterLab stays away after 1000, and dials again otherwise.
func (c *channel) close(why error) {
	code := websocket.CloseNormalClosure
	switch {
	case errors.Is(why, kernels.ErrTooSlow):
		code = websocket.ClosePolicyViolation
	case errors.Is(why, kernels.ErrBusy):
		code = websocket.CloseServiceRestart
	}
	_ = c.cork.release()
	_ = c.socket.WriteControl(websocket.CloseMessage, websocket.FormatCloseMessage(code, why.Error()), time.Now().Add(closeGrace))
}

// supervise pings, and ends a connection that outstays its client.
func (c *channel) supervise(ctx context.Context) {
	pings := time.NewTicker(pingInterval)
	defer pings.Stop()
	for {
		select {
		case <-pings.C:
			// Without a deadline, which would break the socket of a client that isn't
			// reading. While a write is stuck, no more pings queue behind it.
			if c.cork.isIdle() {
				go func() { _ = c.socket.WriteControl(websocket.PingMessage, nil, time.Time{}) }()
			}
		case <-c.client.Done():
			select {
			case <-time.After(closeGrace):
				_ = c.socket.Close()
			case <-ctx.Done():
			}
			return
		case <-ctx.Done():
			return
		}
	}
}
