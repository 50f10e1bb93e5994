package simulation

import (
	"strings"
	"time"

	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/kernelstest"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/kernels/machine/fake"
)

// maxKills keeps a history from being all restarts.
const maxKills = 5

// A fault is what befalls a call.
type fault string

const (
	fails      fault = "fails"
	failsAfter fault = "takes effect and fails"
	stalls     fault = "stalls"
	crashes    fault = "finds that the kernel has just crashed"
	kills      fault = "meets a kill"
)

// faults are what the model may excuse things by.
type faults struct {
	// areOver is set for the end of a history, and areChecked once only leaks are left to look for.
	areOver, areChecked bool
	kills               int
	// storeReturns is the end of the latest outage.
	storeReturns time.Time
	// calm is when the last thing ended that can delay a signal, and delays counts those that go on.
	calm   time.Time
	delays int
	// harm is the last time that a machine, or a node, failed in a way that can cost a session its state.
	harm time.Time
	// brokenLink is the last time that a link broke.
	brokenLink time.Time
	// undestroyed has the machines that a gateway failed to destroy. Its next start sweeps them.
	undestroyed []string
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// delay notes that signals may be held up until its end is called.
func (h *history) delay() (end func()) {
	h.faults.delays++
	return func() {
		h.faults.delays--
		h.faults.calm = later(h.faults.calm, time.Now())
	}
}

// A kind is a class of calls.
type kind int

const (
	machineCall kind = iota
	linkCall
	storeCall
	journalCall
)

var longestCall = [...]time.Duration{
	machineCall: 400 * time.Millisecond, linkCall: 3 * time.Millisecond, storeCall: 30 * time.Millisecond, journalCall: 10 * time.Millisecond,
}

func kindOf(op fake.Op) kind {
	switch op {
	case kernelstest.Flush:
		return journalCall
	case kernelstest.ReadStore, kernelstest.WriteStore, kernelstest.ReadBlob, kernelstest.WriteBlob:
		return storeCall
	case fake.ToGuest, fake.FromGuest, fake.Attach, fake.StartKernel, fake.Interrupt, fake.Ask:
		return linkCall
	}
	return machineCall
}

// planCall decides how long a call takes, and what befalls it.
func (h *history) planCall(w *waiter) {
	p, kind := h.plan, kindOf(w.call.Op)
	latency := h.between(20*time.Microsecond, longestCall[kind])
	weight, failure := 2.0, [...]float64{machineCall: p.failMachine, linkCall: p.failLink, storeCall: p.failStore, journalCall: 0}[kind]
	switch op := w.call.Op; op {
	case fake.FromGuest, kernelstest.ReadStore, kernelstest.WriteStore:
		weight = 1
	case kernelstest.Flush, fake.ToGuest:
	default: // the rest are few, and each is in the middle of an operation
		if weight = 12; op == fake.Interrupt || op == fake.StartKernel || op == kernelstest.ReadBlob || op == fake.CopyFiles || op == fake.Secure {
			weight, failure = 50, 2*failure
		}
		if kind == linkCall {
			failure *= 8
		}
	}
	switch {
	case h.faults.areOver:
	case h.faults.kills < maxKills && h.chance(p.kill*weight):
		w.fault = kills
		h.faults.kills++
	case (w.call.Op == fake.Pause || w.call.Op == fake.Save) && h.chance(p.crash):
		w.fault = crashes
	case h.chance(failure):
		w.fault = pick(h, fails, failsAfter)
	case h.chance(p.stall * weight):
		w.fault, latency = stalls, h.between(time.Second, 2*time.Minute)
	}
	w.due = time.Now().Add(latency)
	if w.fault == stalls {
		h.logf("  %s: %s begins to stall", w.call.Node, w)
		h.faults.calm = later(h.faults.calm, w.due)
		h.reach("a stall in " + string(w.call.Op))
		if kind != storeCall {
			h.faults.harm = later(h.faults.harm, w.due)
		}
	}
}

// decideCall gives a call its outcome, when its time has come.
func (h *history) decideCall(w *waiter) fake.Outcome {
	n, kind, now := h.node(w.call.Node), kindOf(w.call.Op), time.Now()
	if kind == storeCall && w.fault == "" && (now.Before(h.faults.storeReturns) || n.isCutOff) {
		w.fault = fails
	}
	if h.faults.areOver && w.fault == kills { // it was decided before they ended
		w.fault = ""
	}
	h.logf("  %s: %s %s", n.Name, w, w.fault)
	h.watchStates(n.gateway)
	switch w.fault {
	case "", stalls:
		return fake.Proceed
	case crashes:
		h.crashBefore(n, w.call)
		return fake.Proceed
	case kills:
		h.reach("a kill in " + string(w.call.Op))
		h.kill(n)
		return fake.Fail
	}
	h.reach("a failure of " + string(w.call.Op))
	h.faults.calm = later(h.faults.calm, now)
	switch op := w.call.Op; {
	case op == fake.Destroy:
		h.faults.undestroyed = append(h.faults.undestroyed, w.call.Subject)
	case op == fake.Resume || op == fake.Thaw: // the machine is silent until it is given up, and so is a restart in it
		h.faults.calm = later(h.faults.calm, now.Add(machine.AnswerTimeout+machine.BootTimeout))
		h.faults.harm = later(h.faults.harm, h.faults.calm)
	case kind == linkCall:
		h.faults.brokenLink = now
	case kind == machineCall && op != fake.RemoveSnapshot:
		h.faults.harm = later(h.faults.harm, now)
	}
	if w.fault == failsAfter {
		return fake.FailAfter
	}
	return fake.Fail
}

// crashBefore ends the kernel of the session that a call is about.
func (h *history) crashBefore(n *node, call fake.Call) {
	h.eachKernel(n.gateway, func(s *sessionModel, k *kernels.Kernel) {
		if sandbox := n.Host.Sandbox(call.Subject); sandbox != nil && k.View().Sandbox == call.Subject && !sandbox.IsPaused() {
			h.reach("a crash before " + string(call.Op))
			s.rewind()()
			sandbox.Crash()
		}
	})
}

func (w *waiter) String() string {
	return strings.Join(strings.Fields(strings.Join([]string{string(w.call.Op), w.call.Subject, w.call.Detail, w.caller}, " ")), " ")
}
