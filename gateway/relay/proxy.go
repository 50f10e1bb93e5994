package relay

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"sync/atomic"

	"github.com/cellblock/cellblock/cluster"
	"github.com/cellblock/cellblock/gateway/web"
)

const (
	// Nodes of two releases serve together during an upgrade, so this name can't change.
	continuationHeader = "Cellblock-Sequel"
	// A body up to keptBytes is kept for another try. A longer one is sent only
	// once the node has accepted the request, which costs a round trip.
	keptBytes = 64 << 10
)

var errMisdirected = errors.New("misdirected")

// A proxy is one request, which may be offered to several nodes until one takes it.
type proxy struct {
	relay
	w       http.ResponseWriter
	r       *web.Request
	kept    []byte
	isBegun atomic.Bool // a part of a long body is gone
}

func (rl relay) newProxy(w http.ResponseWriter, r *web.Request) *proxy {
	return &proxy{relay: rl, w: w, r: r}
}

func (p *proxy) serveHere(local web.Handler) error {
	if p.kept != nil {
		p.r.Body = io.NopCloser(bytes.NewReader(p.kept))
	}
	return local(p.w, p.r)
}

// serveThere fails with ErrNotHere only if the request can't have had any effect.
func (p *proxy) serveThere(peer *cluster.Peer) (err error) {
	r := p.r
	if r.ContentLength > 0 && r.ContentLength <= keptBytes && p.kept == nil {
		if p.kept, err = io.ReadAll(web.TimedBody(p.w, r.Body)); err != nil {
			return web.Errorf(http.StatusBadRequest, "the request's body could not be read: %v", err)
		}
	}
	ctx, cancel := peer.While(r.Context())
	defer cancel()
	// ReverseProxy closes its request's body, so that no read outlives the handler. One
	// that is untouched must stay open, for another node or to be discarded.
	outgoing, isUntouched := r.WithContext(ctx), false
	outgoing.Body = io.NopCloser(r.Body)
	defer func() {
		if !isUntouched {
			_ = r.Body.Close()
		}
	}()
	var continuation string
	(&httputil.ReverseProxy{
		Transport: peer.Transport(), FlushInterval: -1, ErrorLog: slog.NewLogLogger(p.router.Log.Handler(), slog.LevelDebug),
		Rewrite: func(request *httputil.ProxyRequest) { p.address(request.Out, peer) },
		ModifyResponse: func(response *http.Response) error {
			if response.StatusCode == http.StatusMisdirectedRequest {
				continuation = response.Header.Get(continuationHeader)
				return errMisdirected
			}
			if response.StatusCode >= http.StatusBadRequest && p.kept == nil && r.ContentLength != 0 && !p.isBegun.Load() {
				web.LeaveBody(p.w)
			} else if response.Close && r.ContentLength < 0 { // the node has answered a stream that is still being sent
				web.LeaveBody(p.w)
			}
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, failure error) { err = failure },
	}).ServeHTTP(&finalWriter{ResponseWriter: p.w, header: http.Header{}}, outgoing)
	isUntouched = !p.isBegun.Load()

	switch isUnseen := errors.Is(err, errMisdirected) || errors.Is(err, cluster.ErrNotHere); {
	case err == nil || web.HasAnswered(p.w):
		return nil
	case r.Context().Err() != nil:
		return r.Context().Err()
	case continuation != "":
		return web.Continuation(continuation)
	case !p.isBegun.Load() && (isUnseen || r.Method == http.MethodGet):
		return cluster.ErrNotHere
	}
	return web.Errorf(http.StatusServiceUnavailable,
		"the session's node stopped answering (%v), and the request may or may not have had its effect; an Idempotency-Key makes it safe to repeat an execution", err)
}

func (p *proxy) address(out *http.Request, peer *cluster.Peer) {
	out.URL = p.router.URLOn(peer, p.r)
	p.node.Relay(p.r.Request, out.Header)
	out.Header.Del("Expect")
	switch {
	case p.kept != nil:
		out.Body = io.NopCloser(bytes.NewReader(p.kept))
	case p.r.ContentLength != 0:
		out.Header.Set("Expect", "100-continue")
		out.Body = io.NopCloser(p)
	}
}

// Read gives a long body.
func (p *proxy) Read(buffer []byte) (int, error) {
	p.isBegun.Store(true)
	return web.TimedBody(p.w, p.r.Body).Read(buffer)
}

// A finalWriter passes on only the final response, whose headers replace those set
// here. The client didn't ask for "100 Continue", and some can't take it.
type finalWriter struct {
	http.ResponseWriter
	header http.Header
}

func (w *finalWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
func (w *finalWriter) Header() http.Header         { return w.header }

func (w *finalWriter) WriteHeader(status int) {
	if status < http.StatusOK {
		return
	}
	for name, values := range w.header {
		w.ResponseWriter.Header()[name] = values
	}
	w.ResponseWriter.WriteHeader(status)
}
