package kernels

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/session"
)

const (
	maxListedCells = 20
	timeLayout     = "2006-01-02 15:04:05 UTC"
	lostHeading    = "These were lost too:"
	endedHeading   = "These commands ended with the kernel:"
)

// describeReturn is for a session that has nothing but a checkpoint.
func (m *Manager) describeReturn(ctx context.Context, record session.Record, point session.Checkpoint) recovery {
	lost := record.Unsaved.Since(&point)
	return recovery{fate: FateRecovered, lost: lost.Latest, text: fmt.Sprintf("The session is back at its last checkpoint, variables and %s, taken at %s. %s%s",
		record.FilesPhrase(), point.Created.Format(timeLayout), m.cellsSince(ctx, record, point, "their effects are undone"), listActions(lostHeading, lost))}
}

// describeLoss is for one that has not even that.
func describeLoss(record session.Record) recovery {
	return recovery{fate: FateLost, lost: record.Unsaved.Latest, text: fmt.Sprintf("Its variables and %s are gone.%s", record.FilesPhrase(), listActions(lostHeading, record.Unsaved))}
}

// describeFilesLost is for a session that is left with the files of last, which may be nil.
func describeFilesLost(record session.Record, last *session.Checkpoint) string {
	if last == nil {
		return describeLoss(record).text
	}
	return fmt.Sprintf("Its %s are as they were at %s.%s", record.FilesPhrase(), last.Created.Format(timeLayout), listActions(lostHeading, record.Unsaved.Since(last)))
}

// cellsSince lists the cells whose effects a return to point takes back.
func (m *Manager) cellsSince(ctx context.Context, record session.Record, point session.Checkpoint, fate string) string {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second) // a store that is known to be down fails sooner
	defer cancel()
	var cells []string
	for query := (session.Query{After: point.Timeline.Last, Limit: maxListedCells + 1, Descending: true}); len(cells) <= maxListedCells; {
		page, err := m.cfg.Book.History(ctx, record, query)
		if err != nil {
			return fmt.Sprintf("Executions %d to %d of its history came after it.", point.Timeline.Last+1, record.Timeline.Last)
		}
		for _, e := range page.Executions {
			if query.Before = e.Number; !e.Undone && !e.Silent && e.Status != session.StatusAborted {
				cells = append(cells, "  "+cellLabel(e))
			}
		}
		if !page.More {
			break
		}
	}
	if len(cells) == 0 {
		return "No cell came after it."
	}
	if len(cells) > maxListedCells {
		cells = append(cells[:maxListedCells], "  (earlier ones are in the session's history)")
	}
	slices.Reverse(cells)
	return "These cells came after it, and " + fate + ":\n" + strings.Join(cells, "\n")
}

func cellLabel(e session.Execution) string {
	line, rest, _ := strings.Cut(strings.TrimSpace(e.Code), "\n")
	if line = truncate(strings.TrimSpace(line), 72); rest != "" {
		line += " …"
	}
	if e.ExecutionCount == nil {
		return "In [*]: " + line
	}
	return fmt.Sprintf("In [%d]: %s", *e.ExecutionCount, line)
}

// listActions gives a line for each beneath a heading, or nothing if there are none.
func listActions(heading string, actions session.Actions) string {
	if len(actions.Latest) == 0 {
		return ""
	}
	text := "\n" + heading
	if actions.Earlier > 0 {
		text += fmt.Sprintf("\n  (%d earlier ones)", actions.Earlier)
	}
	for _, action := range actions.Latest {
		text += "\n  " + action.Text
	}
	return text
}

func truncate(text string, limit int) string { return machine.Truncate(text, limit) }
