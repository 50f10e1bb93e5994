package kernels

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/cellblock/cellblock/session"
)

func TestOnlyTheOldestDisplacedCheckpointGoesAndOnlyAtTheLimit(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var points []session.Checkpoint
	for i := range 2000 {
		point := session.Checkpoint{ID: fmt.Sprint(i), Name: fmt.Sprint("name", random.IntN(1+i/20))}
		if !hasRoomFor(points, point.Name) {
			if len(points) != maxCheckpoints || slices.ContainsFunc(points, isDisplaced) {
				t.Fatalf("step %d was refused with room left: %v", i, points)
			}
			points = points[1:]
			continue
		}
		want := slices.Clone(points)
		if len(want) == maxCheckpoints {
			at := slices.IndexFunc(want, func(old session.Checkpoint) bool { return isDisplaced(old) || old.Name == point.Name })
			want = slices.Delete(want, at, at+1)
		}
		points = withCheckpoint(points, point)
		if !slices.EqualFunc(points, append(want, point), func(a, b session.Checkpoint) bool { return a.ID == b.ID }) ||
			slices.IndexFunc(points, isNamed(point.Name)) != len(points)-1 {
			t.Fatalf("step %d gave %v", i, points)
		}
	}
}

func TestUndoPointsGoBeforeDisplacedCheckpointsAndNeverTakeOneAlong(t *testing.T) {
	record := session.Record{
		Checkpoints: []session.Checkpoint{{Snapshot: "both", FormerName: "safe", Created: time.Unix(1, 0)}},
		Recovery:    &session.Checkpoint{Snapshot: "recovery"},
	}
	for i, id := range []string{"", "both", "old", "recovery", "new"} {
		record.Undo.Points = append(record.Undo.Points, session.UndoPoint{Snapshot: id, CreatedUnix: int64(1000 * i)})
	}
	withLayer := func(_ session.Record, id string) parts { return parts{id: 10, "layer": 1000} }
	for what, want := range map[sparing]string{onlyPoints: "[old new] 20", allSpare: "[old new both] 30"} {
		if got := fmt.Sprint(spareSnapshots([]session.Record{record}, 99, what, withLayer)); got != want {
			t.Errorf("it gave %s, want %s", got, want)
		}
	}
}

func TestSpareSnapshotsAreTheOldestThatNothingElseNeeds(t *testing.T) {
	was := func(id string, at int64) session.Checkpoint {
		return session.Checkpoint{Snapshot: id, FormerName: "safe", Created: time.Unix(at, 0)}
	}
	records := []session.Record{
		{Checkpoints: []session.Checkpoint{was("forked", 1), was("named too", 2), was("b", 5), was("b", 6), {Snapshot: "named too"}}},
		{Checkpoints: []session.Checkpoint{was("a", 3), was("c", 7)}, Recovery: &session.Checkpoint{Snapshot: "forked"}},
	}
	for wanted, want := range map[int64]string{0: "[] 0", 10: "[a] 10", 11: "[a b] 20", 99: "[a b c] 30"} {
		if got := fmt.Sprint(spareSnapshots(records, wanted, allSpare, func(_ session.Record, id string) parts { return parts{id: 10} })); got != want {
			t.Errorf("for %d bytes: %s, want %s", wanted, got, want)
		}
	}
}
