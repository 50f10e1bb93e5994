package simulation

import (
	"cmp"
	"context"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing/synctest"
	"time"

	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/kernels/machine/fake"
)

// maxWaits is many times what a history needs, and ends one that spins.
const maxWaits = 100_000

// An agenda has all that waits for its turn: gateways' calls, and actors.
type agenda struct {
	news chan struct{}

	mu      sync.Mutex
	arrived []*waiter
	events  []fake.Event

	// The rest is the loop's own.
	planned []*waiter // by due
	waits   int
}

// A waiter is a call, or else an actor.
type waiter struct {
	ctx   context.Context
	call  fake.Call
	actor string
	// caller tells apart calls that have no subject.
	caller string
	due    time.Time
	fault  fault
	turn   chan fake.Outcome
}

func (ag *agenda) wait(w *waiter) fake.Outcome {
	w.turn = make(chan fake.Outcome, 1)
	ag.mu.Lock()
	ag.arrived = append(ag.arrived, w)
	ag.mu.Unlock()
	wait.Wake(ag.news)
	select {
	case outcome := <-w.turn:
		return outcome
	case <-w.ctx.Done():
		return fake.Fail
	}
}

func (ag *agenda) gate(ctx context.Context, call fake.Call) fake.Outcome {
	w := &waiter{ctx: ctx, call: call}
	if call.Subject == "" {
		w.caller = callerName()
	}
	return ag.wait(w)
}

func (ag *agenda) note(event fake.Event) {
	ag.mu.Lock()
	defer ag.mu.Unlock()
	ag.events = append(ag.events, event)
	wait.Wake(ag.news)
}

// take gives what has come since the last turn, in an order that doesn't depend on which goroutine was first.
func (ag *agenda) take() ([]*waiter, []fake.Event) {
	ag.mu.Lock()
	defer ag.mu.Unlock()
	arrived, events := slices.DeleteFunc(ag.arrived, func(w *waiter) bool { return w.ctx.Err() != nil }), ag.events
	ag.arrived, ag.events = nil, nil
	slices.SortStableFunc(arrived, func(a, b *waiter) int {
		return cmp.Or(cmp.Compare(a.actor, b.actor), cmp.Compare(a.call.Node, b.call.Node), cmp.Compare(a.call.Op, b.call.Op),
			cmp.Compare(a.caller, b.caller), cmp.Compare(a.call.Subject, b.call.Subject), cmp.Compare(a.call.Detail, b.call.Detail))
	})
	slices.SortStableFunc(events, func(a, b fake.Event) int { return cmp.Compare(a.Machine, b.Machine) })
	return arrived, events
}

// loop gives one turn at a time, until the history ends or fails.
func (h *history) loop() {
	ag, timer := &h.agenda, time.NewTimer(0)
	for synctest.Wait(); h.ctx.Err() == nil && h.failure == ""; synctest.Wait() {
		arrived, events := ag.take()
		for _, event := range events {
			h.observe(event)
		}
		for _, w := range arrived {
			if w.actor == "" {
				h.planCall(w)
			}
			at, _ := slices.BinarySearchFunc(ag.planned, w.due, func(other *waiter, due time.Time) int { return cmp.Or(other.due.Compare(due), -1) })
			ag.planned = slices.Insert(ag.planned, at, w)
		}
		delay := patience
		if len(ag.planned) > 0 {
			delay = time.Until(ag.planned[0].due)
		}
		if delay <= 0 {
			h.giveTurn()
			continue
		}
		timer.Reset(delay)
		select {
		case <-timer.C:
		case <-ag.news:
		}
		if h.agenda.waits++; h.agenda.waits > maxWaits {
			h.failf("all ends once the faults do, but the history goes on: %s", h.unrest())
		}
	}
}

func (h *history) giveTurn() {
	w := h.agenda.planned[0]
	h.agenda.planned = slices.Delete(h.agenda.planned, 0, 1)
	switch {
	case w.ctx.Err() != nil:
	case w.actor != "":
		w.turn <- fake.Proceed
	default:
		w.turn <- h.decideCall(w)
	}
}

var (
	callerNames sync.Map
	corePackage = regexp.MustCompile(`/(kernels|cluster|session)\.`)
)

// callerName lists the functions of the core that a call comes from, innermost first.
func callerName() string {
	var stack [16]uintptr
	depth := runtime.Callers(5, stack[:])
	if name, found := callerNames.Load(stack); found {
		return name.(string)
	}
	var names []string
	for frames, more := runtime.CallersFrames(slices.Clone(stack[:depth])), true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if _, name, isMethod := strings.Cut(frame.Function, ")."); isMethod && corePackage.MatchString(frame.Function) {
			name, _, _ = strings.Cut(name, ".")
			names = append(names, name)
		}
	}
	name := strings.Join(slices.Compact(names), " < ")
	callerNames.Store(stack, name)
	return name
}

// An actor is a goroutine of the simulation's own. It may touch the history, except inside call.
type actor struct {
	h    *history
	name string
}

func (h *history) spawn(name string, act func(*actor)) {
	a := &actor{h, name}
	go func() {
		a.until(time.Time{})
		act(a)
	}()
}

// work is spawn for an actor that the history waits for.
func (h *history) work(name string, act func(*actor)) {
	h.working++
	h.trace.busy = append(h.trace.busy, name)
	h.spawn(name, func(a *actor) {
		act(a)
		h.working--
		h.trace.busy = slices.Delete(h.trace.busy, slices.Index(h.trace.busy, name), slices.Index(h.trace.busy, name)+1)
	})
}

func (a *actor) until(due time.Time) {
	if a.h.agenda.wait(&waiter{ctx: a.h.ctx, actor: a.name, due: due}); a.h.ctx.Err() != nil {
		runtime.Goexit()
	}
}

// sleep adds a little, so that no two things are due at the same instant.
func (a *actor) sleep(d time.Duration) { a.until(time.Now().Add(d + a.h.between(1, time.Millisecond))) }

// call does something that may block, and then waits for the actor's turn.
func (a *actor) call(f func()) {
	f()
	a.until(time.Time{})
}

// ask is call for a request to a gateway. If that has died meanwhile, no one hears its answer.
func (a *actor) ask(g *gateway, f func() error) (err error) {
	a.call(func() { err = f() })
	if g.isKilled {
		return fake.ErrKilled
	}
	return err
}

// await reports whether the condition came to hold in time.
func (a *actor) await(limit time.Duration, holds func() bool) bool {
	for began := time.Now(); !holds(); a.sleep(max(50*time.Millisecond, time.Since(began)/4)) {
		if time.Since(began) > limit {
			return false
		}
	}
	return true
}
