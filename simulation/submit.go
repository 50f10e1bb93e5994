package simulation

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/kernels/machine/fake"
)

const maxTries = 4

// randomCell makes a cell with any behaviour that its kind of sender can ask for.
func (h *history) randomCell(s *sessionModel, isNotebook bool) *cellModel {
	c := h.newCell(s)
	c.isNotebook, c.isAtomic, c.hasKey = isNotebook, !isNotebook && h.chance(0.25), !isNotebook && h.chance(0.4)
	middle := pick(h, "", "", fmt.Sprint("sleep ", h.between(time.Millisecond, 3*time.Second)), fmt.Sprint("sleep ", h.between(time.Second, 12*time.Second)))
	switch lot := h.random.IntN(100); {
	case lot < 8 && !isNotebook:
		c.timeout = h.between(time.Millisecond, 15*time.Second)
	case lot < 18 && !isNotebook:
		c.timeout, middle = h.between(2*time.Second, 40*time.Second), "sleep 5m"
	case lot < 25 && !isNotebook:
		middle = "input answer;" + middle
	}
	switch lot := h.random.IntN(100); {
	case lot < 6:
		c.isStubborn, middle = true, "ignore;"+middle
	case lot < 25:
		middle = "finally 1s;" + middle
	}
	switch lot := h.random.IntN(100); {
	case lot < 12 || (c.isAtomic && lot < 50):
		c.ending = "fail"
	case lot >= 95:
		c.ending = "crash"
	case c.isAtomic && lot >= 60:
	case c.isAtomic || lot < 22:
		c.ending = "%checkpoint " + h.newCheckpointName()
	case lot < 32 && len(s.checkpoints) > 0:
		c.ending = "%rollback " + pick(h, s.checkpoints...).name
		s.rollbacks++
	}
	c.write(pick(h, "", "", "", "", "", "fill 3;", "fill 3;", "thread;") + middle)
	return c
}

func (h *history) submit(a *actor, s *sessionModel) {
	c := h.randomCell(s, false)
	if c.hasKey && h.chance(0.3) {
		h.work("retry "+c.name, func(a *actor) {
			a.sleep(h.between(time.Millisecond, 10*time.Second))
			h.execute(a, c)
		})
	}
	h.execute(a, c)
}

// execute sends a cell and waits for its answer, as a client does: when its connection
// breaks, it repeats a request that has a key, and asks after one whose id it knows.
func (h *history) execute(a *actor, c *cellModel) {
	var id string
	for tries, isDone := 0, false; !isDone && tries < maxTries; tries++ {
		if !h.request(a, c.session, func(g *gateway, k *kernels.Kernel, leave func()) {
			var w *kernels.Watch
			var heard output
			err := kernels.ErrNotFound
			if tries == 0 || c.hasKey {
				w, err = h.send(a, g, k, c, &heard)
			} else if w, _ = k.Watch(id); w != nil {
				err = nil
			}
			// A caller that doesn't wait gets a 202 first.
			if err == nil && id == "" && h.chance(0.5) {
				if err = a.ask(g, func() error { return w.Stored(h.ctx) }); err == nil {
					h.logf("%s is accepted", c.name)
					id, c.isAccepted = w.ID(), true
					leave()
				}
			}
			if err == nil {
				err = h.awaitAnswer(a, g, w, c, &heard)
			}
			if isDone = !errors.Is(err, fake.ErrKilled) && k.Err() == nil; err != nil {
				h.logf("%s has no result: %v", c.name, err)
			}
			isDone = isDone || err == nil
		}) {
			return
		}
	}
}

func (h *history) send(a *actor, g *gateway, k *kernels.Kernel, c *cellModel, heard *output) (w *kernels.Watch, err error) {
	submission := kernels.Submission{Code: c.code, Timeout: c.timeout, Atomic: c.isAtomic, Inputs: []string{"42"}, Observe: heard.observe}
	if c.hasKey {
		submission.Key = c.name
	}
	if c.submitted.IsZero() {
		c.submitted = time.Now()
	} else {
		h.reach("a retry of a key")
	}
	h.logf("%s is submitted to %s, atomic: %t, key: %t, timeout: %s: %s", c.name, c.session.name, c.isAtomic, c.hasKey, c.timeout, c.code)
	err = a.ask(g, func() (err error) { w, err = k.Submit(submission); return err })
	return w, err
}

func (h *history) awaitAnswer(a *actor, g *gateway, w *kernels.Watch, c *cellModel, heard *output) error {
	var result kernels.Result
	if err := a.ask(g, func() (err error) { result, err = w.Wait(h.ctx); return err }); err != nil {
		return err
	}
	e := result.Execution
	h.logf("%s is answered: number %d, %s, state %s %s", c.name, e.Number, e.Status, result.Fate, errorOf(e))
	if c.session.mayBeDeleted || isRefusal(e) {
		return nil
	}
	h.reach("an answer whose state is " + string(result.Fate))
	c.isAccepted, c.seen = true, append(c.seen, heard.lines()...)
	h.hear(c, e, result.Fate)
	return nil
}

// output is what a caller has seen a cell print.
type output struct {
	mu   sync.Mutex
	text string
}

func (o *output) observe(m *wire.Message) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if wire.Text(m.Content, "name") == "stdout" {
		o.text += wire.Text(m.Content, "text")
	}
}

func (o *output) lines() []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return linesOf(o.text)
}

func linesOf(text string) []string {
	return slices.DeleteFunc(strings.Split(text, "\n"), func(line string) bool { return line == "" })
}

func (h *history) cancel(a *actor, s *sessionModel) {
	h.request(a, s, func(g *gateway, k *kernels.Kernel, _ func()) {
		view := pick(h, k.Cells()...)
		c := h.cellOf(view.Code)
		watch, isUnanswered := k.Watch(view.ID)
		if c == nil || !isUnanswered {
			return
		}
		h.logf("%s is to be cancelled while %s", c.name, view.Stage)
		err := a.ask(g, func() error {
			watch.Cancel()
			return watch.Stored(h.ctx)
		})
		if h.logf("the cancel of %s ends: %v", c.name, err); err != nil {
			return
		}
		h.reach(fmt.Sprint("a cancel of a cell that is ", view.Stage))
		switch c.isAccepted = true; view.Stage {
		case cells.Queued, cells.Saving:
			if c.isWithdrawn, c.isCancelled = true, true; !c.began.IsZero() && c.mayRun == 1 {
				h.failf("a cancel holds: %s has run, though it was withdrawn", c.name)
			}
		case cells.Sent:
			c.isCancelled = true
			h.expectSignal(c, "a cancel holds", time.Now())
		}
	})
}
