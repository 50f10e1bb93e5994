package gateway

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/cellblock/cellblock/cluster"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/kernels"
)

const (
	probeInterval = 2 * time.Second
	probeTimeout  = 5 * time.Second
	// outageGrace keeps a node ready through a short outage of the store, which
	// the journal bridges.
	outageGrace = 30 * time.Second
)

// health is what /readyz goes by. Callers have no token, so they only ever read
// what the probe found, and are told no detail of it.
type health struct {
	stopping  context.Context
	downSince atomic.Pointer[time.Time]
}

func (h *health) watch(probe func(context.Context) error) {
	for ticks := time.Tick(probeInterval); ; {
		ctx, cancel := context.WithTimeout(h.stopping, probeTimeout)
		h.note(time.Now(), probe(ctx))
		cancel()
		select {
		case <-ticks:
		case <-h.stopping.Done():
			return
		}
	}
}

func (h *health) note(at time.Time, failure error) {
	if failure == nil {
		h.downSince.Store(nil)
	} else {
		h.downSince.CompareAndSwap(nil, &at)
	}
}

func (h *health) whyNotReady(now time.Time) error {
	switch since := h.downSince.Load(); {
	case h.stopping.Err() != nil:
		return web.Errorf(http.StatusServiceUnavailable, "the gateway is stopping")
	case since != nil && now.Sub(*since) > outageGrace:
		return web.Errorf(http.StatusServiceUnavailable, "the store has not answered for over %v", outageGrace)
	}
	return nil
}

func (h *health) register(router *web.Router, node *cluster.Node) {
	router.Add(web.Route{Pattern: "GET /healthz", Scope: web.Public, Relay: web.Never, Handler: func(w http.ResponseWriter, _ *web.Request) error {
		return web.WriteJSON(w, http.StatusOK, map[string]string{"status": "alive"})
	}})
	router.Add(web.Route{Pattern: "GET /readyz", Scope: web.Public, Relay: web.Never, Handler: func(w http.ResponseWriter, _ *web.Request) error {
		switch err := h.whyNotReady(time.Now()); {
		case err != nil:
			return err
		case node.IsDraining():
			return web.Errorf(http.StatusServiceUnavailable, "the node is draining")
		case !node.HoldsLease():
			return kernels.ErrNoLease
		}
		return web.WriteJSON(w, http.StatusOK, map[string]string{"status": "ready"})
	}})
}
