// Package ports serves what servers in sandboxes serve, each port at an origin of its own. It is
// the server's own package, with no promise of stability.
package ports

import (
	"context"
	"errors"
	"net/http"
	"net/url"

	"github.com/cellblock/cellblock/cluster"
	"github.com/cellblock/cellblock/gateway/relay"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/kernels"
)

const (
	// Between nodes, a request's path and query are in targetHeader, and its path is relayPath. So the
	// relay leaves them as they are, and a node of a release without ports finds no route.
	targetHeader = "Cellblock-Port-Target"
	relayPath    = "/port"
)

// errNoSession has the status and the words by which E2B's users know this.
var errNoSession = web.Errorf(http.StatusBadGateway, "The sandbox was not found")

// A Server takes each request whose host is a port's.
type Server struct {
	router    *web.Router
	site      Site
	transport *http.Transport
}

// NewServer makes one for the ports beneath a site.
func NewServer(router *web.Router, site Site) *Server {
	return &Server{router, site, newTransport()}
}

// A request is one to a port.
type request struct {
	*web.Request
	address
	// origin is the port's, as the client knows it.
	origin string
	// target has the path and query, without any secret once the request is let in.
	target *url.URL
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r = r.Clone(r.Context())
	if !cluster.IsRelayed(r.Context()) {
		r.Header.Set(targetHeader, r.URL.RequestURI())
	}
	r.URL = &url.URL{Path: relayPath}
	s.router.ServeUnrouted(w, r, "port", func(w http.ResponseWriter, incoming *web.Request) error {
		r := &request{Request: incoming, origin: s.site.scheme + "://" + incoming.Host}
		r.address, _ = parseHost(r.Host)
		err := s.route(w, r)
		if err == nil || web.HasAnswered(w) || web.StatusOf(err) == http.StatusMisdirectedRequest || errors.Is(err, context.Canceled) {
			return err
		}
		if errors.Is(err, kernels.ErrNotFound) && !errors.Is(err, kernels.ErrPortClosed) {
			err = errNoSession
		}
		s.explain(w, r, err)
		return nil
	})
}

func (s *Server) route(w http.ResponseWriter, r *request) (err error) {
	if r.target, err = url.ParseRequestURI(r.Header.Get(targetHeader)); err != nil || r.Method == http.MethodConnect {
		return web.Errorf(http.StatusBadRequest, "a port takes requests for a path")
	}
	if r.domain != s.site.domain || r.port == 0 {
		return web.Errorf(http.StatusNotFound, "this gateway's ports are at PORT-SESSION.%s", s.site.Domain())
	}
	if r.Tenant, err = s.router.Cluster.TenantOf(r.Context(), r.session); err != nil {
		return err
	}
	return relay.ToOwner(s.router, w, r.Request, r.session, func(w http.ResponseWriter, _ *web.Request) error {
		k, err := s.router.Session(r.Request, r.session)
		if err != nil {
			return err
		}
		return s.serve(w, r, k)
	})
}

func (s *Server) serve(w http.ResponseWriter, original *request, k *kernels.Kernel) error {
	// The original may yet go to another node, with its credentials.
	r := &request{&web.Request{Request: original.Clone(original.Context()), Caller: original.Caller}, original.address, original.origin, new(*original.target)}
	open, isOpen := k.OpenPorts().Find(r.port)
	secret := s.router.Tokens.PortSecret(k.ID(), r.port, open.Salt)
	shown := s.takeCredentials(r, secret)
	switch {
	case isOpen && shown.hasLink && isNavigation(r.Request.Request):
		s.router.Record(r.Request, k, audit.Event{Type: audit.Port, Action: "enter", Port: r.port, Address: r.RemoteAddr}, nil)
		http.SetCookie(w, s.cookie(r, secret))
		return writeEntrance(w, r)
	case isOpen && (open.Public || shown.hasLink || shown.hasHeader || shown.token != nil):
	case isOpen && shown.hasCookie && isFromItself(r.Request.Request, r.origin):
	case isOpen && shown.hasCookie && isNavigation(r.Request.Request):
		return writeQuestion(w, r)
	default:
		r.OnlySession = k.ID()
		s.router.RecordRefusal(r.Request, errPrivate)
		return errPrivate
	}
	if k.StaysPaused() {
		return web.Errorf(http.StatusBadGateway, "the session is paused; resume it first")
	}
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	if shown.token != nil {
		defer shown.token.OnEnd(func(why error) { cancel(web.Errorf(http.StatusForbidden, "%v", why)) })()
	}
	ctx, visit, err := k.Visit(ctx, &open)
	if err != nil {
		return err
	}
	defer visit.End()
	p := &passage{Server: s, r: r, k: k, open: open, visit: visit}
	if shown.hasLink && !isBrowser(r.Request.Request) { // for a program that keeps cookies
		p.cookie = s.cookie(r, secret)
	}
	p.isByCookie = !open.Public && !shown.hasLink && !shown.hasHeader && shown.token == nil
	return p.serve(ctx, w)
}
