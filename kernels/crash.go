package kernels

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/kernels/machine"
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
	// LostSandbox stands in a record for a sandbox that went with its node.
	LostSandbox = "lost"
	// crashName is the checkpoint that has the variables which a crash could not bring back.
	crashName = "before-crash"

	timeLayout   = "2006-01-02 15:04:05 UTC"
	lostHeading  = "These were lost too:"
	endedHeading = "These commands ended with the kernel:"
)

// A death is why a kernel is gone.
type death struct {
	name, text, detail string // outOfMemory needs no text
	// isDeliberate is an exit with code 0, which asks for a clean kernel.
	isDeliberate bool
	// isPostponed marks one that there was no room to recover from.
	isPostponed bool
}

// crashes are what a session remembers of its kernels' deaths.
type crashes struct {
	inARow int // with no cell between them
	last   crash
}

// A crash is a death's cause, and the actions that were lost with it.
type crash struct {
	cause   string
	actions []session.Action
}

func deathOfProcess(exit link.Exit) *death {
	d := &death{name: "DeadKernelError", detail: truncate(exit.Stderr, 4<<10)}
	if exit.OutOfMemory {
		d.name = outOfMemory
	} else if exit.Signal != "" {
		d.text = fmt.Sprintf("The kernel died: it was killed by signal %s.", truncate(exit.Signal, 16))
	} else {
		d.text, d.isDeliberate = fmt.Sprintf("The kernel died: it ended with exit code %d.", exit.Code), exit.Code == 0
	}
	return d
}

// deathOfSandbox explains a lost link, by the sandbox's end if it has ended.
func deathOfSandbox(box machine.Machine, linkErr error) *death {
	d := &death{name: "DeadKernelError", text: "The kernel died: its sandbox ended."}
	switch {
	case box == nil:
	case box.Err() == nil:
		d.text = fmt.Sprintf("The kernel was stopped: %v.", linkErr)
	case errors.Is(box.Err(), machine.ErrOutOfMemory):
		d.name = outOfMemory
	}
	return d
}

// countDeath logs a death, and completes its text.
func (k *Kernel) countDeath(d death) death {
	if d.name == outOfMemory {
		k.logLimit("memory", k.record.Limits.MemoryBytes)
		d.text = fmt.Sprintf("The kernel died: it ran out of memory (the limit is %v). %s", k.record.Limits.MemoryBytes, k.m.howToRaiseMemory(k.record))
	}
	k.m.cfg.Log.Warn("a kernel died", "session", k.id, "cause", d.text)
	k.m.counters.deaths.Add(1)
	k.log(audit.Event{Type: audit.Session, Action: "crash", Detail: d.text})
	// However often cells crash, that is no reason to give up their checkpoint.
	if !k.cells.IsRunning() || k.record.Recovery == nil {
		k.crashes.inARow++
	}
	return d
}

// A recovery is what became of a session's state after a death.
type recovery struct {
	fate Fate
	text string
	// variables are the checkpoint's, if there is no room to restore it now.
	variables []session.Variable
	// keepsFiles says that the private files are as they were at the death.
	keepsFiles bool
	// lost are the uploads and commands that did not outlive it.
	lost []session.Action
	// unused is a sound checkpoint that the session could not return to with its files.
	unused *session.Checkpoint
}

// bootAfterCrash takes the variables from the last checkpoint, and the files from the sandbox
// whose kernel died. Those of an atomic cell go back too, and so do those of a lost sandbox.
func (m *Manager) bootAfterCrash(ctx context.Context, image images.Image, record session.Record, old machine.Machine, how machine.Renewal, d death, isAtomic bool) (*booted, recovery, error) {
	files, _ := freeze(ctx, old) // without them, the sandbox counts as lost
	var trouble string
	var unused *session.Checkpoint
	if point := record.Recovery; point != nil {
		var got *booted
		var outcome recovery
		var err error
		if files != nil && !isAtomic {
			got, outcome, err = m.returnWithFiles(ctx, image, record, *files, how, d)
		} else {
			got, err = m.bootCheckpoint(ctx, image, record, *point, how)
		}
		mayWait := isPassing(err) && (files == nil || isAtomic)
		if mayWait || (err == nil && !outcome.keepsFiles) {
			outcome = m.describeReturn(ctx, record, *point)
		}
		if mayWait {
			outcome.variables, _ = m.snapshotVariables(point.Snapshot) // else waking fills the table
		}
		if err == nil || isPassing(err) {
			return got, outcome, err
		}
		if trouble = fmt.Sprintf("Its last checkpoint could not be restored: %v. ", err); !errors.Is(err, machine.ErrDamaged) {
			trouble, unused = trouble+fmt.Sprintf("It is kept as '%s'. ", crashName), point
		}
	}
	got, err := m.bootClean(ctx, image, record, files)
	outcome := describeLoss(record)
	if files != nil && (got == nil || got.filesLost == nil) {
		ended := actionsOf(running(files.Commands()))
		outcome = recovery{fate: FateLost, keepsFiles: true, lost: ended.Latest, text: "Its variables are gone, and its files are kept." + listActions(endedHeading, ended)}
	}
	if got != nil {
		got.isOwned, got.filesLost = got.Machine == old, nil
	}
	outcome.text, outcome.unused = trouble+"The kernel was restarted. "+outcome.text, unused
	return got, outcome, err
}

func (m *Manager) returnWithFiles(ctx context.Context, image images.Image, record session.Record, files frozen, how machine.Renewal, d death) (*booted, recovery, error) {
	point, exception := *record.Recovery, ""
	keepsSharedMemory := d.name != outOfMemory // else what filled the memory could fill it again
	if !keepsSharedMemory {
		exception = ", but for " + machine.SharedMemory + ", which is memory"
	}
	var copied machine.Copied
	got, err := m.bootSnapshot(ctx, record, point.Snapshot, machine.NewCursor(), func(box machine.Machine) (err error) {
		if copied, err = files.CopyTo(ctx, box, keepsSharedMemory); err != nil {
			return err
		}
		return renew(ctx, image, box, how)
	})
	if err != nil {
		return nil, recovery{}, err
	}
	gone := slices.DeleteFunc(slices.Clone(files.Commands()), func(c link.Command) bool { return slices.ContainsFunc(copied.Revived, isCommand(c.ID)) })
	text := fmt.Sprintf("The session's variables are back at its last checkpoint, taken at %s, and its files are as they were at the crash%s. ", point.Created.Format(timeLayout), exception)
	if copied.IsInexact {
		text += "It began under an older Cellblock, so files that were deleted are back, and open ones must be opened again. "
	}
	text += m.cellsSince(ctx, record, point, "what they did to variables is undone") +
		listActions(endedHeading, actionsOf(running(gone))) + listActions("These commands go on from where they were at the checkpoint:", actionsOf(copied.Revived))
	return got, recovery{fate: FateRecovered, text: text, keepsFiles: true, lost: actionsOf(gone).Latest}, nil
}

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

func truncate(text string, limit int) string { return machine.Truncate(text, limit) }
