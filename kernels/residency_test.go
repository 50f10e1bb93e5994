package kernels

import (
	"errors"
	"math/rand/v2"
	"testing"
)

func residencyAfter(t *testing.T, path ...residence) *residency {
	t.Helper()
	r := &residency{}
	for _, next := range path {
		if !r.become(next) {
			t.Fatalf("%v is refused at %d", path, next)
		}
	}
	return r
}

func TestWhatEachResidenceAllows(t *testing.T) {
	type allowed struct{ listing, requests, jobs, cells bool }
	for name, c := range map[string]struct {
		path []residence
		want allowed
	}{
		"creating":       {nil, allowed{requests: true, jobs: true, cells: true}},
		"arriving":       {[]residence{arriving}, allowed{listing: true, requests: true, jobs: true}},
		"open":           {[]residence{open}, allowed{true, true, true, true}},
		"sealed":         {[]residence{open, sealed}, allowed{listing: true, jobs: true}},
		"leaving":        {[]residence{open, sealed, leaving}, allowed{listing: true}},
		"a move failed":  {[]residence{open, sealed, leaving, open}, allowed{true, true, true, true}},
		"closing":        {[]residence{open, closing}, allowed{listing: true, requests: true}},
		"deleted":        {[]residence{open, sealed, deleted}, allowed{requests: true, jobs: true, cells: true}},
		"paused at once": {[]residence{arriving, leaving}, allowed{listing: true}},
	} {
		r := residencyAfter(t, c.path...)
		got := allowed{listing: r.isListed(), jobs: r.mayStartJob(), cells: r.mayStartCell()}
		_, err := r.enter()
		if got.requests = err == nil; got != c.want {
			t.Errorf("%s allows %+v, not %+v", name, got, c.want)
		}
	}
}

func TestASealedSessionServesTheRequestsThatAreIn(t *testing.T) {
	r := residencyAfter(t, open)
	first, _ := r.enter()
	second, _ := r.enter()
	r.become(sealed)
	if _, err := r.enter(); !errors.Is(err, ErrMoved) {
		t.Errorf("a later request got %v", err)
	}
	first()
	if first(); !r.mayStartCell() || !r.mayWake() {
		t.Error("a request that is in can't be served")
	}
	if second(); r.mayStartCell() || r.mayWake() {
		t.Error("a cell can start after the last request has ended")
	}
}

func TestNoOrderOfChangesRevivesOrMovesWhatMustStay(t *testing.T) {
	for seed := range uint64(500) {
		random, r := rand.New(rand.NewPCG(seed, 0)), &residency{}
		var wasAdopted bool
		for range 12 {
			before, next := residence(r.now.Load()), residence(random.IntN(int(deleted)+1))
			if random.IntN(4) == 0 {
				if r.finishArrival(); before != arriving && !r.is(before) {
					t.Fatalf("seed %d: the end of an arrival changed %d", seed, before)
				}
				continue
			}
			isChanged := r.become(next)
			wasAdopted = wasAdopted || (isChanged && next == arriving)
			switch {
			case !isChanged && !r.is(before), isChanged && !r.is(next):
				t.Fatalf("seed %d: from %d to %d, the answer %t is wrong", seed, before, next, isChanged)
			case isChanged && (before == deleted || (before == closing && next != deleted) || next == creating):
				t.Fatalf("seed %d: %d came back as %d", seed, before, next)
			case isChanged && next == sealed && before != open:
				t.Fatalf("seed %d: a move began from %d", seed, before)
			case r.hasArrived.Load() != wasAdopted:
				t.Fatalf("seed %d: adopted is %t", seed, !wasAdopted)
			}
		}
	}
}
