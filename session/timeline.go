package session

import (
	"slices"
	"sort"
)

// RolledBackTo returns the timeline after a rollback to a checkpoint that was
// taken at earlier. Numbers go on from t.Last.
func (t Timeline) RolledBackTo(earlier Timeline) Timeline {
	undone := slices.Clone(earlier.Undone)
	if t.Last > earlier.Last {
		if last := len(undone) - 1; last >= 0 && undone[last].To == earlier.Last {
			undone[last].To = t.Last
		} else {
			undone = append(undone, Span{earlier.Last + 1, t.Last})
		}
	}
	return Timeline{Last: t.Last, Undone: undone}
}

// IsUndone reports whether a rollback took the execution back.
func (t Timeline) IsUndone(number uint64) bool {
	i := sort.Search(len(t.Undone), func(i int) bool { return t.Undone[i].To >= number })
	return i < len(t.Undone) && t.Undone[i].From <= number
}
