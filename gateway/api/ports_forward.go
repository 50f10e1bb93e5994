package api

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/gorilla/websocket"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/internal/wsconn"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/sandbox/link"
)

const forwardKeepAlive = 30 * time.Second

var forwardUpgrader = websocket.Upgrader{
	ReadBufferSize: 32 << 10, WriteBufferSize: 32 << 10,
	CheckOrigin: func(*http.Request) bool { return true }, // the gateway checks every request's
	Error: func(w http.ResponseWriter, _ *http.Request, status int, reason error) {
		web.WriteError(w, web.Errorf(status, "%v", reason))
	},
}

// A forwarded connection counts its bytes, which keep the session awake.
type forwarded struct {
	*kernels.PortConn
	visit         *kernels.Visit
	read, written int64
}

func (c *forwarded) Read(p []byte) (int, error) {
	n, err := c.PortConn.Read(p)
	c.read += int64(n)
	c.visit.Stir()
	return n, err
}

func (c *forwarded) Write(p []byte) (int, error) {
	n, err := c.PortConn.Write(p)
	c.written += int64(n)
	c.visit.Stir()
	return n, err
}

func (f portsFace) forward(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	port, err := parsePort(r.PathValue("port"))
	if err != nil {
		return err
	}
	if !websocket.IsWebSocketUpgrade(r.Request) {
		return web.Errorf(http.StatusBadRequest, "a connection to a port is a WebSocket")
	}
	ctx, visit, err := k.Visit(r.Context(), nil)
	if err != nil {
		return err
	}
	defer visit.End()
	server, began := &forwarded{visit: visit}, time.Now()
	if server.PortConn, err = k.DialPort(ctx, port); errors.Is(err, link.ErrNoListener) {
		return web.Errorf(http.StatusConflict, "%v", err)
	} else if err != nil {
		return err
	}
	defer server.Close()
	socket, err := forwardUpgrader.Upgrade(w, r.Request, nil)
	if err != nil {
		return nil // the upgrader has answered
	}
	visit.Settle()
	caller := wsconn.New(socket)
	cut := func() { _, _ = caller.Close(), server.Close() }
	defer cut()
	defer context.AfterFunc(ctx, cut)()
	go caller.KeepAlive(forwardKeepAlive, ctx.Done())
	err = link.Splice(caller, server, cut)
	f.router.Record(r, k, audit.Event{
		Type: audit.Port, Action: "forward", Port: port, Address: r.RemoteAddr, Sent: server.read, Received: server.written, Duration: time.Since(began),
	}, err)
	return nil
}
