package jupyter

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/gorilla/websocket"

	"github.com/cellblock/cellblock/cluster"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/kernels"
)

// A remote upstream is a WebSocket to the session's owner, which carries the client's
// frames as they are. When the session moves, the owner sends a ping with
// movedPing. The relay then stops sending and closes, and until that close arrives
// the owner sends back each frame that the session didn't see. So none is lost or doubled.
const (
	movedPing = "moved"
	keyHeader = "Cellblock-Client-Key"
)

var (
	errOwnerLost = kernels.Refuse(kernels.ErrBusy, "the session's node stopped answering; connect again")
	errStopping  = kernels.Refuse(kernels.ErrBusy, "this node is stopping; connect again")
)

type remoteUpstream struct {
	socket *websocket.Conn
	owner  *cluster.Peer
	open   context.Context
}

func (f *face) dialUpstream(r *web.Request, owner *cluster.Peer, key string) (upstream, error) {
	header := http.Header{}
	for name, values := range r.Header {
		if name != "Upgrade" && name != "Connection" && !strings.HasPrefix(name, "Sec-Websocket-") {
			header[name] = values
		}
	}
	header.Set("Host", r.Host)
	header.Set(keyHeader, key)
	f.router.Cluster.Relay(r.Request, header)
	address := f.router.URLOn(owner, r)
	address.Scheme = "wss"
	ctx, cancel := owner.While(r.Context())
	defer cancel()
	dialer := websocket.Dialer{
		Subprotocols: websocket.Subprotocols(r.Request), WriteBufferPool: upgrader.WriteBufferPool, WriteBufferSize: upgrader.WriteBufferSize,
		NetDialTLSContext: func(dialing context.Context, _, _ string) (net.Conn, error) { return owner.Dial(dialing) },
		HandshakeTimeout:  time.Minute,
	}
	socket, response, err := dialer.DialContext(ctx, address.String(), header)
	if err == nil {
		return remoteUpstream{socket, owner, f.open}, response.Body.Close()
	}
	if response == nil || response.StatusCode == http.StatusMisdirectedRequest {
		return nil, cluster.ErrNotHere
	}
	var refusal struct{ Message string }
	_ = json.NewDecoder(response.Body).Decode(&refusal) // the status is enough
	return nil, web.Errorf(response.StatusCode, "%s", refusal.Message)
}

func (l remoteUpstream) close() { _ = l.socket.Close() }

func (l remoteUpstream) send(f web.Message) error {
	defer f.Release()
	return l.socket.WriteMessage(f.Kind, f.Data)
}

func (l remoteUpstream) serve(ctx context.Context, c *channel) error {
	ctx, cancel := l.owner.While(ctx)
	defer cancel()
	sending, stopSending := context.WithCancel(l.open)
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		for f, ok := c.next(sending.Done()); ok && l.send(f) == nil; f, ok = c.next(sending.Done()) {
		}
		_ = l.socket.WriteControl(websocket.CloseMessage, websocket.FormatCloseMessage(websocket.CloseNormalClosure, ""), time.Time{})
	}()
	// What a client sent before it left still gets a moment to arrive, and one that
	// never reads can't hold the upstream for ever.
	defer context.AfterFunc(ctx, func() {
		time.AfterFunc(closeGrace, l.close)
		select {
		case <-sent:
		case <-time.After(2 * closeGrace):
			_ = c.socket.Close()
		}
	})()

	hasMoved := false
	l.socket.SetPingHandler(func(text string) error {
		if text == movedPing {
			hasMoved = true
			stopSending()
		}
		return nil
	})
	var returned []web.Message
	var err error
	for err == nil {
		var kind int
		var reader io.Reader
		if kind, reader, err = l.socket.NextReader(); err == nil && hasMoved {
			var data []byte
			data, err = io.ReadAll(reader)
			returned = append(returned, web.Message{Kind: kind, Data: data})
		} else if err == nil {
			err = passOn(c.socket, kind, reader)
		}
	}
	stopSending()
	l.close()
	<-sent
	switch closing, isClosing := errors.AsType[*websocket.CloseError](err); {
	case l.open.Err() != nil:
		return errStopping
	case !isClosing || closing.Code == websocket.CloseAbnormalClosure:
		return errOwnerLost
	case hasMoved:
		c.unsent = slices.Concat(returned, c.unsent)
		return kernels.ErrMoved
	}
	return err
}

// passOn leaves a frame that was cut short unfinished, so the client never takes it for whole.
func passOn(to *websocket.Conn, kind int, content io.Reader) error {
	writer, err := to.NextWriter(kind)
	if err == nil {
		_, err = io.Copy(writer, content)
	}
	if err != nil {
		return err
	}
	return writer.Close()
}

// returnUnsent is the owner's end of a move.
func (c *channel) returnUnsent(ctx context.Context) {
	defer time.AfterFunc(web.PauseWait, func() { _ = c.socket.Close() }).Stop()
	err := c.socket.WriteControl(websocket.PingMessage, []byte(movedPing), time.Time{})
	for f, ok := c.next(ctx.Done()); ok && err == nil; f, ok = c.next(ctx.Done()) {
		err = c.socket.WriteMessage(f.Kind, f.Data)
		f.Release()
	}
	_ = c.socket.WriteControl(websocket.CloseMessage, websocket.FormatCloseMessage(websocket.CloseNormalClosure, ""), time.Now().Add(closeGrace))
}
