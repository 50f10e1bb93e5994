//go:build !race

package simulation

import (
	"strings"
	"testing"
)

// A preempted goroutine lets another that the same turn woke go first, which changes about
// one history in a hundred. An order that the core takes from a map or a select changes far
// more. The race detector shuffles goroutines on purpose, so nothing replays under it.
func TestASeedReplays(t *testing.T) {
	dir, count, parted := t.TempDir(), max(1, *histories/25), 0
	for seed := *first; seed < *first+count; seed++ {
		once, again := play(t, dir, seed).tell(false), play(t, dir, seed).tell(false)
		at := 0
		for at < min(len(once), len(again)) && once[at] == again[at] {
			at++
		}
		if at < max(len(once), len(again)) {
			parted++
			t.Logf("the runs of seed %d part after\n%s\nThe first goes on with\n%s\nand the second with\n%s", seed, strings.Join(once[max(0, at-5):at], "\n"),
				strings.Join(once[at:min(len(once), at+3)], "\n"), strings.Join(again[at:min(len(again), at+3)], "\n"))
		}
	}
	if parted > 1+count/10 {
		t.Errorf("%d of %d seeds do not replay", parted, count)
	}
}
