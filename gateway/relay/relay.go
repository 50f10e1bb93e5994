// Package relay takes each request to the node that must serve it. It is the
// server's own package, with no promise of stability.
package relay

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/cluster"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/kernels"
)

// creating lists the routes that start a session, and so go where there is room.
var creating = []string{
	"POST /api/kernels", "POST /api/sessions", "POST /v1/sessions", "POST /v1/execute", "POST /v1/notebooks/run", "POST /sandboxes", "POST /v2/sandboxes",
}

// roaming is the route that follows its session by itself, for as long as it is open.
const roaming = "GET /api/kernels/{id}/channels"

type relay struct {
	router *web.Router
	node   *cluster.Node
}

// Install makes the routes that are added to a router from now on work on any node.
func Install(router *web.Router) {
	if !router.Cluster.IsAlone() {
		router.Wrap = relay{router, router.Cluster}.wrap
	}
}

func (rl relay) wrap(pattern string, local web.Handler) web.Handler {
	return func(w http.ResponseWriter, r *web.Request) error {
		id, isRelayed := r.PathValue("id"), cluster.IsRelayed(r.Context())
		node, _, _ := strings.Cut(r.Header.Get("Mcp-Session-Id"), ".")
		if id == "" && rl.router.NamesSessionInHeader(pattern) {
			id = r.Header.Get("E2b-Sandbox-Id")
		}
		var err error
		switch isCreating := slices.Contains(creating, pattern); {
		case id != "" && pattern != roaming:
			err = rl.toOwner(w, r, id, local)
		case isCreating && isRelayed && (rl.node.IsDraining() || !rl.node.HoldsLease()):
			err = cluster.ErrNotHere
		case isCreating && !isRelayed:
			proxy := rl.newProxy(w, r)
			err = rl.node.Place(func() error { return proxy.serveHere(local) }, proxy.serveThere)
		case strings.HasSuffix(pattern, " /mcp") && !isRelayed && rl.node.Peer(node) != nil:
			err = rl.newProxy(w, r).serveThere(rl.node.Peer(node))
		default:
			err = local(w, r)
		}
		return rl.conclude(w, r, err)
	}
}

func (rl relay) toOwner(w http.ResponseWriter, r *web.Request, id string, local web.Handler) error {
	proxy, wasServed := rl.newProxy(w, r), false
	here := func(k *kernels.Kernel) error {
		leave, err := k.Enter()
		if err != nil {
			return cluster.ErrNotHere
		}
		defer leave()
		if r.Method == http.MethodGet {
			leave() // it may last for ever, and can be asked again
		}
		err = proxy.serveHere(local)
		if wasServed = true; errors.Is(err, kernels.ErrMoved) && r.Method == http.MethodGet && !web.HasAnswered(w) {
			wasServed = false
			return cluster.ErrNotHere
		}
		return err
	}
	err := rl.router.Reach(r, id, here, proxy.serveThere)
	if errors.Is(err, kernels.ErrNotFound) && !wasServed {
		return proxy.serveHere(local) // each face has its own way to say so
	}
	return err
}

// conclude leaves a request that must go on elsewhere to the node that the client called.
func (rl relay) conclude(w http.ResponseWriter, r *web.Request, err error) error {
	sequel, hasSequel := errors.AsType[web.Sequel](err)
	switch isRelayed := cluster.IsRelayed(r.Context()); {
	case isRelayed && (hasSequel || errors.Is(err, cluster.ErrNotHere)):
		w.Header().Set(sequelHeader, string(sequel))
		return web.Errorf(http.StatusMisdirectedRequest, "%v", err)
	case !hasSequel:
		return err
	}
	next, err := sequel.Request(r.Request)
	if err == nil {
		ctx, cancel := context.WithTimeout(r.Context(), web.PauseWait)
		defer cancel()
		rl.node.AwaitLease(ctx)
		rl.router.ServeHTTP(w, next)
	}
	return err
}
