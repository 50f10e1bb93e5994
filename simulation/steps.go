package simulation

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/machine"
)

var errHostFailed = errors.New("the sandbox ended: its host failed")

// A step is something that a user or the world may do next. It runs as an actor, with a session picked at random.
type step struct {
	name   string
	weight int
	// isBasic is in every history.
	isBasic, needsCluster, needsUndo bool
	do                               func(*history, *actor, *sessionModel)
}

var steps = []step{
	{name: "submit", weight: 30, isBasic: true, do: (*history).submit},
	{name: "notebook", weight: 12, do: (*history).runInNotebook},
	{name: "drop", weight: 3, do: (*history).dropNotebook},
	{name: "cancel", weight: 5, do: (*history).cancel},
	{name: "interrupt", weight: 2, do: (*history).interrupt},
	{name: "checkpoint", weight: 3, do: (*history).checkpoint},
	{name: "rollback", weight: 3, do: (*history).rollBack},
	{name: "undo", weight: 8, needsUndo: true, do: (*history).undo},
	{name: "before", weight: 3, needsUndo: true, do: (*history).rollBackBefore},
	{name: "fork", weight: 3, do: (*history).fork},
	{name: "hibernate", weight: 3, do: (*history).hibernate},
	{name: "restart", weight: 1, do: (*history).restart},
	{name: "audit", weight: 1, do: func(h *history, a *actor, s *sessionModel) { h.audit(a, s) }},
	{name: "create", weight: 3, isBasic: true, do: func(h *history, a *actor, _ *sessionModel) { h.create(a) }},
	{name: "delete", weight: 1, do: (*history).delete},

	{name: "crash", weight: 4, do: (*history).crash},
	{name: "outage", weight: 1, do: (*history).failStore},
	{name: "kill", weight: 2, do: onGateway(func(h *history, _ *actor, g *gateway) { h.kill(g.node) })},
	{name: "stop", weight: 2, do: onGateway((*history).stopAndStart)},
	{name: "move", weight: 5, needsCluster: true, do: func(h *history, _ *actor, s *sessionModel) { h.move(s) }},
	{name: "pause", weight: 2, needsCluster: true, do: onGateway(func(h *history, a *actor, g *gateway) { h.cutOff(a, g, h.isWhole() && h.chance(0.4)) })},
	{name: "lose", weight: 2, needsCluster: true, do: onGateway(func(h *history, a *actor, g *gateway) {
		if h.isWhole() {
			h.lose(a, g)
		}
	})},
}

func onGateway(do func(*history, *actor, *gateway)) func(*history, *actor, *sessionModel) {
	return func(h *history, a *actor, s *sessionModel) {
		if g, _ := h.find(s); g != nil {
			do(h, a, g)
		}
	}
}

// isWhole says that every node is at work, so that one that is lost has an heir.
func (h *history) isWhole() bool { return len(h.serving()) == len(h.presentNodes()) }

func (h *history) step() {
	s := pick(h, h.liveSessions()...)
	if s == nil {
		h.work("create", h.create)
		return
	}
	total := 0
	for _, weight := range h.plan.weights {
		total += weight
	}
	at, lot := 0, h.random.IntN(total)
	for ; lot >= h.plan.weights[at]; at++ {
		lot -= h.plan.weights[at]
	}
	h.work(fmt.Sprintf("%s %s (step %d)", steps[at].name, s.name, h.plan.steps), func(a *actor) { steps[at].do(h, a, s) })
}

// operate makes one request of a session, whose caller sometimes gives up. The error is
// ErrNotFound too if the session was deleted first.
func (h *history) operate(a *actor, s *sessionModel, what string, do func(context.Context, *kernels.Kernel) error) error {
	err := kernels.ErrNotFound
	h.request(a, s, func(g *gateway, k *kernels.Kernel, _ func()) {
		ctx := h.ctx
		if !h.faults.areOver && h.chance(0.1) {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, h.between(time.Millisecond, time.Second))
			defer cancel()
		}
		h.logf("%s: %s is asked for", s.name, what)
		err = a.ask(g, func() error { return do(ctx, k) })
		h.logf("%s: %s ends: %v", s.name, what, err)
	})
	return err
}

func (h *history) create(a *actor) {
	if !h.reserve(1) {
		return
	}
	defer h.reserve(-1)
	if !a.await(patience, func() bool { return len(h.serving()) > 0 }) {
		h.failf("no gateway serves")
		return
	}
	g := pick(h, h.serving()...)
	h.logf("%s is asked for a session", g.node.Name)
	var k *kernels.Kernel
	if err := a.ask(g, func() (err error) { k, err = g.Manager.Create(h.ctx, kernels.Options{Tenant: tenant}); return err }); err != nil {
		h.logf("no session is created: %v", err)
		return
	}
	h.logf("%s is created", h.addSession(k.ID()).name)
}

func (h *history) delete(a *actor, s *sessionModel) {
	h.audit(a, s)
	h.request(a, s, func(g *gateway, k *kernels.Kernel, _ func()) {
		s.mayBeDeleted = true
		h.logf("%s: a delete is asked for", s.name)
		err := a.ask(g, k.Delete)
		if h.logf("%s: the delete ends: %v", s.name, err); err == nil {
			s.isDeleted = true
			h.reach("a delete")
		}
	})
}

func (h *history) interrupt(a *actor, s *sessionModel) {
	_ = h.operate(a, s, "an interrupt", func(_ context.Context, k *kernels.Kernel) error { return k.Interrupt() }) // it promises nothing
}

func (h *history) hibernate(a *actor, s *sessionModel) {
	if h.operate(a, s, "a hibernation", func(ctx context.Context, k *kernels.Kernel) error { return k.Hibernate(ctx) }) == nil {
		h.reach("a hibernation")
	}
}

func (h *history) restart(a *actor, s *sessionModel) {
	defer s.rewind()()
	if h.operate(a, s, "a restart", func(ctx context.Context, k *kernels.Kernel) error { return k.Restart(ctx) }) == nil {
		h.reach("a restart")
	}
}

func (h *history) newCheckpointName() string {
	h.checkpoints++
	return fmt.Sprint("k", h.checkpoints)
}

func (h *history) checkpoint(a *actor, s *sessionModel) {
	name := h.newCheckpointName()
	if h.operate(a, s, "the checkpoint "+name, func(ctx context.Context, k *kernels.Kernel) error {
		_, err := k.Checkpoint(ctx, name)
		return err
	}) == nil {
		s.checkpoints = append(s.checkpoints, checkpoint{name: name, at: time.Now(), isShared: true})
		h.reach("a checkpoint")
	}
}

func (h *history) rollBack(a *actor, s *sessionModel) {
	if len(s.checkpoints) == 0 {
		h.checkpoint(a, s)
		return
	}
	defer s.rewind()()
	to, asked := pick(h, s.checkpoints...), time.Now()
	s.rollbacks++
	if h.operate(a, s, "a rollback to "+to.name, func(ctx context.Context, k *kernels.Kernel) error { return k.Rollback(ctx, to.name) }) == nil {
		s.undoneFrom, s.undoneUntil = to.at, asked
		h.reach("a rollback")
	}
}

func (h *history) fork(a *actor, s *sessionModel) {
	options := kernels.ForkOptions{Count: 1 + h.random.IntN(3)}
	if s.isForking || !h.reserve(options.Count) {
		return
	}
	defer h.reserve(-options.Count)
	if h.chance(0.3) {
		options.Checkpoint = pick(h, s.checkpoints...).name
	} else if _, k := h.find(s); k != nil && h.chance(0.3) {
		options.Before = pick(h, k.Undoable()...)
	}
	f := &forking{parent: s, count: options.Count, began: time.Now()}
	s.isForking, h.forkings = true, append(h.forkings, f)
	var forks []*kernels.Kernel
	f.err = h.operate(a, s, fmt.Sprint("a fork into ", f.count), func(ctx context.Context, k *kernels.Kernel) (err error) {
		forks, err = k.Fork(ctx, options)
		return err
	})
	if s.isForking, f.ended = false, time.Now(); f.err != nil {
		return
	}
	for _, k := range forks {
		h.logf("%s is a fork of %s", h.addSession(k.ID()).name, s.name)
	}
	if h.reach("a fork"); options.Before != 0 {
		h.reach("a fork from before a cell")
	}
}

// crash ends a session's kernel, or its whole machine.
func (h *history) crash(_ *actor, s *sessionModel) {
	g, k := h.find(s)
	if k == nil {
		return
	}
	sandbox := g.node.Host.Sandbox(k.View().Sandbox)
	if sandbox == nil {
		return
	}
	s.rewind()()
	if h.chance(0.7) {
		h.logf("THE KERNEL OF %s CRASHES, in %s", s.name, sandbox.ID())
		sandbox.Crash()
		return
	}
	h.logf("THE MACHINE OF %s DIES, %s", s.name, sandbox.ID())
	h.faults.harm = later(h.faults.harm, time.Now())
	sandbox.Kill(pick(h, errHostFailed, machine.ErrOutOfMemory))
}

func (h *history) failStore(*actor, *sessionModel) {
	length := h.between(100*time.Millisecond, 10*time.Second)
	h.logf("THE STORE FAILS for %s", length)
	h.faults.storeReturns = later(h.faults.storeReturns, time.Now().Add(length))
	h.faults.calm = later(h.faults.calm, h.faults.storeReturns)
}

func (h *history) stopAndStart(a *actor, g *gateway) {
	hibernate := h.chance(0.6)
	if h.stop(a, g, hibernate) == nil {
		h.reach(fmt.Sprint("a stop, hibernating: ", hibernate))
	}
	if !g.isKilled {
		h.restartLater(g.node)
	}
}
