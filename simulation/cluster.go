package simulation

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

// This file stands in for cluster.Node, which decides who owns a session, with leases in
// Redis and claims in the bucket. Departures and arrivals are the real cluster.Mover's.

const (
	// leaseMargin is how long after a lease's end others take the node for lost.
	leaseMargin = 2 * time.Second
	tendEvery   = 400 * time.Millisecond
)

// A lease is held for a term.
type lease struct {
	isHeld atomic.Bool
	term   context.Context
	cancel context.CancelFunc
}

func (l *lease) HoldsLease() bool { return l.isHeld.Load() }

func (l *lease) end() {
	if l.isHeld.Swap(false) {
		l.cancel()
	}
}

// A claim says who owns a session that has changed hands.
type claim struct {
	node  *node
	fence uint64
	// record is how the last owner that handed it over left it.
	record session.Record
	isGone bool
}

// keepSessions runs a gateway's sessions in each term of its lease, and pauses them between.
func (h *history) keepSessions(g *gateway) {
	endDelay := h.delay()
	h.spawn("keep "+g.node.Name, func(a *actor) {
		isUp := func() bool { return g.IsAlive() && !g.isStopping }
		for a.await(patience, func() bool { return !g.node.isCutOff || !isUp() }) && isUp() {
			g.lease.term, g.lease.cancel = context.WithCancel(h.ctx)
			g.lease.isHeld.Store(true)
			for endDelay(); g.lease.HoldsLease(); a.sleep(tendEvery) {
				for _, id := range h.awaited(g) {
					h.resolve(g, id)
				}
			}
			endDelay = h.delay()
			a.await(patience, func() bool { return len(g.busy) == 0 })
		}
		endDelay()
	})
}

// awaited lists the sessions that a gateway has parked, or has yet to receive.
func (h *history) awaited(g *gateway) []string {
	_, ids := g.Manager.IDs()
	for _, id := range slices.Sorted(maps.Keys(h.claims)) {
		if c := h.claims[id]; c.node == g.node && !c.isGone && !g.Manager.Has(id) && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

// withSession lets one thing at a time change a session's owner on a gateway.
func (h *history) withSession(g *gateway, id, what string, act func(a *actor, term context.Context)) {
	if g.busy[id] || !g.isServing() {
		return
	}
	g.busy[id] = true
	term, endDelay := g.lease.term, h.delay()
	h.work(what+" "+g.node.Name+" "+id, func(a *actor) {
		act(a, term)
		delete(g.busy, id)
		endDelay()
	})
}

// resolve resumes or receives a session that is the gateway's, and drops one that isn't.
func (h *history) resolve(g *gateway, id string) {
	h.withSession(g, id, "resolve", func(a *actor, term context.Context) {
		parked, isParked := g.Manager.Parked(id)
		c, how := h.claims[id], "resumption"
		var err error
		switch {
		case isParked && (c == nil || (c.node == g.node && c.fence == parked.Record.Fence())):
			err = a.ask(g, func() error { return g.mover.Resume(term, id) })
		case c == nil || c.node != g.node:
			how = "disowning"
			a.call(func() { g.Manager.Disown(id) })
		default:
			how = "arrival"
			claimed := *c
			err = a.ask(g, func() error { return receive(term, g, id, claimed) })
		}
		if h.logf("%s: the %s of %s ends: %v", g.node.Name, how, id, err); err == nil {
			h.reach("a session's " + how)
		}
		if errors.Is(err, kernels.ErrNotFound) || errors.Is(err, session.ErrNotFound) {
			a.call(func() { g.Manager.Disown(id) })
			if c != nil && c == h.claims[id] {
				c.isGone = true
			}
		}
	})
}

func receive(term context.Context, g *gateway, id string, c claim) error {
	g.Manager.Disown(id)
	if err := g.Book.WaitStored(term); err != nil {
		return err
	}
	record, err := g.Book.Record(term, id)
	if err != nil {
		return err
	}
	if c.record.Epoch > record.Epoch {
		record = c.record
	}
	return g.mover.Receive(term, record, c.fence)
}

func (h *history) otherThan(n *node) *node {
	return pick(h, filter(h.presentNodes(), func(other *node) bool { return other != n })...)
}

func (h *history) move(s *sessionModel) {
	g, _ := h.find(s)
	if g == nil {
		return
	}
	h.withSession(g, s.id, "move", func(a *actor, term context.Context) {
		grace := pick(h, 10*time.Millisecond, time.Second, 10*time.Second)
		h.logf("%s departs from %s, with %s of grace", s.name, g.node.Name, grace)
		var record session.Record
		err := a.ask(g, func() (err error) { record, err = g.mover.Depart(term, s.id, grace); return err })
		if h.logf("%s has departed: %v", s.name, err); err == nil && term.Err() == nil {
			h.claims[s.id] = &claim{node: h.otherThan(g.node), fence: record.Fence() + 1, record: record}
			h.reach("a session's departure")
		}
	})
}

// cutOff has a node lose its lease for a while, and maybe its sessions.
func (h *history) cutOff(a *actor, g *gateway, isLost bool) {
	n := g.node
	defer h.delay()()
	h.logf("%s IS CUT OFF", n.Name)
	n.isCutOff, g.busy["pause"] = true, true
	g.lease.end()
	h.work("pause "+n.Name, func(a *actor) {
		a.call(g.Manager.Pause)
		delete(g.busy, "pause")
	})
	if a.sleep(h.between(10*time.Millisecond, leaseMargin)); isLost {
		a.sleep(leaseMargin)
		h.takeOver(n)
		a.sleep(h.between(10*time.Millisecond, 5*time.Second))
	}
	h.logf("%s is in touch again", n.Name)
	n.isCutOff = false
	h.reach("a pause")
}

// lose kills a node for so long that it is lost. It comes back with its disk, or another replaces it.
func (h *history) lose(a *actor, g *gateway) {
	n := g.node
	n.isLate = true
	h.kill(n)
	if n.isGone = h.chance(0.5); n.isGone {
		for _, sandbox := range n.Host.Sandboxes() {
			sandbox.Kill(errHostFailed)
		}
		h.addNode()
	}
	a.sleep(leaseMargin)
	h.takeOver(n)
	n.isLate = false
}

func (h *history) takeOver(lost *node) {
	heir := h.otherThan(lost)
	h.logf("%s IS LOST, and %s is its heir", lost.Name, heir.Name)
	for _, record := range h.storedRecords() {
		c := h.claims[record.ID]
		if c == nil && record.Node == lost.Name {
			c = &claim{node: lost, fence: record.Fence()}
		}
		if c != nil && c.node == lost {
			h.claims[record.ID] = &claim{node: heir, fence: c.fence + 1, record: c.record}
			h.loseSession(record.ID)
			h.reach("a takeover")
		}
	}
}

// storedRecords looks into the store without a gateway.
func (h *history) storedRecords() (records []session.Record) {
	stored, _ := h.store.Records(h.ctx) // only its gate fails
	for _, data := range stored {
		var record session.Record
		if err := json.Unmarshal(data, &record); err != nil {
			h.failf("the store has a damaged record: %v", err)
		}
		h.checkBounded(record, len(data))
		records = append(records, record)
	}
	return records
}
