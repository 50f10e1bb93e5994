package web

import (
	"errors"
	"net/http"
	"strings"

	"github.com/cellblock/cellblock/gateway/openapi"
	"github.com/cellblock/cellblock/internal/tenants"
	"github.com/cellblock/cellblock/kernels"
)

// A Route is all that is known of one route. The check of tokens, the check of the query,
// the relay between nodes and the OpenAPI document all go by it.
type Route struct {
	// Pattern is one of http.ServeMux, with its method.
	Pattern string
	// Scope is what a token must cover, or Public.
	Scope tenants.Scope
	// SessionTokens lets in tokens for a single session. The route must then list and create
	// nothing, give nothing that code in the session could not do, and find its session with
	// Router.Session.
	SessionTokens bool
	// TrafficTokens also lets in those that are meant for ports. The route must then run no code and show no data.
	TrafficTokens bool
	Relay         Relay
	// Parameters are all that the query may have. Routes of other projects' protocols list
	// none, and may be sent any.
	Parameters []openapi.Parameter
	Handler    Handler
	// Doc is for the routes beneath /v1, which must have it.
	Doc openapi.Operation
}

// Public is the scope of a route that needs no token. Its requests have no Caller.
const Public tenants.Scope = "public"

// A Relay says which node of a cluster serves a route. A route must choose one, since the
// lack of it would never show on a single node.
type Relay int

const (
	// Never leaves a request on the node that was called.
	Never Relay = iota + 1
	// ToOwner takes it to the node that has the session named by {id}.
	ToOwner
	// ToOwnerByHeader takes it to the node that has the session named by E2B's header.
	ToOwnerByHeader
	// ToNodeWithRoom is for a route that starts a session.
	ToNodeWithRoom
	// ToMCPNode takes it to the node that has its MCP connection.
	ToMCPNode
)

// A Handler serves a route. An error that it returns before writing anything
// becomes the response.
type Handler func(w http.ResponseWriter, r *Request) error

// A SessionHandler serves a route whose {id} is one of the caller's sessions.
type SessionHandler func(w http.ResponseWriter, r *Request, k *kernels.Kernel) error

// InSession finds the session for a handler.
func (router *Router) InSession(handler SessionHandler) Handler {
	return func(w http.ResponseWriter, r *Request) error {
		k, err := router.Session(r, r.PathValue("id"))
		if err != nil {
			return err
		}
		return handler(w, r, k)
	}
}

func (route *Route) isOwnAPI() bool { return strings.Contains(route.Pattern, " /v1/") }

func (route *Route) check() error {
	scope, err := tenants.ParseScope(string(route.Scope))
	switch {
	case route.Scope != Public && (err != nil || scope != route.Scope):
		return errors.New("it needs a Scope")
	case route.Relay == 0:
		return errors.New("it needs a Relay")
	case route.Scope == Public && route.Relay != Never:
		return errors.New("it has no tenant, so it can't be relayed")
	case route.Relay == ToOwner && !strings.Contains(route.Pattern, "{id}"):
		return errors.New("it needs {id} to be relayed to a session's owner")
	case route.Handler == nil:
		return errors.New("it needs a Handler")
	case route.isOwnAPI() && (route.Doc.ID == "" || route.Doc.Summary == "" || len(route.Doc.Answers) == 0):
		return errors.New("it needs a Doc with an ID, a Summary and Answers")
	}
	return nil
}

// Document describes the routes beneath /v1.
func (router *Router) Document() (openapi.Document, error) {
	document, err := openapi.New(router.BaseURL)
	if err != nil {
		return nil, err
	}
	for _, route := range router.routes {
		if route.isOwnAPI() {
			document.Add(route.Pattern, route.Scope, route.SessionTokens, route.Parameters, route.Doc)
		}
	}
	return document, nil
}
