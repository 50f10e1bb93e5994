package kernels

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/sandbox"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/session"
)

const (
	// A checkpoint that keeps dying by itself is given up for a clean kernel, and
	// that for none.
	maxCrashesFromCheckpoint = 2
	maxCrashes               = 5
	outOfMemory              = "MemoryError"
	maxListedCells           = 20
	// lostSandbox stands in a record for a sandbox that went with its node.
	lostSandbox = "lost"
)

// A death is why a kernel is gone.
type death struct {
	name, text, detail string
	// isDeliberate is an exit with code 0, which asks for a clean kernel.
	isDeliberate bool
}

func deathOfProcess(exit link.Exit) *death {
	d := &death{name: "DeadKernelError", detail: truncate(exit.Stderr, 4<<10)}
	if exit.Signal != "" {
		d.text = fmt.Sprintf("The kernel died: it was killed by signal %s.", truncate(exit.Signal, 16))
	} else {
		d.text, d.isDeliberate = fmt.Sprintf("The kernel died: it ended with exit code %d.", exit.Code), exit.Code == 0
	}
	return d
}

// deathOfSandbox explains a lost link, by the sandbox's end if it has ended.
func deathOfSandbox(box *sandbox.Sandbox, linkErr error, limits session.Limits) *death {
	d := &death{name: "DeadKernelError", text: "The kernel died: its sandbox ended."}
	switch {
	case box == nil:
	case !hasEnded(box):
		d.text = fmt.Sprintf("The kernel was stopped: %v.", linkErr)
	case box.Death().OutOfMemory:
		d.name = outOfMemory
		d.text = fmt.Sprintf("The kernel died: it ran out of memory (the limit is %v).", limits.MemoryBytes)
	}
	return d
}

func hasEnded(box *sandbox.Sandbox) bool {
	select {
	case <-box.Done():
		return true
	default:
		return false
	}
}

// A recovery is what became of a session's state after a death.
type recovery struct {
	fate Fate
	text string
	// variables are the checkpoint's, if there is no room to restore it now.
	variables []session.Variable
}

func (m *Manager) bootAfterCrash(ctx context.Context, image images.Image, record session.Record, old *sandbox.Sandbox, how renewal) (*machine, recovery, error) {
	var trouble string
	if point := record.Recovery; point != nil {
		got, err := m.bootCheckpoint(ctx, image, record, *point, how)
		if err == nil || isPassing(err) {
			outcome := recovery{fate: FateRecovered, text: m.describeReturn(ctx, record, *point)}
			if err != nil {
				outcome.variables, _ = m.snapshotVariables(point.Snapshot) // else waking fills the table
			}
			return got, outcome, err
		}
		trouble = fmt.Sprintf("Its last checkpoint could not be restored: %v. ", err)
	}
	got, err := m.bootClean(ctx, image, record, old, nil)
	files := "Its variables are gone, and its files are kept."
	if old == nil || hasEnded(old) || (got != nil && got.filesLost != nil) {
		files = "Its variables and files are gone."
	}
	return got, recovery{fate: FateLost, text: trouble + "The kernel was restarted. " + files}, err
}

func (m *Manager) describeReturn(ctx context.Context, record session.Record, point session.Checkpoint) string {
	return fmt.Sprintf("The session is back at its last checkpoint, variables and files, taken at %s. %s",
		point.Created.Format("2006-01-02 15:04:05 UTC"), m.cellsSince(ctx, record, point))
}

// cellsSince lists the cells whose effects a return to point takes back.
func (m *Manager) cellsSince(ctx context.Context, record session.Record, point session.Checkpoint) string {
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
	return "These cells came after it, and their effects are undone:\n" + strings.Join(cells, "\n")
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

func truncate(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
