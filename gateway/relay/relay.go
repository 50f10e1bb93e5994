// Package relay takes each request to the node that must serve it. It is the
// server's own package, with no promise of stability.
package relay

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/cellblock/cellblock/cluster"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/kernels"
)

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

// ToOwner is for a request that has no route. It has local serve it on the node that has a session of r.Tenant's.
func ToOwner(router *web.Router, w http.ResponseWriter, r *web.Request, id string, local web.Handler) error {
	if router.Cluster.IsAlone() {
		return local(w, r)
	}
	rl := relay{router, router.Cluster}
	return rl.conclude(w, r, rl.toOwner(w, r, id, local))
}

func (rl relay) wrap(to web.Relay, local web.Handler) web.Handler {
	return func(w http.ResponseWriter, r *web.Request) error { return rl.conclude(w, r, rl.serve(w, r, to, local)) }
}

func (rl relay) serve(w http.ResponseWriter, r *web.Request, to web.Relay, local web.Handler) error {
	switch isRelayed := cluster.IsRelayed(r.Context()); to {
	case web.ToOwner:
		return rl.toOwner(w, r, r.PathValue("id"), local)
	case web.ToOwnerByHeader:
		if id := r.Header.Get("E2b-Sandbox-Id"); id != "" {
			return rl.toOwner(w, r, id, local)
		}
	case web.ToNodeWithRoom:
		if !isRelayed {
			proxy := rl.newProxy(w, r)
			return rl.node.Place(func() error { return proxy.serveHere(local) }, proxy.serveThere)
		} else if rl.node.IsDraining() || !rl.node.HoldsLease() {
			return cluster.ErrNotHere
		}
	case web.ToMCPNode:
		node, _, _ := strings.Cut(r.Header.Get("Mcp-Session-Id"), ".")
		if peer := rl.node.Peer(node); peer != nil && !isRelayed {
			return rl.newProxy(w, r).serveThere(peer)
		}
	}
	return local(w, r)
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
	continuation, hasContinuation := errors.AsType[web.Continuation](err)
	switch isRelayed := cluster.IsRelayed(r.Context()); {
	case isRelayed && (hasContinuation || errors.Is(err, cluster.ErrNotHere)):
		w.Header().Set(continuationHeader, string(continuation))
		return web.Errorf(http.StatusMisdirectedRequest, "%v", err)
	case !hasContinuation:
		return err
	}
	next, err := continuation.Request(r.Request)
	if err == nil {
		ctx, cancel := context.WithTimeout(r.Context(), web.PauseWait)
		defer cancel()
		rl.node.AwaitLease(ctx)
		rl.router.ServeHTTP(w, next)
	}
	return err
}
