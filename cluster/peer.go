package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"
)

// clientHeader carries the address of a relayed request's client, for the audit log.
const clientHeader = "Cellblock-Client-Address"

var errPeerLost = errors.New("its lease has run out")

// A Peer is another node, as it was last seen.
type Peer struct {
	Member
	present context.Context // ends when it is lost
	wires   *wires
}

// While gives a context that also ends when the peer is lost.
func (p *Peer) While(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(p.present, func() { cancel(errPeerLost) })
	return ctx, func() { stop(); cancel(nil) }
}

// Transport sends requests for https://Address.
func (p *Peer) Transport() http.RoundTripper { return p.wires.transport }

// Dial opens a connection of its own to the peer. It fails with ErrNotHere.
func (p *Peer) Dial(ctx context.Context) (net.Conn, error) {
	return p.wires.dial(ctx, "tcp", p.Address)
}

// Relay notes that a client's request goes to a peer, and says there whose it is.
func (n *Node) Relay(from *http.Request, to http.Header) {
	n.relayed.Add(1)
	to.Set(clientHeader, from.RemoteAddr)
}

type relayedKey struct{}

// IsRelayed reports whether a request has come through another node.
func IsRelayed(ctx context.Context) bool { return ctx.Value(relayedKey{}) != nil }

func (n *Node) serve(gateway http.Handler) {
	calls := n.calls()
	n.server = &http.Server{
		ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 5 * time.Minute, ErrorLog: slog.NewLogLogger(n.cfg.Log.Handler(), slog.LevelDebug),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			// Every relayed request has the header, so no client's can pass for a node's own.
			client, isRelayed := r.Header[clientHeader]
			if !isRelayed {
				calls.ServeHTTP(w, r)
				return
			}
			r = r.WithContext(context.WithValue(r.Context(), relayedKey{}, true))
			r.RemoteAddr = client[0]
			gateway.ServeHTTP(w, r)
		}),
	}
	go func() { _ = n.server.Serve(tls.NewListener(n.cfg.Listener, n.wires.tls)) }() // it ends at Close
}
