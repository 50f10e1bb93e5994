package kernels

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/session"
)

const (
	// A checkpoint that keeps dying by itself is given up for the undo point before
	// it, that for a clean kernel, and that for none.
	maxCrashesFromCheckpoint = 2
	maxCrashes               = 5
	outOfMemory              = "MemoryError"
	// LostSandbox stands in a record for a sandbox that went with its node.
	LostSandbox = "lost"
	// crashName is the checkpoint that has the variables which a crash could not bring back.
	crashName = "before-crash"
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

// recoverFrom replaces a kernel that died, and only then tells the running cell,
// since the answer says what became of the state.
func (k *Kernel) recoverFrom(d death) {
	k.stopFeed()
	if k.recoverToRecent(); !d.isPostponed {
		d = k.countDeath(d)
	}
	isAtomic := k.cells.OwesUndo()
	switch {
	case isAtomic || (!d.isDeliberate && k.crashes.inARow <= maxCrashesFromCheckpoint):
	case !d.isDeliberate && k.crashes.inARow == maxCrashesFromCheckpoint+1 && (d.isPostponed || k.recoverToEarlier()):
	default:
		k.giveUpRecovery()
	}
	k.giveUpKernel()
	record, rescue, inARow, how := k.record, k.prepareRescue(), k.crashes.inARow, machine.Renewal{Session: k.sandbox.kernelSession}
	var outcome recovery
	k.boot(func(ctx context.Context) (got *booted, err error) {
		if inARow > maxCrashes {
			err = fmt.Errorf("it has died %d times in a row", inARow)
		} else {
			got, outcome, err = k.m.bootAfterCrash(ctx, k.image, record, rescue.old, how, d, isAtomic)
		}
		if err != nil && outcome.fate != FateRecovered && !isPassing(err) {
			rescue.save()
		}
		return got, err
	}, func(got *booted, err error) {
		defer rescue.release()
		if err != nil && outcome.fate != FateRecovered {
			if rescue.postponeOrDie(d, k.record.Recovery, d.text+" It was not restarted", err) {
				k.recordCrash(d, outcome)
			}
			return
		}
		k.recordCrash(d, outcome)
		end := ending{name: d.name, text: d.text + "\n" + outcome.text, detail: d.detail, fate: outcome.fate}
		isSeen := k.cells.FindRunning(func(c *cells.Cell) bool { return c.IsSubmission() || k.clients.Find(c.Client).IsPresent() }) != nil
		if !isSeen {
			k.record.Notice = end.text
		}
		k.failRequests(end)
		// "restarting" makes a notebook discard its pending cells. One that came
		// after a death that no one saw runs instead, and shows the notice.
		if isSeen || k.cells.Len() == 0 {
			k.abortNotebookCells()
			k.announce("restarting")
			k.announce("idle")
		}
		switch {
		case err != nil: // there is no room for the checkpoint now, and waking tries again
			k.giveWayTo(*record.Recovery, outcome.variables)
			return
		case outcome.fate == FateRecovered:
			if k.returnTo(*record.Recovery); outcome.keepsFiles {
				k.noteChange()
			}
		default:
			k.giveUpRecovery()
			k.record.Run++
		}
		k.install(got)
	})
}

// recordCrash notes what a death has cost, once that is final.
func (k *Kernel) recordCrash(d death, outcome recovery) {
	if outcome.unused != nil {
		k.addCheckpoint(*outcome.unused, crashName)
	}
	k.loseCommandsToCrash(d.text, outcome.fate)
	if k.crashes.last = (crash{d.text, outcome.lost}); !outcome.keepsFiles {
		k.record.Unsaved = session.Actions{}
	}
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
		if isAtomic && files != nil {
			trouble += "So what the cell did to files is not undone. "
		}
	}
	got, err := m.bootClean(ctx, image, record, files)
	if err != nil && trouble != "" {
		err = fmt.Errorf("%w. %s", err, strings.TrimSuffix(trouble, ". "))
	}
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
	how.Reseed = how.Reseed || point.Reseeds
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
	got.needsStart = hasStartFailed(files.Commands())
	gone := slices.DeleteFunc(slices.Clone(files.Commands()), func(c link.Command) bool { return slices.ContainsFunc(copied.Revived, isCommand(c.ID)) })
	text := fmt.Sprintf("The session's variables are back at its last checkpoint, taken at %s, and its files are as they were at the crash%s. ", point.Created.Format(timeLayout), exception)
	if copied.IsInexact {
		text += "It began under an older Cellblock, so files that were deleted are back, and open ones must be opened again. "
	}
	text += m.cellsSince(ctx, record, point, "what they did to variables is undone") +
		listActions(endedHeading, actionsOf(running(gone))) + listActions("These commands go on from where they were at the checkpoint:", actionsOf(copied.Revived))
	return got, recovery{fate: FateRecovered, text: text, keepsFiles: true, lost: actionsOf(gone).Latest}, nil
}

func running(commands []link.Command) []link.Command {
	return slices.DeleteFunc(slices.Clone(commands), func(c link.Command) bool { return c.Exit != nil })
}

func isCommand(id string) func(link.Command) bool {
	return func(c link.Command) bool { return c.ID == id }
}
