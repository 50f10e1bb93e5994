package simulation

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/machine/fake"
	"github.com/cellblock/cellblock/session"
)

// collectTime covers a collector that has to come back for a snapshot.
const collectTime = 3 * time.Minute

// finish stops the faults, and checks that all comes to rest as it should.
func (h *history) finish(a *actor) {
	h.logf("THE FAULTS END")
	h.faults.areOver = true
	h.awaitRest(a)
	for _, s := range h.liveSessions() {
		h.work("the last cell of "+s.name, func(a *actor) { h.checkSession(a, s) })
	}
	h.awaitRest(a)
	h.checkForks()
	h.faults.areChecked = true
	h.checkLeaks(a, h.faults.undestroyed)
	if len(h.faults.undestroyed) > 0 {
		for _, g := range h.serving() {
			h.work("the last restart of "+g.node.Name, func(a *actor) { h.stopAndStart(a, g) })
		}
		h.awaitRest(a)
	}
	for _, g := range h.serving() {
		for _, view := range g.Manager.ListHere(tenant) {
			if err := a.ask(g, g.Manager.Find(view.ID).Delete); err != nil {
				h.failf("%s can't be deleted: %v", view.ID, err)
			}
		}
	}
	h.checkLeaks(a, nil)
	if !a.await(collectTime, func() bool { return len(h.storedRecords())+len(h.blobs.Keys()) == 0 }) {
		h.failf("nothing leaks: all sessions are deleted, and there are %d records and the blobs %q", len(h.storedRecords()), h.blobs.Keys())
	}
	for _, g := range h.serving() {
		if err := h.stop(a, g, true); err != nil {
			h.failf("%s can't stop: %v", g.node.Name, err)
		}
	}
}

// awaitRest waits until every request has ended, and every session is at home with no cell unanswered.
func (h *history) awaitRest(a *actor) {
	var unrest string
	if !a.await(patience, func() bool { unrest = h.unrest(); return unrest == "" }) {
		h.failf("all ends once the faults do, but %s %q", unrest, h.trace.busy)
	}
}

func (h *history) unrest() string {
	if !h.isWhole() || time.Now().Before(later(h.faults.calm, h.faults.storeReturns)) {
		return "a node is away"
	}
	for _, g := range h.serving() {
		if ids := h.awaited(g); len(ids) > 0 {
			return ids[0] + " is parked"
		}
	}
	for _, s := range h.sessions {
		switch _, k := h.find(s); {
		case k == nil && !s.mayBeDeleted:
			return s.name + " is nowhere"
		case k == nil:
		case s.isDeleted:
			return s.name + " was deleted, and is back"
		case len(k.Cells()) > 0:
			return s.name + " has a cell that is " + string(k.Cells()[0].Stage) + ": " + k.Cells()[0].Code
		case s.notebook != nil && s.notebook.client == nil && !s.mayBeDeleted && !h.faults.areChecked:
			return "the notebook of " + s.name + " is away"
		}
	}
	if h.working > 0 {
		return "requests are under way"
	}
	return ""
}

// checkSession runs one more cell, which shows the state, and then holds the history against every cell.
func (h *history) checkSession(a *actor, s *sessionModel) {
	var last *cellModel
	for tries := 0; last == nil || last.answer == nil || last.answer.status != session.StatusOK; tries++ {
		if tries == maxTries {
			h.failf("%s runs no cell, though the faults have ended", s.name)
			return
		}
		if _, k := h.find(s); k.View().State == kernels.StateDead {
			if later(s.rewound, later(s.lost, h.faults.harm)).IsZero() && !slices.ContainsFunc(h.cells, (*cellModel).mayRewind) {
				h.failf("%s is dead without a cause: %s", s.name, k.View().Dead)
			}
			h.restart(a, s)
		}
		last = h.newCell(s)
		last.write("")
		h.execute(a, last)
	}
	entries := h.audit(a, s)
	if entries == nil {
		h.failf("the history of %s can't be read", s.name)
	}
	for _, c := range filter(h.cells, func(c *cellModel) bool { return c.session == s && !c.submitted.IsZero() }) {
		isKept := slices.ContainsFunc(entries, func(e entry) bool { return e.cell == c })
		hasSurvived := isKept || c.crashes == 0
		switch {
		case !isKept && c.isAccepted:
			h.failf("the history keeps every answer: %s was accepted, and is not there", c.name)
		case !isKept && !c.began.IsZero() && s.lost.Before(c.submitted):
			h.failf("the history keeps every answer: %s has run, and is not there", c.name)
		case c.isNotebook && len(c.replies) == 0 && hasSurvived && !c.mayMissReply:
			h.failf("one answer a cell: the notebook has no reply to %s", c.name)
		}
	}
	_, k := h.find(s)
	for _, point := range s.checkpoints {
		isThere := slices.ContainsFunc(k.View().Checkpoints, func(other session.Checkpoint) bool { return other.Name == point.name })
		if !isThere && (point.isShared || s.lost.IsZero()) {
			h.failf("%s has lost its checkpoint %s", s.name, point.name)
		}
	}
}

// checkForks counts what has come of requests whose callers got no forks.
func (h *history) checkForks() {
	var views []kernels.View
	for _, g := range h.serving() {
		views = append(views, g.Manager.ListHere(tenant)...)
	}
	for _, f := range filter(h.forkings, func(f *forking) bool { return f.err != nil }) {
		count := len(filter(views, func(view kernels.View) bool {
			return view.Parent != nil && view.Parent.Session == f.parent.id && !view.Created.Before(f.began) && !view.Created.After(f.ended)
		}))
		// A caller whose gateway or lease went can't be told how it ended.
		isUnknown := errors.Is(f.err, fake.ErrKilled) || (h.plan.isCluster && !errors.Is(f.err, context.DeadlineExceeded)) || h.faults.kills > 0
		if count > 0 && (count != f.count || !isUnknown) {
			h.failf("forks are all or none: %d of the %d forks of %s live on, after %v", count, f.count, f.parent.name, f.err)
		}
		if f.count > 1 && errors.Is(f.err, fake.ErrKilled) {
			h.reach("a kill among several forks")
		}
	}
}

// checkLeaks waits until each node has just the machines and snapshots that its sessions name.
func (h *history) checkLeaks(a *actor, excused []string) {
	for _, g := range h.serving() {
		var leak string
		if !a.await(collectTime, func() bool {
			named := slices.Clone(excused)
			for _, view := range g.Manager.ListHere(tenant) {
				named = append(append(named, view.Sandbox), view.AllSnapshots()...)
			}
			present := g.node.Host.Snapshots()
			for _, sandbox := range g.node.Host.Sandboxes() {
				present = append(present, sandbox.ID())
			}
			leak = ""
			if at := slices.IndexFunc(present, func(id string) bool { return !slices.Contains(named, id) }); at >= 0 {
				leak = present[at]
			}
			return leak == ""
		}) {
			h.failf("nothing leaks: no session on %s needs %s", g.node.Name, leak)
		}
	}
}
