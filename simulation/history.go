// Package simulation proves the core by seeded histories, on fake machines and a fake clock. It
// is for tests alone. In each history users work on several sessions while gateways are killed,
// stopped and lost, and their calls fail and stall. The model (model.go, audit.go and end.go)
// knows what each user was told, and fails the history when the core breaks a promise.
//
// All that a gateway does outside its memory waits at a gate (agenda.go). One thing is let
// through at a time, once everything else is blocked, so the seed decides the history. What is left
// to Go is the order of goroutines that one turn wakes, which on one core rarely varies.
package simulation

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/cellblock/cellblock/kernels/machine/fake"
	"github.com/cellblock/cellblock/session/sessiontest"
)

const (
	// maxSessions at once is no more than two cores start in parallel, so that a seed replays on any machine.
	maxSessions = 4
	// patience is how long anything may take once the faults have stopped.
	patience = 30 * time.Minute
)

// A history is one seed's world. Only one actor runs at a time, or else the agenda's loop, so
// it needs no lock.
type history struct {
	dir    string
	random *rand.Rand
	plan   plan
	began  time.Time
	ctx    context.Context // ends with the history
	agenda agenda
	trace  trace
	// reached counts what the history has come by.
	reached map[string]int
	failure string

	world *fake.World
	store *sessiontest.Store
	blobs *sessiontest.Blobs
	nodes []*node
	// gateways are all that were ever started.
	gateways []*gateway
	claims   map[string]*claim
	faults   faults

	sessions []*sessionModel
	cells    []*cellModel
	forkings []*forking
	// working counts the actors that must end before the last checks.
	working     int
	checkpoints int
	// reserved counts the sessions that are being made.
	reserved int
}

// A plan is the mix of one history. Leaving out whole kinds of trouble lets the others go
// deep, and gives the model fewer excuses to allow.
type plan struct {
	isCluster bool
	steps     int
	// pace is the longest pause between two steps.
	pace                                time.Duration
	hibernateAfter, autoCheckpointAfter time.Duration
	undoSteps                           int
	// weights are those of the steps in steps.go.
	weights []int
	// These are chances for each call.
	kill, crash, stall, failMachine, failLink, failStore float64
}

func (h *history) makePlan() {
	p := plan{
		isCluster: h.chance(0.4), steps: 15 + h.random.IntN(30), pace: pick(h, 300*time.Millisecond, 2*time.Second, 5*time.Second),
		hibernateAfter: pick(h, 0, 0, 2*time.Second), autoCheckpointAfter: pick(h, 0, time.Second, time.Second, 20*time.Second), undoSteps: pick(h, 0, 2, 20, 20),
		kill: pick(h, 0, 0.003, 0.01), crash: pick(h, 0, 0, 0.15), stall: pick(h, 0, 0, 0.012),
		failMachine: pick(h, 0, 0, 0.04, 0.2), failLink: pick(h, 0, 0, 0.02), failStore: pick(h, 0, 0, 0.2),
	}
	for _, s := range steps {
		weight := s.weight * pick(h, 0, 1, 1, 3)
		if s.isBasic {
			weight = s.weight
		} else if (s.needsCluster && !p.isCluster) || (s.needsUndo && p.undoSteps*int(p.autoCheckpointAfter) == 0) {
			weight = 0
		}
		p.weights = append(p.weights, weight)
	}
	h.plan = p
}

// play runs the history, in a bubble.
func (h *history) play() {
	var end context.CancelFunc
	h.ctx, end = context.WithCancel(context.Background())
	h.began, h.agenda.news = time.Now(), make(chan struct{}, 1)
	h.world, h.store, h.blobs = &fake.World{Watch: h.agenda.note}, sessiontest.NewStore(), &sessiontest.Blobs{}
	h.makePlan()
	h.logf("%+v", h.plan)
	h.spawn("main", func(a *actor) {
		if h.addNode(); h.plan.isCluster {
			h.addNode()
		}
		h.work("create", h.create)
		for a.sleep(time.Second); h.plan.steps > 0; h.plan.steps-- {
			h.step()
			a.sleep(h.between(50*time.Microsecond, h.plan.pace))
		}
		h.finish(a)
		end()
	})
	h.loop()
	end()
	for _, g := range h.gateways {
		g.Kill()
	}
	time.Sleep(time.Hour) // any goroutine that is still there fails the bubble
}

// failf ends the history, once the present actor waits.
func (h *history) failf(format string, args ...any) {
	if h.failure == "" {
		h.failure = fmt.Sprintf(format, args...)
		h.logf("FAILED: %s", h.failure)
	}
}

func (h *history) reach(what string) { h.reached[what]++ }

func (h *history) chance(p float64) bool { return p > 0 && h.random.Float64() < p }

// between is as likely to give each order of magnitude.
func (h *history) between(least, most time.Duration) time.Duration {
	return time.Duration(float64(least) * math.Pow(float64(most)/float64(least), h.random.Float64()))
}

func pick[T any](h *history, choices ...T) (choice T) {
	if len(choices) > 0 {
		choice = choices[h.random.IntN(len(choices))]
	}
	return choice
}

func filter[T any](all []T, keeps func(T) bool) (kept []T) {
	for _, item := range all {
		if keeps(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
