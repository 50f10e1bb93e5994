package kernels

import (
	"testing"

	"github.com/cellblock/cellblock/session"
)

func TestAStartingSessionCountsUntilItGivesUp(t *testing.T) {
	m := &Manager{ledger: ledger{awake: map[*Kernel]int64{}}}
	k := &Kernel{m: m, ctx: t.Context(), phase: booting}
	m.kernels = map[string]*Kernel{"starting": k}
	expect := func(when string, want int64) {
		t.Helper()
		if m.sampleAll(); m.liveMemory.Load() != want {
			t.Errorf("%s it counts for %d bytes, want %d", when, m.liveMemory.Load(), want)
		}
	}
	expect("before it is admitted", 0)
	if err := m.admit(t.Context(), k, session.Record{}); err != nil {
		t.Fatal(err)
	}
	expect("while it starts", newcomerBytes)
	k.become(dead)
	expect("after a failed start", 0)
}
