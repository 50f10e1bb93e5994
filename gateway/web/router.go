// Package web is what every face shares: routing, the caller's identity, and
// JSON in and out. It is the server's own package, with no promise of stability.
package web

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/cellblock/cellblock/cluster"
	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/internal/budget"
	"github.com/cellblock/cellblock/internal/tenants"
	"github.com/cellblock/cellblock/kernels"
)

// statusAbandoned, as in nginx, counts a client that left apart from the gateway's failures.
const statusAbandoned = 499

// A Request is an HTTP request whose caller is known.
type Request struct {
	*http.Request
	Caller
}

// A Handler serves a route. An error that it returns before writing anything
// becomes the response.
type Handler func(w http.ResponseWriter, r *Request) error

// A SessionHandler serves a route whose {id} is one of the caller's sessions.
type SessionHandler func(w http.ResponseWriter, r *Request, k *kernels.Kernel) error

// Config is what a Router is built from.
type Config struct {
	Kernels *kernels.Manager
	Cluster *cluster.Node
	Log     *slog.Logger
	Audit   *audit.Log
	// BaseURL is the path that all routes are beneath, without a final slash.
	BaseURL  string
	Tokens   *tenants.Registry
	Throttle *tenants.Throttle
	Budget   *budget.Budget
	// Authenticate may return a caller with its error, for the audit log to name.
	Authenticate func(*http.Request) (Caller, error)
	// Observe hears of each request as it ends. The pattern is empty if no route matched.
	Observe func(pattern string, status int, took time.Duration)
}

// A Router holds every face's routes, and lets each be reached only by those it is open to.
type Router struct {
	Config
	// Wrap, if set, stands between the check of the token and each handler added afterwards.
	Wrap func(pattern string, handler Handler) Handler

	mux      *http.ServeMux
	patterns []string
	queries  map[string][]string
	access   map[string]Access
	refusals [2]struct {
		limiter *rate.Limiter
		skipped atomic.Int64
	}
}

// NewRouter makes a router without routes.
func NewRouter(cfg Config) *Router {
	router := &Router{Config: cfg, mux: http.NewServeMux(), queries: map[string][]string{}, access: map[string]Access{}}
	for i := range router.refusals {
		router.refusals[i].limiter = rate.NewLimiter(10, 200)
	}
	return router
}

// Handle adds a route, given as a pattern of http.ServeMux with its method, and the
// names that its query may have. Only the operator can call it until Allow opens
// it. When the caller's token is revoked or expires, the request's context ends and
// its connection is cut.
func (router *Router) Handle(pattern string, handler Handler, parameters ...string) {
	// Inside Wrap, since the node that serves a request may be of a newer release.
	router.queries[pattern], handler = parameters, checkingQuery(pattern, parameters, handler)
	if router.Wrap != nil {
		handler = router.Wrap(pattern, handler)
	}
	router.add(pattern, func(w *response, r *http.Request) error {
		caller, err := router.admit(r, pattern)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithCancelCause(tenants.WithTokenName(r.Context(), caller.TokenName))
		defer cancel(nil)
		ctx, w.hold = router.Budget.With(ctx, caller.Tenant)
		defer w.hold.Release() // at once, since the client's next request may need the room
		defer caller.OnEnd(func(why error) {
			cancel(Errorf(http.StatusUnauthorized, "%v", why))
			w.cut()
		})()
		err = handler(w, &Request{r.WithContext(ctx), caller})
		if why := context.Cause(ctx); why != nil && StatusOf(why) == http.StatusUnauthorized {
			router.recordRefusal(r, caller, pattern, why)
			return why
		}
		return err
	})
}

// HandlePublic adds a route that needs no token.
func (router *Router) HandlePublic(pattern string, handler func(http.ResponseWriter, *http.Request) error) {
	router.add(pattern, func(w *response, r *http.Request) error { return handler(w, r) })
}

// HandleSession adds a route that acts on the session named by {id}.
func (router *Router) HandleSession(pattern string, handler SessionHandler, parameters ...string) {
	router.Handle(pattern, func(w http.ResponseWriter, r *Request) error {
		k, err := router.Session(r, r.PathValue("id"))
		if err != nil {
			return err
		}
		return handler(w, r, k)
	}, parameters...)
}

// HandleOperator adds a route that only an operator may call.
func (router *Router) HandleOperator(pattern string, handler Handler) {
	router.Allow(Access{Scope: tenants.Operator}, pattern)
	router.Handle(pattern, handler)
}

func (router *Router) add(pattern string, handler func(*response, *http.Request) error) {
	router.patterns = append(router.patterns, pattern)
	router.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { router.serve(w, r, handler) })
}

func (router *Router) serve(w http.ResponseWriter, r *http.Request, handler func(*response, *http.Request) error) {
	began, answer := time.Now(), &response{ResponseWriter: w, request: r, stall: router.Budget.Stall()}
	err := handler(answer, r)
	status, wasCut := answer.finish()
	isAbandoned := errors.Is(err, context.Canceled)
	if err != nil && StatusOf(err) == http.StatusInternalServerError && !isAbandoned {
		router.Log.Error("a request failed", "route", r.Pattern, "error", err)
	}
	if err != nil && status == 0 {
		if status = StatusOf(err); isAbandoned {
			status = statusAbandoned
		}
		if wasCut {
			w.Header().Set("Connection", "close")
		}
		WriteError(w, err)
	}
	router.Observe(r.Pattern, cmp.Or(status, http.StatusOK), time.Since(began))
	if answer.hasUnreadBody && !wasCut {
		discardBody(w, r, answer.stall)
	}
}

// Patterns lists the routes, so tests can hold them against the documents.
func (router *Router) Patterns() []string { return router.patterns }

// Parameters lists the names that a route's query may have, to the same end.
func (router *Router) Parameters(pattern string) []string { return router.queries[pattern] }

func (router *Router) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if _, pattern := router.mux.Handler(r); pattern != "" {
		router.mux.ServeHTTP(w, r)
		return
	}
	router.serve(w, r, router.refuseUnknown)
}

func (router *Router) refuseUnknown(w *response, r *http.Request) error {
	if _, err := router.admit(r, ""); err != nil {
		return err
	}
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		other := *r
		other.Method = method
		if _, pattern := router.mux.Handler(&other); pattern != "" {
			allowed = append(allowed, method)
		}
	}
	if len(allowed) == 0 {
		return Errorf(http.StatusNotFound, "there is no route %.200q", r.URL.Path)
	}
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	return Errorf(http.StatusMethodNotAllowed, "%.200q takes %s, not %.20s", r.URL.Path, strings.Join(allowed, " or "), r.Method)
}
