package memory

import (
	"math/rand/v2"
	"testing"

	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
)

func TestGVisorStillHasTheFlagThatIsRead(t *testing.T) {
	if isReleasing(new(pgalloc.MemoryFile)) {
		t.Error("an empty memory file is releasing")
	}
}

func TestARefusalAlwaysComesBeforeAKill(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 10_000 {
		l := levels{limit: 64<<20 + random.Uint64N(1<<(26+random.UintN(14)))}
		held := l.heldBack(random.Uint64N(l.limit))
		main, _ := l.ceiling(held, 4096, true)
		thread, _ := l.ceiling(held, 4096, false)
		between, _ := l.ceiling(l.limit, 1<<30, true)
		if main >= thread || thread > between || between >= l.kill() || l.kill() >= l.limit {
			t.Fatalf("with a limit of %d the levels are %d, %d, %d and %d", l.limit, main, thread, between, l.kill())
		}
	}
}

func TestWhoIsKilled(t *testing.T) {
	list := func(kernelMiB, otherMiB uint64) map[kernel.ThreadID]process {
		return map[kernel.ThreadID]process{
			2: {id: 2, session: 2, bytes: kernelMiB << 20, takesRefusals: true},
			9: {id: 9, session: 8, bytes: otherMiB << 20},
		}
	}
	fork := list(3900, 0)
	fork[9] = process{id: 9, parent: 2, session: 8, bytes: 3800 << 20}
	for name, c := range map[string]struct {
		before, now map[kernel.ThreadID]process
		want        kernel.ThreadID
	}{
		"a greedy command beside a large kernel": {list(3000, 100), list(3000, 900), 9},
		"a kernel that grows":                    {list(2000, 900), list(3000, 900), 2},
		"the largest, whoever grows":             {list(100, 3000), list(900, 3000), 9},
		"a fork, and not its parent":             {list(100, 0), fork, 9},
		"not a small bystander":                  {list(3900, 4), list(3900, 4), 2},
	} {
		v := victims{older: c.before}
		victim, isNew := v.next(c.now)
		if victim.id != c.want || !isNew || v.lastOf(victim.session) != c.want {
			t.Errorf("%s: %d was chosen", name, victim.id)
		}
		if _, isNew := v.next(c.now); isNew {
			t.Errorf("%s: another was chosen while the first was dying", name)
		}
	}
}
