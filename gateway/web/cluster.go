package web

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/cellblock/cellblock/cluster"
	"github.com/cellblock/cellblock/kernels"
)

// PauseWait is how long a client that is being served waits for a paused or moving session.
const PauseWait = 10 * time.Minute

// Reach is Session for a session on any node: see cluster.Node.Reach.
func (router *Router) Reach(r *Request, id string, here func(*kernels.Kernel) error, there func(*cluster.Peer) error) error {
	tenant, id := r.scope(id)
	if cluster.IsRelayed(r.Context()) {
		return router.Cluster.ReachHere(r.Context(), tenant, id, here)
	}
	return router.Cluster.Reach(r.Context(), tenant, id, here, there)
}

// URLOn is a request's URL on another node.
func (router *Router) URLOn(peer *cluster.Peer, r *Request) *url.URL {
	base := &url.URL{Path: router.BaseURL}
	return &url.URL{Scheme: "https", Host: peer.Address, Path: base.Path + r.URL.Path, RawPath: base.EscapedPath() + r.URL.EscapedPath(), RawQuery: r.URL.RawQuery}
}

// HasAnswered reports whether a handler's response has begun.
func HasAnswered(w http.ResponseWriter) bool {
	answer := w.(*response)
	answer.mu.Lock()
	defer answer.mu.Unlock()
	return answer.status != 0
}

// ContinuationMark is in the query of a Continuation. Nodes of two releases serve
// together during an upgrade, so its value can't change.
const ContinuationMark = "sequel"

// A Continuation is the error of a handler whose session has moved in mid-request. It is
// the path and query of a GET that gives the rest of the answer.
type Continuation string

func (c Continuation) Error() string { return kernels.ErrMoved.Error() }
func (c Continuation) Unwrap() error { return kernels.ErrBusy }

type continuationKey struct{}

// isCounted says that a request goes on with one that a quota has counted.
func isCounted(r *http.Request) bool {
	return cluster.IsRelayed(r.Context()) || r.Context().Value(continuationKey{}) != nil
}

// Request makes the GET, with the first request's credentials.
func (c Continuation) Request(first *http.Request) (*http.Request, error) {
	target, err := url.Parse(string(c))
	if err != nil {
		return nil, err
	}
	query := target.Query()
	query["token"] = first.URL.Query()["token"]
	target.RawQuery = query.Encode()
	next := first.Clone(context.WithValue(first.Context(), continuationKey{}, true))
	next.Method, next.URL, next.Body, next.ContentLength = http.MethodGet, target, http.NoBody, 0
	return next, nil
}
