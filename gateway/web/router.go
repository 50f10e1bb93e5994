// Package web is what every face shares: routing, the caller's identity, and
// JSON in and out. It is the server's own package, with no promise of stability.
package web

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	Wrap func(Relay, Handler) Handler

	mux      *http.ServeMux
	routes   []Route
	refusals [2]struct {
		limiter *rate.Limiter
		skipped atomic.Int64
	}
}

// NewRouter makes a router without routes.
func NewRouter(cfg Config) *Router {
	router := &Router{Config: cfg, mux: http.NewServeMux()}
	for i := range router.refusals {
		router.refusals[i].limiter = rate.NewLimiter(10, 200)
	}
	return router
}

// Add registers routes, and panics at one that is incomplete.
func (router *Router) Add(routes ...Route) {
	for _, route := range routes {
		if err := route.check(); err != nil {
			panic(fmt.Sprintf("the route %q can't be added: %v", route.Pattern, err))
		}
		handler := func(w *response, r *http.Request) error { return route.Handler(w, &Request{Request: r}) }
		if route.Scope != Public {
			handler = router.guard(&route)
		}
		router.mux.HandleFunc(route.Pattern, func(w http.ResponseWriter, r *http.Request) { router.serve(w, r, handler) })
		router.routes = append(router.routes, route)
	}
}

// guard lets only those callers through that a route is open to. When the caller's token is
// revoked or expires, the request's context ends and its connection is cut.
func (router *Router) guard(route *Route) func(*response, *http.Request) error {
	// Inside Wrap, since the node that serves a request may be of a newer release.
	handler := checkingQuery(route)
	if router.Wrap != nil {
		handler = router.Wrap(route.Relay, handler)
	}
	return func(w *response, r *http.Request) error {
		caller, err := router.admit(r, route)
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
			router.recordRefusal(r, caller, route.Pattern, why)
			return why
		}
		return err
	}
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

// Routes lists what has been added.
func (router *Router) Routes() []Route { return router.routes }

func (router *Router) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if _, pattern := router.mux.Handler(r); pattern != "" {
		router.mux.ServeHTTP(w, r)
		return
	}
	router.serve(w, r, router.refuseUnknown)
}

func (router *Router) refuseUnknown(w *response, r *http.Request) error {
	if _, err := router.admit(r, &Route{}); err != nil {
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
