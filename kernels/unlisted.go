package kernels

import (
	"context"
	"fmt"
	"slices"

	"github.com/cellblock/cellblock/session"
)

// gapName is the table's entry for what it lacks. As an entry, that follows the table
// into the store, snapshots and forks.
const gapName = "(unlisted variables)"

// The causes for which the host leaves variables out. They are stored.
const (
	overCount  = "count"
	overBytes  = "bytes"
	overReport = "report"
)

// A tableGap is what a variable table lacks.
type tableGap struct {
	// count is how many the kernel left out.
	count int64
	// cause is why the host left out others. It can't know when those are deleted.
	cause string
}

func gapOf(entry session.Variable) tableGap { return tableGap{entry.Size, entry.Type} }

func (g tableGap) entry() session.Variable {
	return session.Variable{Name: gapName, Kind: "unlisted", Type: g.cause, Size: g.count}
}

func (g tableGap) after(report variableReport) tableGap {
	if report.Unlisted != nil {
		g.count = max(0, *report.Unlisted)
	}
	if report.isTooLarge {
		g.cause = overReport
	}
	return g
}

// String is a sentence for users, or empty for a whole table.
func (g tableGap) String() string {
	const most = "a session lists at most %d,000 variables, with names of at most %d bytes."
	switch {
	case g.cause == overReport:
		return fmt.Sprintf("Some variables are not listed, or are out of date: one cell's changes took over the limit of %d MiB to describe.", maxReportBytes>>20)
	case g.cause == overBytes:
		return fmt.Sprintf("Some variables are not listed: their descriptions reached the limit of %d MiB.", maxTableBytes>>20)
	case g.cause != "":
		return fmt.Sprintf("Some variables are not listed: "+most, maxVariables/1000, maxNameBytes)
	case g.count == 1:
		return fmt.Sprintf("1 variable is not listed: "+most, maxVariables/1000, maxNameBytes)
	case g.count > 1:
		return fmt.Sprintf("%d variables are not listed: "+most, g.count, maxVariables/1000, maxNameBytes)
	}
	return ""
}

// Variables reads the table from the store, without waking the session. If it
// isn't whole, unlisted is a sentence that names the limit.
func (k *Kernel) Variables(ctx context.Context) (listed []session.Variable, unlisted string, err error) {
	listed, err = k.m.cfg.Book.Variables(ctx, k.id)
	if at := slices.IndexFunc(listed, func(v session.Variable) bool { return v.Name == gapName }); at >= 0 {
		unlisted = gapOf(listed[at]).String()
		listed = slices.Delete(listed, at, at+1)
	}
	return listed, unlisted, err
}
