package cells

import (
	"slices"
	"time"

	"github.com/cellblock/cellblock/session"
)

// A Kernel is what a session has to run cells on.
type Kernel int

// The states of a session's kernel.
const (
	// Changing is being started, saved or replaced. Cells can only end meanwhile.
	Changing Kernel = iota
	Live
	Asleep
	Dead
)

// Conditions are what Next knows of the world outside the queue.
type Conditions struct {
	Now    time.Time
	Kernel Kernel
	// MayStartCell and MayStartJob are false while something else has the turn, or the session is moving.
	MayStartCell, MayStartJob bool
	// ReceivedBytes counts all that has come from the session's sandboxes.
	ReceivedBytes int64
}

// A Kind is what an Effect asks of the queue's owner.
type Kind int

// The kinds of effect, with the event that reports on each, if one does.
const (
	Nothing Kind = iota
	// Checkpoint saves the session before an atomic cell. Then Saved, or Refuse.
	Checkpoint
	// Send gives the cell to the kernel. Then Sent, at once.
	Send
	// Signal interrupts the kernel. Then Signalled.
	Signal
	// TimedOut tells of a cell that has met its deadline, and is being stopped.
	TimedOut
	// Kill replaces a kernel in which a stopped cell runs on.
	Kill
	// Probe sends a request behind a cell of which one end is missing. Then Probing, at once.
	Probe
	// Completed tells of a cell that the kernel has ended.
	Completed
	// Follow carries out the cell's first follow-up. Then Followed.
	Follow
	// Record puts the cell's end in the history.
	Record
	// Store waits until the store has all that was written by the end of this step. Then Stored.
	Store
	// Answer tells the caller, and is the last that is heard of the cell.
	Answer
	// StartJob and RefuseJob give a job its turn, the second in a dead session.
	StartJob
	RefuseJob
	// RefuseCells calls for RefuseQueued, since the session is dead.
	RefuseCells
)

// An Effect is one thing to do.
type Effect struct {
	Kind Kind
	Cell *Cell
	Job  *Job
	// Store numbers an effect of that kind.
	Store uint64
}

// Next gives the effect that is due, once. The owner calls it until there is Nothing.
func (q *Queue) Next(w Conditions) Effect {
	if e := q.nextEnding(w.Now); e.Kind != Nothing || w.Kernel == Changing {
		return e
	}
	if w.Kernel == Live {
		if e := q.nextAlarm(w); e.Kind != Nothing {
			return e
		}
	}
	if e := q.nextStart(w); e.Kind != Nothing {
		return e
	}
	return q.nextStore() // for a cell that has just got its turn
}

// nextEnding is the one way in which a cell is answered: Record, Store, Answer.
func (q *Queue) nextEnding(now time.Time) Effect {
	if c := q.FindRunning(func(c *Cell) bool { return c.Reply != nil && c.IsIdle }); c != nil {
		q.end(c, now)
		if c.IsAtomic && c.Outcome().Status != session.StatusOK {
			c.FollowUps = []FollowUp{{IsUndo: true}}
		}
		return Effect{Kind: Completed, Cell: c}
	}
	isDone := func(c *Cell) bool { return c.Stage == FollowingUp && len(c.FollowUps) == 0 }
	if q.findActive(isDone) == nil {
		q.abortFollowers(now)
	}
	if at := slices.IndexFunc(q.active, isDone); at >= 0 {
		c := q.active[at]
		q.active, q.storing = slices.Delete(q.active, at, at+1), append(q.storing, c)
		c.Stage, c.awaitsStore = Storing, q.lastStore+1
		c.abortsFollowers = c.StopOnError && c.Subshell == "" && c.Reply != nil && c.Outcome().Status != session.StatusOK
		q.unwritten.recorded = append(q.unwritten.recorded, c)
		return Effect{Kind: Record, Cell: c}
	}
	if len(q.storing) > 0 && q.storing[0].awaitsStore <= q.stored {
		c := q.storing[0]
		q.storing[0], q.storing = nil, q.storing[1:]
		return Effect{Kind: Answer, Cell: c}
	}
	return q.nextStore()
}

// abortFollowers drops what a client sent behind a failed cell, before it could hear of the failure.
func (q *Queue) abortFollowers(now time.Time) {
	// Nothing starts while a cell is storing, so one that has failed in the kernel is at the front.
	for _, failed := range q.storing[:min(len(q.storing), maxOnSubshells+1)] {
		if failed.abortsFollowers {
			q.Abort(func(c *Cell) bool { return c.Client == failed.Client && c.Subshell == "" }, now)
		}
	}
}

func (q *Queue) nextStore() Effect {
	isDue := func(c *Cell) bool { return c.awaitsStore > q.lastStore }
	if q.findActive(isDue) == nil && (len(q.storing) == 0 || !isDue(q.storing[len(q.storing)-1])) {
		return Effect{}
	}
	q.lastStore++
	return Effect{Kind: Store, Store: q.lastStore}
}

// Stored reports on a Store effect.
func (q *Queue) Stored(store uint64) { q.stored = max(q.stored, store) }

// IsStoring says that an answer waits for the store.
func (q *Queue) IsStoring() bool { return len(q.storing) > 0 }

// TakeStoring gives up the cells whose answers wait for the store, as the session closes.
func (q *Queue) TakeStoring() (taken []*Cell) {
	taken, q.storing = q.storing, nil
	return taken
}

// nextStart goes by what may not wait: a cell that has its turn, an undo, urgent jobs, magics, and then the next turn.
func (q *Queue) nextStart(w Conditions) Effect {
	for w.Kernel == Live && w.MayStartCell && len(q.subshells) > 0 && !q.isUndoDue() {
		q.giveTurn(q.subshells[0])
	}
	for _, c := range q.active {
		if c.Stage == Saving && w.Kernel == Live && c.awaitsStore <= q.stored && !c.isUnderWay {
			if !c.IsAtomic || c.isSaved {
				return Effect{Kind: Send, Cell: c}
			} else if !q.IsInCell() {
				c.isUnderWay = true
				return Effect{Kind: Checkpoint, Cell: c}
			}
		}
	}
	if q.findActive(func(c *Cell) bool { return c.isUnderWay }) != nil {
		return Effect{}
	}
	if c := q.AwaitingUndo(); c != nil {
		c.isUnderWay = true
		return Effect{Kind: Follow, Cell: c}
	}
	// What a later cell or job does must not be in the store before an earlier cell's end is.
	if len(q.storing) > 0 || q.findActive(func(c *Cell) bool { return c.awaitsStore > q.stored }) != nil {
		return Effect{}
	}
	if at := slices.IndexFunc(q.ahead, func(j *Job) bool { return q.canStart(j, w) }); at >= 0 {
		j := q.ahead[at]
		q.ahead = slices.Delete(q.ahead, at, at+1)
		return startJob(j, w)
	}
	if c := q.first(FollowingUp); c != nil {
		if c.isUnderWay = w.MayStartJob && !q.IsRunning(); c.isUnderWay {
			return Effect{Kind: Follow, Cell: c}
		}
		return Effect{}
	}
	if w.Kernel == Dead && (len(q.subshells) > 0 || (len(q.turns) > 0 && q.turns[0].cell != nil)) {
		return Effect{Kind: RefuseCells}
	}
	if len(q.ahead) > 0 || len(q.turns) == 0 || q.first(Saving) != nil {
		return Effect{}
	}
	switch next := q.turns[0]; {
	case next.job != nil && q.canStart(next.job, w):
		q.turns[0], q.turns = turn{}, q.turns[1:]
		return startJob(next.job, w)
	case next.cell != nil && w.Kernel == Live && w.MayStartCell && w.MayStartJob && q.Main() == nil && (!next.cell.IsAtomic || !q.IsRunning()):
		q.giveTurn(next.cell)
		return q.nextStart(w)
	}
	return Effect{}
}

// isUndoDue says that a cell which began now would be cut short by a rollback, or be missed by a checkpoint.
func (q *Queue) isUndoDue() bool {
	return q.findActive(func(c *Cell) bool { return c.owesUndo() || (c.Stage == Saving && c.IsAtomic) }) != nil
}

// giveTurn has the store told first, if it may know the cell as queued. Otherwise a
// node that took the session over would run it again.
func (q *Queue) giveTurn(c *Cell) {
	q.activate(c)
	if c.Stage, c.awaitsStore = Saving, 0; c.isStoredAsQueued {
		c.awaitsStore = q.lastStore + 1
	}
}

func (q *Queue) canStart(j *Job, w Conditions) bool {
	return j.IsUrgent || w.Kernel == Dead || (w.MayStartJob && len(q.active) == 0 && (w.Kernel == Live || !j.NeedsKernel))
}

func startJob(j *Job, w Conditions) Effect {
	if w.Kernel == Dead && !j.Revives {
		return Effect{Kind: RefuseJob, Job: j}
	}
	return Effect{Kind: StartJob, Job: j}
}
