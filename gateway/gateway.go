// Package gateway is Cellblock's HTTP side: who may call, from where, and the
// faces that they call. It is the server's own package, with no promise of
// stability.
package gateway

import (
	"context"
	"log/slog"
	"net/http"
	"path"
	"strings"
	"sync"

	"github.com/cellblock/cellblock/cluster"
	"github.com/cellblock/cellblock/gateway/agent"
	"github.com/cellblock/cellblock/gateway/api"
	"github.com/cellblock/cellblock/gateway/builds"
	"github.com/cellblock/cellblock/gateway/console"
	"github.com/cellblock/cellblock/gateway/e2b"
	"github.com/cellblock/cellblock/gateway/jupyter"
	"github.com/cellblock/cellblock/gateway/mcp"
	"github.com/cellblock/cellblock/gateway/ports"
	"github.com/cellblock/cellblock/gateway/relay"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/gateway/workspaces"
	"github.com/cellblock/cellblock/internal/budget"
	"github.com/cellblock/cellblock/internal/tenants"
	"github.com/cellblock/cellblock/internal/workspace"
	"github.com/cellblock/cellblock/kernels"
)

// Config is what a Gateway is built from.
type Config struct {
	Kernels    *kernels.Manager
	Cluster    *cluster.Node
	Workspaces *workspace.Store
	Builds     *builds.Service
	Log        *slog.Logger
	Tokens     *tenants.Registry
	// IsOpen makes an operator of anyone who reaches the gateway under a loopback name.
	IsOpen bool
	// RequestRate gives a tenant's quota of requests a second, or 0.
	RequestRate func(tenant string) float64
	BaseURL     string
	// AllowOrigins are the web origins, or "*", whose pages may call the gateway.
	AllowOrigins []string
	// Budget bounds the transfers of all faces.
	Budget *budget.Budget
	// Ports is where sessions' ports are served.
	Ports ports.Site
}

// A Gateway is the handler of every route.
type Gateway struct {
	cfg      Config
	router   *web.Router
	signed   http.Handler
	ports    *ports.Server
	requests sync.WaitGroup
	health   health
	stop     context.CancelFunc
	hangUp   context.CancelFunc
}

// CleanBaseURL gives a base URL its first slash, and no final one.
func CleanBaseURL(given string) string { return strings.TrimSuffix(path.Clean("/"+given), "/") }

// New wires up the faces.
func New(cfg Config) *Gateway {
	cfg.BaseURL = CleanBaseURL(cfg.BaseURL)
	g := &Gateway{cfg: cfg}
	g.health.stopping, g.stop = context.WithCancel(context.Background())
	metrics := newMetrics(g)
	g.router = web.NewRouter(web.Config{
		Kernels: cfg.Kernels, Cluster: cfg.Cluster, Log: cfg.Log, Audit: cfg.Kernels.Audit(), BaseURL: cfg.BaseURL, Tokens: cfg.Tokens,
		Throttle: tenants.NewThrottle(cfg.RequestRate), Authenticate: g.authenticate, Observe: metrics.observe, Budget: cfg.Budget,
	})
	relay.Install(g.router)
	var open context.Context
	open, g.hangUp = context.WithCancel(context.Background())
	jupyter.Register(open, g.router, cfg.Workspaces)
	workspaces.Register(g.router, cfg.Workspaces)
	agents := agent.New(cfg.Kernels, cfg.Log, cfg.BaseURL)
	api.Register(g.router, agents)
	api.RegisterPorts(g.router, cfg.Ports)
	e2b.Register(g.router, agents, cfg.Ports)
	api.RegisterBuilds(g.router, cfg.Builds)
	e2b.RegisterTemplates(g.router, cfg.Builds)
	g.signed = e2b.NewSignedURLs(g.router)
	g.ports = ports.NewServer(g.router, cfg.Ports)
	mcp.Register(g.router, g)
	console.Register(g.router)
	metrics.register(g.router)
	g.health.register(g.router, cfg.Cluster)
	go g.health.watch(func(ctx context.Context) error {
		_, err := cfg.Kernels.Book().Variables(ctx, "probe") // the smallest read there is
		return err
	})
	return g
}

// Stop makes the gateway report that it is not ready. Requests are still served.
func (g *Gateway) Stop() { g.stop() }

// HangUp asks the clients of other nodes' sessions to dial again, and so reach another node.
func (g *Gateway) HangUp() { g.hangUp() }

// BaseURL is the path that all routes are beneath, without a final slash.
func (g *Gateway) BaseURL() string { return g.cfg.BaseURL }

func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	g.requests.Add(1)
	defer g.requests.Done()
	if ports.IsHost(r.Host) {
		g.ports.ServeHTTP(w, r)
		return
	}
	// Nothing that a sandbox wrote may run in the gateway's origin.
	w.Header().Set("Content-Security-Policy", "default-src 'none'; sandbox")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Referrer-Policy", "no-referrer") // a URL may hold a token
	isSigned := e2b.IsSigned(r)
	if !isSigned && !g.admitOrigin(w, r) {
		return
	}
	route, found := g.routeOf(r.URL.Path)
	if !found {
		web.WriteError(w, web.Errorf(http.StatusNotFound, "this gateway's routes are beneath %s/", g.cfg.BaseURL))
		return
	}
	if route != r.URL.Path {
		r = r.Clone(r.Context())
		r.URL.RawPath, _ = g.routeOf(r.URL.EscapedPath())
		r.URL.Path = route
	}
	if isSigned {
		g.signed.ServeHTTP(w, r)
		return
	}
	g.router.ServeHTTP(w, r)
}

// routeOf cleans a path, since clients join URLs badly and don't follow
// redirects, and takes the base URL off it.
func (g *Gateway) routeOf(requested string) (string, bool) {
	requested = path.Clean("/" + requested)
	// Jupyter Server derives its WebSocket URL by this very mangling.
	mangled := strings.ReplaceAll(strings.ToLower(g.cfg.BaseURL), "http", "ws")
	for _, base := range []string{g.cfg.BaseURL, mangled} {
		if rest, found := strings.CutPrefix(requested+"/", base+"/"); found {
			return "/" + strings.TrimSuffix(rest, "/"), true
		}
	}
	return "", false
}

// Wait returns once every request has ended, WebSockets included, or ctx has.
// http.Server.Shutdown knows nothing of those.
func (g *Gateway) Wait(ctx context.Context) {
	ended := make(chan struct{})
	go func() {
		g.requests.Wait()
		close(ended)
	}()
	select {
	case <-ended:
	case <-ctx.Done():
	}
}
