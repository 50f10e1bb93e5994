package simulation

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/cellblock/cellblock/cluster"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/kernelstest"
	"github.com/cellblock/cellblock/kernels/machine/fake"
)

const tenant = kernelstest.Tenant

// A node is a computer with its present gateway.
type node struct {
	*kernelstest.Node
	gateway *gateway
	// isCutOff marks a node that can't reach the store, and so has no lease.
	isCutOff bool
	// isGone marks one that will never come back, and isLate one whose next start waits until it counts as lost.
	isGone, isLate bool
}

// A gateway is one run of a node.
type gateway struct {
	*kernelstest.Gateway
	node                         *node
	isOpen, isStopping, isKilled bool
	lease                        lease
	mover                        *cluster.Mover
	// busy has the sessions that are arriving or departing.
	busy   map[string]bool
	states map[string]kernels.State
}

func (g *gateway) isServing() bool {
	return g.isOpen && g.IsAlive() && !g.isStopping && (g.mover == nil || g.lease.HoldsLease())
}

func (h *history) node(name string) *node {
	return filter(h.nodes, func(n *node) bool { return n.Name == name })[0]
}

func (h *history) presentNodes() []*node {
	return filter(h.nodes, func(n *node) bool { return !n.isGone })
}

func (h *history) serving() (gateways []*gateway) {
	for _, n := range h.nodes {
		if n.gateway.isServing() {
			gateways = append(gateways, n.gateway)
		}
	}
	return gateways
}

func (h *history) addNode() {
	name := string(rune('A' + len(h.nodes)))
	n := &node{Node: &kernelstest.Node{
		Name: name, Host: h.world.NewHost(), Store: h.store, Blobs: h.blobs, Gate: h.agenda.gate,
		Dir: filepath.Join(h.dir, name), Log: slog.New(logHandler{h, name}),
	}}
	if err := os.MkdirAll(n.Dir, 0o700); err != nil {
		h.failf("%v", err)
	}
	h.nodes = append(h.nodes, n)
	h.start(n, func() {})
}

// start begins a gateway, and again as long as it fails to open.
func (h *history) start(n *node, endDelay func()) {
	g := &gateway{node: n, busy: map[string]bool{}, states: map[string]kernels.State{}}
	plan := h.plan
	n.Configure = func(run *kernelstest.Gateway, cfg *kernels.Config) func() {
		cfg.HibernateAfter, cfg.AutoCheckpointAfter = plan.hibernateAfter, plan.autoCheckpointAfter
		profile := cfg.Profiles[cfg.DefaultProfile]
		profile.UndoSteps = plan.undoSteps
		cfg.Profiles[cfg.DefaultProfile] = profile
		if !plan.isCluster {
			return nil
		}
		g.mover = cluster.NewMover(cluster.MoverConfig{
			Node: cfg.Node, Book: cfg.Book, Blobs: run.Blobs, Log: cfg.Log, Lease: &g.lease, Peers: noPeers{},
			Snapshots: fake.Transfers{Host: n.Host, Bucket: run.Blobs},
		})
		cfg.Cluster = g.mover
		return g.mover.Close
	}
	h.logf("%s starts", n.Name)
	g.Gateway = n.Start()
	n.gateway, h.gateways = g, append(h.gateways, g)
	h.work("start "+n.Name, func(a *actor) {
		defer endDelay()
		err := a.ask(g, g.Ready)
		h.logf("%s has opened: %v", n.Name, err)
		switch {
		case g.isKilled:
		case err != nil && h.faults.areOver && time.Since(h.faults.calm) > time.Minute:
			h.failf("%s can't start: %v", n.Name, err)
		case err != nil:
			a.call(func() { _ = g.Wait() }) // it has failed already
			if !g.isKilled {
				h.restartLater(n)
			}
		case plan.isCluster:
			g.isOpen = true
			h.keepSessions(g)
		default:
			g.isOpen = true
		}
	})
}

func (h *history) restartLater(n *node) {
	endDelay := h.delay()
	h.work("restart "+n.Name, func(a *actor) {
		a.sleep(h.between(10*time.Millisecond, 8*time.Second))
		if a.await(patience, func() bool { return !n.isLate }); n.isGone {
			endDelay()
		} else {
			h.start(n, endDelay)
		}
	})
}

func (h *history) kill(n *node) {
	g := n.gateway
	if !g.IsAlive() {
		return
	}
	h.logf("%s IS KILLED", n.Name)
	h.eachKernel(g, func(_ *sessionModel, k *kernels.Kernel) {
		h.reach(fmt.Sprint("a kill of a session that is ", k.View().State))
		for _, cell := range k.Cells() {
			h.logf("%s is %s", h.cellOf(cell.Code).name, cell.Stage)
			h.reach(fmt.Sprint("a kill of a cell that is ", cell.Stage))
		}
	})
	h.loseMailboxes(g)
	g.isKilled = true
	g.Kill()
	g.lease.end()
	h.restartLater(n)
}

// stop is in the order of the server's own.
func (h *history) stop(a *actor, g *gateway, hibernate bool) error {
	defer h.delay()()
	h.logf("%s stops, hibernating: %t", g.node.Name, hibernate)
	g.isStopping = true
	a.await(patience, func() bool { return len(g.busy) == 0 })
	err := a.ask(g, func() error { return g.Stop(hibernate) })
	h.logf("%s has stopped: %v", g.node.Name, err)
	if g.lease.end(); h.plan.isCluster { // its mailboxes end with it
		h.loseMailboxes(g)
	}
	return err
}

func (h *history) eachKernel(g *gateway, visit func(*sessionModel, *kernels.Kernel)) {
	for _, s := range h.sessions {
		if g.isOpen && !s.isDeleted {
			if k := g.Manager.Find(s.id); k != nil && k.Err() == nil {
				visit(s, k)
			}
		}
	}
}

func (h *history) watchStates(g *gateway) {
	h.eachKernel(g, func(s *sessionModel, k *kernels.Kernel) {
		h.checkTrail(g, k)
		if before, now := g.states[s.id], k.View().State; now != before {
			g.states[s.id] = now
			h.logf("%s is %s", s.name, now)
			if before != "" {
				h.reach(fmt.Sprint("a session that goes from ", before, " to ", now))
			}
		}
	})
}

// find gives the session where a request would reach it, if that is anywhere just now.
func (h *history) find(s *sessionModel) (*gateway, *kernels.Kernel) {
	for _, g := range h.serving() {
		if k, err := g.Manager.Get(tenant, s.id); err == nil && k.Err() == nil {
			return g, k
		}
	}
	return nil, nil
}

// request reaches a session as a face does, and waits while it moves or has no gateway. It
// reports false if the session was deleted first.
func (h *history) request(a *actor, s *sessionModel, serve func(g *gateway, k *kernels.Kernel, leave func())) bool {
	var g *gateway
	var k *kernels.Kernel
	var leave func()
	if !a.await(patience, func() bool {
		if g, k = h.find(s); k != nil {
			leave, _ = k.Enter() // nil while it is sealed
		}
		return leave != nil || s.mayBeDeleted
	}) {
		h.failf("the session %s is nowhere", s.name)
	}
	if leave == nil {
		return false
	}
	defer leave()
	serve(g, k, leave)
	return true
}

// noPeers will do, since no tenant has a quota, and no session a recording.
type noPeers struct{}

func (noPeers) Elsewhere(string) []kernels.View { return nil }

func (noPeers) ShareRecording(context.Context, string, string) (kernels.View, error) {
	return kernels.View{}, kernels.ErrNotFound
}
