package kernels

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/session"
)

// maxActions is the kernel-side extension's limit too.
const maxActions = 16

// An action is what a magic asks the host to do once its cell has ended. It comes
// from the sandbox, so it can name nothing outside its own session.
type action struct {
	Action string `json:"action"`
	Name   string `json:"name"`
}

// followUps are the jobs that come between an execution's end and its answer.
func (k *Kernel) followUps(e *execution, status session.Status) []*job {
	if e.isAtomic && status != session.StatusOK && k.record.Recovery != nil {
		point := *k.record.Recovery
		undone := func(err error) {
			if err != nil {
				k.say(e, "stderr", err.Error())
			} else if e.run != nil {
				e.run.result.Fate, e.run.result.Variables = FateRolledBack, VariableDiff{}
			}
		}
		return []*job{{start: func() { k.rollBack(point, undone) }, refuse: undone, isUrgent: true}}
	}
	var jobs []*job
	for _, a := range e.actions {
		report := func(text string, err error) {
			if err != nil {
				k.failAction(e, fmt.Sprintf("%%%.20s: %v", a.Action, err))
			} else {
				k.say(e, "stdout", text)
			}
		}
		jobs = append(jobs, &job{start: func() { k.act(e, a, report) }, refuse: func(err error) { report("", err) }})
	}
	return jobs
}

func (k *Kernel) act(e *execution, a action, report func(string, error)) {
	if e.hasFailedAction {
		return
	}
	switch a.Action {
	case "checkpoint":
		before := k.record.Checkpoints
		k.checkpoint(a.Name, func(point session.Checkpoint, err error) {
			text := fmt.Sprintf("Saved checkpoint %s.", label(point))
			if at := slices.IndexFunc(before, isNamed(point.Name)); at >= 0 {
				if earlier, err := k.findCheckpoint(before[at].ID); err == nil {
					text += " The earlier one of that name is kept as " + earlier.ID + "."
				}
			}
			report(text, err)
		})
	case "checkpoints":
		report(k.listCheckpoints(), nil)
	case "rollback":
		point, err := k.findCheckpoint(a.Name)
		if err != nil {
			report("", err)
			return
		}
		k.rollBack(point, func(err error) {
			if err == nil && e.run != nil {
				e.run.result.Fate, e.run.result.Variables = FateRolledBack, VariableDiff{}
			}
			text := fmt.Sprintf("Rolled back to checkpoint %s.", label(point))
			if k.record.Workspace != "" {
				text += " The workspace's files are not part of a checkpoint, and are as they were."
			}
			report(text, err)
		})
	default:
		report("", Refuse(ErrInvalid, "this gateway has no such action"))
	}
}

// failAction turns an ended execution into a failed one, so that the code which
// counts on its checkpoint or rollback doesn't run.
func (k *Kernel) failAction(e *execution, text string) {
	if e.hasFailedAction {
		return
	}
	e.hasFailedAction = true
	content := errorContent(ending{name: "CheckpointError", text: text})
	failure := k.invent(wire.IOPub, "error", e.message, content)
	k.publish(e, failure)
	content["status"], content["execution_count"] = "error", e.recorded.ExecutionCount
	e.reply = k.invent(wire.Shell, "execute_reply", e.message, content)
	if !slices.Contains(k.record.Erased, e.number) {
		e.recorded = k.journal.recorder.Fail(e.recorded, *failureOf(failure.Content))
	}
	if e.run != nil {
		e.run.result.Execution = e.recorded
	}
	k.commit()
}

// answerAfterFollowUps is the last of an execution's follow-ups.
func (k *Kernel) answerAfterFollowUps(e *execution) {
	if e.hasFailedAction && e.stopOnError {
		k.abortAfter(e)
	}
	k.answerOnceStored(e)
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

// say adds a line to the output of an execution that has ended and awaits its answer.
func (k *Kernel) say(e *execution, stream, text string) {
	k.publish(e, k.invent(wire.IOPub, "stream", e.message, map[string]string{"name": stream, "text": text + "\n"}))
	k.commit()
}
