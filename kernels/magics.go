package kernels

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/session"
)

// maxMagics is the kernel-side extension's limit too.
const maxMagics = 16

// boundMagics makes what the sandbox asks for fit for the record. A name that is cut is still too long to be taken.
func boundMagics(asked []cells.FollowUp) (magics []cells.FollowUp) {
	for _, magic := range asked[:min(len(asked), maxMagics)] {
		magics = append(magics, cells.FollowUp{Action: truncate(magic.Action, 20), Name: truncate(strings.TrimSpace(magic.Name), 2*maxCheckpointBytes)})
	}
	return magics
}

// follow carries out a follow-up. Its outcome and its removal from the cell are
// in one step, so after a crash it has either been done or is done again.
func (k *Kernel) follow(c *cells.Cell, f cells.FollowUp) {
	if f.IsUndo {
		k.undoAtomic(c)
		return
	}
	k.runMagic(c, f, func(text string, err error) {
		if err != nil { // the cell fails, so that code which counts on its checkpoint or rollback doesn't run
			k.failCell(c, ending{name: "CheckpointError", text: fmt.Sprintf("%%%s: %v", f.Action, err), fate: FateKept})
			return
		}
		k.print(c, "stdout", text)
		k.cells.Followed(c)
	})
}

// undoAtomic takes back a failed atomic cell.
func (k *Kernel) undoAtomic(c *cells.Cell) {
	done := func(err error) {
		if err != nil {
			k.print(c, "stderr", err.Error())
		} else {
			c.Fate = FateRolledBack
		}
		k.cells.Followed(c)
		k.commit()
	}
	// A cell of an earlier release names no snapshot.
	if point := k.record.Recovery; point != nil && (c.UndoTo == "" || c.UndoTo == point.Snapshot) {
		k.rollBack(*point, true, done)
	} else {
		done(Refuse(ErrConflict, "the rollback failed, since the checkpoint from before the cell is gone"))
	}
}

func (k *Kernel) runMagic(c *cells.Cell, f cells.FollowUp, report func(string, error)) {
	switch {
	case k.phase == dead:
		report("", k.deadError())
	case f.Action == "checkpoint":
		before := k.record.Checkpoints
		k.checkpoint(f.Name, func(point session.Checkpoint, err error) {
			text := fmt.Sprintf("Saved checkpoint %s.", label(point))
			if at := slices.IndexFunc(before, isNamed(point.Name)); at >= 0 {
				if earlier, err := k.findCheckpoint(before[at].ID); err == nil {
					text += " The earlier one of that name is kept as " + earlier.ID + "."
				}
			}
			report(text, err)
		})
	case f.Action == "checkpoints":
		report(k.listCheckpoints(), nil)
	case f.Action == "rollback":
		point, err := k.findCheckpoint(f.Name)
		if err != nil {
			report("", err)
			return
		}
		k.rollBack(point, false, func(err error) {
			if err == nil {
				c.Fate = FateRolledBack
			}
			text := fmt.Sprintf("Rolled back to checkpoint %s.", label(point))
			if k.record.Workspace != "" {
				text += " The workspace's files are not part of a checkpoint, and are as they were."
			}
			report(text, err)
		})
	case isMove(f):
		k.travel(c, func() (session.Move, error) { return k.moveBy(f) }, func(text string, err error) {
			if err == nil {
				c.Fate = FateRolledBack
			}
			report(text, err)
		})
	default:
		report("", Refuse(ErrInvalid, "this gateway has no such action"))
	}
}

func (k *Kernel) listCheckpoints() string {
	if len(k.record.Checkpoints) == 0 {
		return "No checkpoints yet. Take one with %checkpoint [name]."
	}
	var lines []string
	for _, point := range k.record.Checkpoints {
		lines = append(lines, fmt.Sprintf("%s  after execution %-4d  %s", point.Created.Format("2006-01-02 15:04:05 UTC"), point.Timeline.Last, label(point)))
	}
	return strings.Join(lines, "\n")
}

func label(point session.Checkpoint) string {
	switch {
	case isDisplaced(point):
		return point.ID + " (was '" + point.FormerName + "')"
	case point.Name == "":
		return point.ID
	}
	return "'" + point.Name + "'"
}
