package fake

import (
	"context"
	"slices"
	"sync"
)

// Faults is a Gate that follows a test's rules. Its zero value lets every call proceed.
type Faults struct {
	mu    sync.Mutex
	rules []*Rule
}

// A Rule applies to the calls that match, until it is lifted.
type Rule struct {
	faults  *Faults
	pattern Call
	outcome Outcome
	isHold  bool
	lifted  chan struct{}
	// Guarded by the lock of faults.
	skips, times, hits int
}

// Fail fails the calls that match each field of pattern that is not empty.
func (f *Faults) Fail(pattern Call) *Rule { return f.add(&Rule{pattern: pattern, outcome: Fail}) }

// FailAfter has them take effect, and then fail.
func (f *Faults) FailAfter(pattern Call) *Rule {
	return f.add(&Rule{pattern: pattern, outcome: FailAfter})
}

// Hold makes them wait until the rule is lifted.
func (f *Faults) Hold(pattern Call) *Rule { return f.add(&Rule{pattern: pattern, isHold: true}) }

// Count lets them proceed, for the sake of the rule's Hits.
func (f *Faults) Count(pattern Call) *Rule { return f.add(&Rule{pattern: pattern}) }

func (f *Faults) add(r *Rule) *Rule {
	f.mu.Lock()
	defer f.mu.Unlock()
	r.faults, r.lifted, r.times = f, make(chan struct{}), -1
	f.rules = append(f.rules, r)
	return r
}

// Gate is the Gate.
func (f *Faults) Gate(ctx context.Context, call Call) Outcome {
	r := f.find(call)
	if r == nil {
		return Proceed
	}
	if r.isHold {
		select {
		case <-r.lifted:
		case <-ctx.Done():
			return Fail
		}
	}
	return r.outcome
}

func (f *Faults) find(call Call) *Rule {
	f.mu.Lock()
	defer f.mu.Unlock()
	fits := func(wanted, got string) bool { return wanted == "" || wanted == got }
	for _, r := range f.rules {
		p := r.pattern
		if r.hits == r.times || !fits(p.Node, call.Node) || !fits(string(p.Op), string(call.Op)) || !fits(p.Subject, call.Subject) || !fits(p.Detail, call.Detail) {
			continue
		}
		if r.skips--; r.skips < 0 {
			r.hits++
			return r
		}
	}
	return nil
}

// LiftAll lifts every rule.
func (f *Faults) LiftAll() { f.lift(func(*Rule) bool { return true }) }

func (f *Faults) lift(matches func(*Rule) bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.rules = slices.DeleteFunc(f.rules, func(r *Rule) bool {
		if matches(r) {
			close(r.lifted)
		}
		return matches(r)
	})
}

// Lift ends the rule, and lets the calls that it holds proceed.
func (r *Rule) Lift() { r.faults.lift(func(other *Rule) bool { return other == r }) }

// Once limits the rule to one call.
func (r *Rule) Once() *Rule {
	r.faults.mu.Lock()
	defer r.faults.mu.Unlock()
	r.times = 1
	return r
}

// After spares the first calls that match.
func (r *Rule) After(calls int) *Rule {
	r.faults.mu.Lock()
	defer r.faults.mu.Unlock()
	r.skips = calls
	return r
}

// Hits counts the calls that the rule has failed or held.
func (r *Rule) Hits() int {
	r.faults.mu.Lock()
	defer r.faults.mu.Unlock()
	return r.hits
}
