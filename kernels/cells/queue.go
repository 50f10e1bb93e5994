package cells

import (
	"fmt"
	"slices"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
)

const (
	maxQueued      = 4096
	maxQueuedBytes = 2 * wire.MaxMessageBytes
	maxOnSubshells = 64
	// maxRecent is how many ended cells a thread's late output can still find.
	maxRecent = 16
)

// ErrFull refuses a cell or a job.
var ErrFull = fmt.Errorf("the session's queue is full (%d requests or %d MiB, and %d cells on subshells)", maxQueued, maxQueuedBytes>>20, maxOnSubshells)

// A Job is work that needs the kernel to itself, such as a checkpoint. It has a turn as
// a cell does, but is not stored: it ends with the request that waits for it.
type Job struct {
	NeedsKernel bool // a sleeping session wakes for it
	Revives     bool // it works on a dead session too
	IsUrgent    bool // it doesn't wait for running cells

	// The queue's owner calls one of these.
	Start  func()
	Refuse func(error)
}

// A turn is a cell or a job.
type turn struct {
	cell *Cell
	job  *Job
}

// A Queue holds a session's unanswered cells, and its jobs. The zero Queue is empty.
type Queue struct {
	ahead     []*Job  // of all turns
	turns     []turn  // on the main shell
	subshells []*Cell // queued, and waiting only for a kernel
	active    []*Cell // past their turn and not yet storing, in the order that they left it
	storing   []*Cell
	recent    []endedCell

	queuedBytes int
	lastPlace   uint64
	// Store effects are numbered, so that a late one can't pass for a newer one.
	lastStore, stored uint64
	unwritten         unwritten
}

type endedCell struct {
	messageID string
	number    uint64
}

// Accept takes a cell, which from then on ends in exactly one Answer.
func (q *Queue) Accept(c *Cell, now time.Time) error {
	if q.Len() >= maxQueued || q.queuedBytes+c.size() > maxQueuedBytes ||
		(c.Subshell != "" && len(q.subshells)+len(q.active) >= maxOnSubshells) {
		return ErrFull
	}
	q.lastPlace++
	c.Accepted, c.Place = now.UTC(), q.lastPlace
	q.enqueue(c)
	q.unwritten.accepted = append(q.unwritten.accepted, c)
	return nil
}

func (q *Queue) enqueue(c *Cell) {
	c.Stage = Queued
	if q.queuedBytes += c.size(); c.Subshell != "" {
		q.subshells = append(q.subshells, c)
	} else {
		q.turns = append(q.turns, turn{cell: c})
	}
}

// requeue gives a cell that the kernel never got its turn again.
func (q *Queue) requeue(c *Cell) {
	q.active = without(q.active, c)
	c.Stage, c.Frame, c.Deadline, c.UndoTo = Queued, 0, time.Time{}, ""
	c.isUnderWay, c.isSaved, c.HasBegun, c.alarms = false, false, false, alarms{}
	if q.queuedBytes += c.size(); c.Subshell != "" {
		q.subshells = slices.Insert(q.subshells, 0, c)
	} else {
		q.turns = slices.Insert(q.turns, 0, turn{cell: c})
	}
	q.unwritten.isReset = true
}

// activate takes a queued cell out of its line.
func (q *Queue) activate(c *Cell) {
	switch {
	case c.Subshell != "":
		q.subshells = without(q.subshells, c)
	case q.turns[0].cell == c:
		q.turns[0], q.turns = turn{}, q.turns[1:]
	default:
		q.turns = without(q.turns, turn{cell: c})
	}
	q.queuedBytes -= c.size()
	q.active = append(q.active, c)
}

func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}

// AddJob gives a job the last turn, or an urgent one a place ahead of all turns.
func (q *Queue) AddJob(j *Job) error {
	switch {
	case j.IsUrgent:
		q.ahead = append(q.ahead, j)
	case q.Len() >= maxQueued:
		return ErrFull
	default:
		q.turns = append(q.turns, turn{job: j})
	}
	return nil
}

// CutIn puts a job ahead of everything.
func (q *Queue) CutIn(j *Job) { q.ahead = slices.Insert(q.ahead, 0, j) }

// TakeJobs removes the matching jobs, and returns them.
func (q *Queue) TakeJobs(matches func(*Job) bool) (taken []*Job) {
	take := func(j *Job) bool {
		if j == nil || !matches(j) {
			return false
		}
		taken = append(taken, j)
		return true
	}
	q.ahead = slices.DeleteFunc(q.ahead, take)
	q.turns = slices.DeleteFunc(q.turns, func(t turn) bool { return take(t.job) })
	return taken
}

// Len counts the cells and jobs that wait for their turn.
func (q *Queue) Len() int { return len(q.ahead) + len(q.turns) + len(q.subshells) }

// IsEmpty says that there is no job, and no cell at any stage.
func (q *Queue) IsEmpty() bool { return q.Len()+len(q.active)+len(q.storing) == 0 }

// IsBetweenCells says that all that is left begins with a queued cell.
func (q *Queue) IsBetweenCells() bool {
	return len(q.active)+len(q.storing)+len(q.ahead) == 0 && (len(q.turns) == 0 || q.turns[0].cell != nil)
}

// NeedsKernel says that a sleeping session has reason to wake.
func (q *Queue) NeedsKernel() bool {
	switch {
	case q.IsRunning() || q.first(Saving) != nil:
		return true
	case q.first(FollowingUp) != nil: // a snapshot serves them as well
		return false
	}
	return len(q.subshells) > 0 || slices.ContainsFunc(q.ahead, func(j *Job) bool { return j.NeedsKernel }) ||
		(len(q.ahead) == 0 && len(q.turns) > 0 && (q.turns[0].cell != nil || q.turns[0].job.NeedsKernel))
}

func (q *Queue) first(stage Stage) *Cell {
	return q.findActive(func(c *Cell) bool { return c.Stage == stage })
}

func (q *Queue) findActive(matches func(*Cell) bool) *Cell {
	if at := slices.IndexFunc(q.active, matches); at >= 0 {
		return q.active[at]
	}
	return nil
}

// IsRunning says that the kernel has a cell.
func (q *Queue) IsRunning() bool { return q.first(Sent) != nil }

// IsInCell says that a cell has reached the kernel, and that the state which it leaves is not yet final.
func (q *Queue) IsInCell() bool { return q.IsRunning() || q.first(FollowingUp) != nil }

// OwesUndo says that the session's state has changes that an atomic cell may have to take back.
func (q *Queue) OwesUndo() bool {
	return q.findActive(func(c *Cell) bool { return c.IsAtomic && (c.Stage == Sent || len(c.FollowUps) > 0) }) != nil
}

// MayStillUndo says that an atomic cell has a magic to come, whose failure would undo it.
func (q *Queue) MayStillUndo() bool {
	return q.findActive(func(c *Cell) bool { return c.IsAtomic && c.Stage == FollowingUp && len(c.FollowUps) > 1 }) != nil
}

// AwaitingUndo is the failed atomic cell whose rollback is still to come, or nil.
func (q *Queue) AwaitingUndo() *Cell { return q.findActive((*Cell).owesUndo) }

func (c *Cell) owesUndo() bool {
	return c.Stage == FollowingUp && len(c.FollowUps) > 0 && c.FollowUps[0].IsUndo
}

// Active lists the cells that are past their turn, and not yet in the history as ended.
func (q *Queue) Active() []*Cell { return slices.Clone(q.active) }

// Running lists the cells that the kernel has.
func (q *Queue) Running() []*Cell {
	return slices.DeleteFunc(slices.Clone(q.active), func(c *Cell) bool { return c.Stage != Sent })
}

// FindRunning gives the first of Running that matches, or nil.
func (q *Queue) FindRunning(matches func(*Cell) bool) *Cell {
	return q.findActive(func(c *Cell) bool { return c.Stage == Sent && matches(c) })
}

// Main is the cell that runs on the main shell, or nil.
func (q *Queue) Main() *Cell { return q.FindRunning(func(c *Cell) bool { return c.Subshell == "" }) }

// ByMessage is the running cell of an execute_request, or nil.
func (q *Queue) ByMessage(id string) *Cell {
	return q.FindRunning(func(c *Cell) bool { return c.MessageID == id })
}

// All lists the unanswered cells, those that have come furthest first.
func (q *Queue) All() []*Cell { return slices.Concat(q.storing, q.active, q.Queued()) }

// Queued lists the cells that wait for their turn.
func (q *Queue) Queued() []*Cell {
	queued := slices.Clone(q.subshells)
	for _, t := range q.turns {
		if t.cell != nil {
			queued = append(queued, t.cell)
		}
	}
	return queued
}

// NumberOfEnded finds the ended cell in whose history a late output belongs, or gives 0.
func (q *Queue) NumberOfEnded(messageID string) uint64 {
	for _, ended := range slices.Backward(q.recent) {
		if ended.messageID == messageID {
			return ended.number
		}
	}
	if len(q.recent) == 0 {
		return 0
	}
	// A kernel may file a thread's output under whichever request came last.
	return q.recent[len(q.recent)-1].number
}

// Readdress gives one client's running cell, and its queued ones, to another.
func (q *Queue) Readdress(running *Cell, client string) {
	for _, c := range q.Queued() {
		if c.Client == running.Client {
			c.Client, q.unwritten.isReset = client, true
		}
	}
	running.Client = client
}
