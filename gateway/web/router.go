// Package web is what every face shares: routing, the caller's identity, and
// JSON in and out. It is the server's own package, with no promise of stability.
package web

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"

	"github.com/cellblock/cellblock/kernels"
)

// A Caller is who a request comes from.
type Caller struct {
	Tenant string
	// IsOperator allows what concerns the whole gateway.
	IsOperator bool
}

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

// A Router holds every face's routes, and lets none be reached unauthenticated.
type Router struct {
	Kernels *kernels.Manager
	Log     *slog.Logger
	// BaseURL is the path that all routes are beneath, without a final slash.
	BaseURL string

	authenticate func(*http.Request) (Caller, error)
	mux          *http.ServeMux
	patterns     []string
}

// NewRouter makes a router without routes.
func NewRouter(manager *kernels.Manager, log *slog.Logger, baseURL string, authenticate func(*http.Request) (Caller, error)) *Router {
	return &Router{Kernels: manager, Log: log, BaseURL: baseURL, authenticate: authenticate, mux: http.NewServeMux()}
}

// Handle adds a route, given as a pattern of http.ServeMux with its method.
func (router *Router) Handle(pattern string, handler Handler) {
	router.patterns = append(router.patterns, pattern)
	router.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		caller, err := router.authenticate(r)
		if err == nil {
			err = handler(w, &Request{r, caller})
		}
		if err != nil {
			router.fail(w, r, err)
		}
	})
}

// HandleSession adds a route that acts on the session named by {id}.
func (router *Router) HandleSession(pattern string, handler SessionHandler) {
	router.Handle(pattern, func(w http.ResponseWriter, r *Request) error {
		k, err := router.Kernels.Get(r.Tenant, strings.ToLower(r.PathValue("id")))
		if err != nil {
			return err
		}
		return handler(w, r, k)
	})
}

// HandleOperator adds a route that only an operator may call.
func (router *Router) HandleOperator(pattern string, handler Handler) {
	router.Handle(pattern, func(w http.ResponseWriter, r *Request) error {
		if !r.IsOperator {
			return Errorf(http.StatusForbidden, "this route needs the operator's token")
		}
		return handler(w, r)
	})
}

// Patterns lists the routes, so tests can hold them against the documents.
func (router *Router) Patterns() []string { return router.patterns }

func (router *Router) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if _, pattern := router.mux.Handler(r); pattern != "" {
		router.mux.ServeHTTP(w, r)
		return
	}
	if _, err := router.authenticate(r); err != nil {
		router.fail(w, r, err)
		return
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
		WriteError(w, Errorf(http.StatusNotFound, "there is no route %.200q", r.URL.Path))
		return
	}
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	WriteError(w, Errorf(http.StatusMethodNotAllowed, "%.200q takes %s, not %.20s", r.URL.Path, strings.Join(allowed, " or "), r.Method))
}

func (router *Router) fail(w http.ResponseWriter, r *http.Request, err error) {
	if StatusOf(err) == http.StatusInternalServerError && !errors.Is(err, context.Canceled) {
		router.Log.Error("a request failed", "route", r.Pattern, "error", err)
	}
	WriteError(w, err)
}
