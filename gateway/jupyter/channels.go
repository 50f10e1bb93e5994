package jupyter

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/gorilla/websocket"

	"github.com/cellblock/cellblock/cluster"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/budget"
	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/mailbox"
)

const (
	// Pings keep proxies from closing the socket. Pongs aren't awaited, because
	// some clients read only while they run a cell.
	pingInterval = 30 * time.Second
	closeGrace   = 2 * time.Second
	// maxDiscardBytes is how large a refused message can be and leave the socket open.
	maxDiscardBytes = 1 << 30
	// maxCloseText is what fits a control frame, after the code.
	maxCloseText = 123
	// A message up to joinedBytes is sent as one frame, and may wait for ever to be read.
	joinedBytes = 1 << 20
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

// A channel is a client's WebSocket. It has one upstream to the session after another,
// as the session moves between nodes.
type channel struct {
	socket *websocket.Conn
	batch  *batchingConn
	peer   *peer
	budget *budget.Budget
	tenant string
	frames chan web.Message // closed when the client has left
	// unsent are frames that an upstream took, and its session never saw.
	unsent []web.Message
	joined []byte // the writer's own
}

// An upstream joins a channel to its session on one node.
type upstream interface {
	// serve returns why it has ended, which is nil if the client has left.
	serve(ctx context.Context, c *channel) error
	close()
}

func (f *face) serveChannels(w http.ResponseWriter, r *web.Request) error {
	if !websocket.IsWebSocketUpgrade(r.Request) {
		if _, err := f.router.Session(r, r.PathValue("id")); err != nil && f.router.Cluster.IsAlone() {
			return err
		}
		return web.Errorf(http.StatusBadRequest, "this route takes only a WebSocket")
	}
	key, isRelayed := cmp.Or(r.URL.Query().Get("session_id"), kernels.PassingKey()), cluster.IsRelayed(r.Context())
	if isRelayed {
		key = r.Header.Get(keyHeader)
	}
	// The upstream comes first, so nothing is missed by a client that acts on the upgrade.
	current, err := f.openUpstream(r, key)
	if err != nil {
		return err
	}
	batching := &batchingWriter{ResponseWriter: w}
	socket, err := upgrader.Upgrade(batching, r.Request, nil)
	if err != nil {
		current.close()
		return nil //nolint:nilerr // the upgrader has answered
	}
	c := &channel{
		socket: socket, batch: batching.conn, peer: newPeer(r.Request, socket.Subprotocol()),
		budget: f.router.Budget, tenant: r.Tenant, frames: make(chan web.Message),
	}
	if isRelayed {
		socket.SetCloseHandler(func(int, string) error { return nil }) // returnUnsent may have frames to send first
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
	var helpers sync.WaitGroup
	defer func() {
		cancel()
		_ = socket.Close()
		helpers.Wait()
	}()
	helpers.Go(func() { c.read(ctx); cancel() })
	helpers.Go(func() { c.ping(ctx) })
	for err == nil {
		err = current.serve(ctx, c)
		current.close()
		switch {
		case !errors.Is(err, kernels.ErrMoved):
			c.end(err)
			return nil
		case isRelayed:
			c.returnUnsent(ctx)
			return nil
		}
		current, err = f.follow(&web.Request{Request: r.WithContext(ctx), Caller: r.Caller}, key)
	}
	c.end(err)
	return nil
}

func (f *face) openUpstream(r *web.Request, key string) (opened upstream, err error) {
	err = f.router.Reach(r, r.PathValue("id"), func(k *kernels.Kernel) error {
		client, err := k.Attach(key, r.TokenName)
		if opened = (localUpstream{client}); errors.Is(err, kernels.ErrMoved) {
			return cluster.ErrNotHere
		}
		return err
	}, func(owner *cluster.Peer) (err error) {
		opened, err = f.dialUpstream(r, owner, key)
		return err
	})
	return opened, err
}

// follow is openUpstream for a client that is connected, and so can wait.
func (f *face) follow(r *web.Request, key string) (upstream, error) {
	for deadline := time.Now().Add(web.PauseWait); ; {
		next, err := f.openUpstream(r, key)
		if web.StatusOf(err) != http.StatusServiceUnavailable || time.Now().After(deadline) {
			return next, err
		}
		if !wait.Sleep(r.Context(), 200*time.Millisecond) {
			return nil, err
		}
	}
}

func (c *channel) read(ctx context.Context) {
	defer close(c.frames)
	c.socket.SetReadLimit(maxDiscardBytes)
	for {
		m, err := web.ReadMessage(ctx, c.socket, c.budget, c.tenant, wire.MaxMessageBytes)
		switch {
		case errors.Is(err, budget.ErrTooLarge):
			m = refused{"MessageTooLarge", fmt.Sprintf("the message is over the limit of %d MiB", wire.MaxMessageBytes>>20), m.Data}.frame()
		case errors.Is(err, budget.ErrFull):
			m = refused{"GatewayBusy", err.Error(), m.Data}.frame()
		case errors.Is(err, budget.ErrStalled):
			c.sendClose(websocket.ClosePolicyViolation, err.Error())
			return
		case err != nil:
			return
		}
		select {
		case c.frames <- m:
		case <-ctx.Done():
			return
		}
	}
}

// write sends a frame. A large one is not copied, so slow clients share its memory.
func (c *channel) write(ctx context.Context, kind int, pieces [][]byte) error {
	size := 0
	for _, piece := range pieces {
		size += len(piece)
	}
	if size > joinedBytes {
		return web.WriteMessage(c.socket, c.budget.Open(ctx, c.tenant), kind, pieces)
	}
	c.joined = slices.Grow(c.joined[:0], size)
	for _, piece := range pieces {
		c.joined = append(c.joined, piece...)
	}
	return c.socket.WriteMessage(kind, c.joined)
}

// next gives the client's next frame, unless it has left or stop is closed.
func (c *channel) next(stop <-chan struct{}) (f web.Message, ok bool) {
	if len(c.unsent) > 0 {
		f, c.unsent = c.unsent[0], c.unsent[1:]
		return f, true
	}
	select {
	case f, ok = <-c.frames:
	case <-stop:
	}
	return f, ok
}

func (c *channel) ping(ctx context.Context) {
	pings := time.NewTicker(pingInterval)
	defer pings.Stop()
	for {
		select {
		case <-pings.C:
			// Without a deadline, which would break the socket of a client that isn't
			// reading. While a write is stuck, no more pings queue behind it.
			if c.batch.isIdle() {
				go func() { _ = c.socket.WriteControl(websocket.PingMessage, nil, time.Time{}) }()
			}
		case <-ctx.Done():
			return
		}
	}
}

// end says why, and gives the client a moment to answer. JupyterLab stays away
// after 1000, and dials again otherwise.
func (c *channel) end(why error) {
	if why == nil {
		return
	}
	code, text := websocket.CloseNormalClosure, why.Error()
	switch owners, isOwners := errors.AsType[*websocket.CloseError](why); {
	case isOwners:
		code, text = owners.Code, owners.Text
	case errors.Is(why, mailbox.ErrTooSlow):
		code = websocket.ClosePolicyViolation
	case web.StatusOf(why) == http.StatusServiceUnavailable:
		code = websocket.CloseServiceRestart
	}
	defer time.AfterFunc(closeGrace, func() { _ = c.socket.Close() }).Stop()
	c.sendClose(code, text)
	for range c.frames {
	}
}

func (c *channel) sendClose(code int, text string) {
	defer time.AfterFunc(closeGrace, func() { _ = c.socket.Close() }).Stop()
	text = string(bytes.ToValidUTF8([]byte(text[:min(len(text), maxCloseText)]), nil))
	_ = c.socket.WriteControl(websocket.CloseMessage, websocket.FormatCloseMessage(code, text), time.Now().Add(closeGrace))
	_ = c.batch.release()
}
