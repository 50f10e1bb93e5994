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
func (t Timeline) IsUndone(number uint64) bool { return contains(t.Undone, number) }

// Until is the start of the timeline, up to an execution.
func (t Timeline) Until(last uint64) Timeline {
	at := firstReaching(t.Undone, last+1)
	undone := slices.Clip(t.Undone[:at])
	if at < len(t.Undone) && t.Undone[at].From <= last {
		undone = append(undone, Span{t.Undone[at].From, last})
	}
	return Timeline{Last: last, Undone: undone}
}

// LeadsTo reports whether another timeline begins with all of this one.
func (t Timeline) LeadsTo(other Timeline) bool { return t.commonPast(other) == t.Last }

// commonPast is the number up to which two timelines agree.
func (t Timeline) commonPast(other Timeline) uint64 {
	common, a, b := min(t.Last, other.Last), t.Undone, other.Undone
	for len(a) > 0 && len(b) > 0 && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	if len(a) > 0 && len(b) > 0 && a[0].From == b[0].From {
		return min(common, a[0].To, b[0].To)
	}
	for _, rest := range [][]Span{a, b} {
		if len(rest) > 0 {
			common = min(common, rest[0].From-1)
		}
	}
	return common
}

// The rest works on spans that are in order and apart.

// firstReaching finds the first span that ends at a number or later.
func firstReaching(spans []Span, number uint64) int {
	return sort.Search(len(spans), func(i int) bool { return spans[i].To >= number })
}

func contains(spans []Span, number uint64) bool {
	at := firstReaching(spans, number)
	return at < len(spans) && spans[at].From <= number
}

// including gives a new list with a number that spans lack.
func including(spans []Span, number uint64) []Span {
	from := firstReaching(spans, number)
	to, joined := from, Span{number, number}
	if from > 0 && spans[from-1].To+1 == number {
		from--
		joined.From = spans[from].From
	}
	if to < len(spans) && spans[to].From == number+1 {
		joined.To = spans[to].To
		to++
	}
	return slices.Concat(spans[:from], []Span{joined}, spans[to:])
}

func subtract(spans, holes []Span) (rest []Span) {
	for _, span := range spans {
		for _, hole := range holes[firstReaching(holes, span.From):] {
			if hole.From > span.To {
				break
			}
			if hole.From > span.From {
				rest = append(rest, Span{span.From, hole.From - 1})
			}
			span.From = hole.To + 1
		}
		if span.From <= span.To {
			rest = append(rest, span)
		}
	}
	return rest
}
