//go:build !race

package simulation

import (
	"slices"
	"strings"
	"testing"
)

// A preempted goroutine lets another that the same turn woke go first, which changes about one run
// in a hundred, so each seed has a few tries. An order that the core takes from a map or a select
// changes every run. The race detector shuffles goroutines on purpose, so nothing replays under it.
func TestASeedReplays(t *testing.T) {
	const tries = 5
	dir := t.TempDir()
	for seed := *first; seed < *first+max(1, *histories/25); seed++ {
		var once []string
		again := play(t, dir, seed).tell(false)
		for try := 0; try < tries && !slices.Equal(once, again); try++ {
			once, again = again, play(t, dir, seed).tell(false)
		}
		at := 0
		for at < min(len(once), len(again)) && once[at] == again[at] {
			at++
		}
		if at < max(len(once), len(again)) {
			t.Errorf("the runs of seed %d part after\n%s\nOne goes on with\n%s\nand the next with\n%s", seed, strings.Join(once[max(0, at-5):at], "\n"),
				strings.Join(once[at:min(len(once), at+3)], "\n"), strings.Join(again[at:min(len(again), at+3)], "\n"))
		}
	}
}
