package cells

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/session"
)

// Saved reports on a Checkpoint effect. The cell may have been cancelled meanwhile.
func (q *Queue) Saved(c *Cell, snapshot string) {
	if c.Stage == Saving {
		c.UndoTo, c.isSaved, c.isUnderWay = snapshot, true, false
	}
}

// Sent reports on a Send effect. limit is the session's own on each cell's time, or 0.
func (q *Queue) Sent(c *Cell, frame uint64, limit time.Duration, now time.Time) {
	c.Stage, c.Frame = Sent, frame
	if limit > 0 && (c.Timeout == 0 || c.Timeout > limit) {
		c.Timeout = limit
	}
	if c.Timeout > 0 {
		c.Deadline = now.Add(c.Timeout).UTC()
		c.alarms.deadline = alarm{at: now.Add(c.Timeout)}
	}
}

// Replied takes the kernel's execute_reply, and what the cell's magics ask for.
func (q *Queue) Replied(c *Cell, reply *wire.Message, magics []FollowUp, now time.Time) {
	c.Reply, c.ReplyMessage, c.FollowUps = reply.Content, reply, magics
	c.probeSoon(now)
}

// Idled takes the idle status. The cell ends once it has its reply too, and the caller gets
// neither before: no output trails the reply, which some clients would lose.
func (q *Queue) Idled(c *Cell, idle *wire.Message, now time.Time) {
	c.IsIdle, c.IdleMessage = true, idle
	c.probeSoon(now)
}

// Followed reports on a Follow effect.
func (q *Queue) Followed(c *Cell) {
	if c.isUnderWay = false; len(c.FollowUps) > 0 {
		c.FollowUps = c.FollowUps[1:]
	}
}

// end takes a cell at any earlier stage to its follow-ups.
func (q *Queue) end(c *Cell, now time.Time) {
	switch c.Stage {
	case FollowingUp:
		return
	case Queued:
		q.activate(c)
	case Sent:
		q.recent = append(q.recent[max(0, len(q.recent)+1-maxRecent):], endedCell{c.MessageID, c.Number})
	}
	c.Stage, c.Ended, c.isUnderWay, c.awaitsStore, c.alarms = FollowingUp, now.UTC(), false, 0, alarms{}
}

// Fail ends a cell, at any stage before storing, with a reply of the host's. Its magics are
// dropped. An atomic cell is still undone, if the session has kept what it did.
func (q *Queue) Fail(c *Cell, reply json.RawMessage, fate Fate, now time.Time) {
	mustUndo := c.IsAtomic && c.WasSent() && c.Fate == "" && fate == FateKept
	q.end(c, now)
	c.Reply, c.briefReply, c.ReplyMessage, c.FollowUps, c.isUnderWay = reply, nil, nil, nil, false
	if fate != FateKept {
		c.Fate, c.StopOnError = fate, false // whoever replaces the kernel decides about the queue
	}
	if mustUndo {
		c.FollowUps = []FollowUp{{IsUndo: true}}
	}
}

// Lost says that the session's state is no longer the one that its cells were working on. It
// returns the cells for the owner to Fail: the running ones, and those whose magics came too late.
func (q *Queue) Lost(fate Fate) (failed []*Cell) {
	for _, c := range slices.Backward(slices.Clone(q.active)) {
		switch {
		case c.Stage == Saving:
			q.requeue(c)
		case c.Stage == Sent:
			failed = append(failed, c)
		case c.isUnderWay || len(c.FollowUps) == 0:
		case fate == FateKept && (!c.IsAtomic || c.owesUndo()):
		case c.owesUndo():
			c.FollowUps, c.Fate = nil, fate
		default:
			failed = append(failed, c)
		}
	}
	slices.Reverse(failed)
	return failed
}

// Abort ends the matching queued cells as a kernel does after an error.
func (q *Queue) Abort(matches func(*Cell) bool, now time.Time) {
	for _, c := range q.Queued() {
		if matches(c) {
			q.end(c, now)
		}
	}
}

// Refuse ends a cell that can't be run. name is the error's in the history.
func (q *Queue) Refuse(c *Cell, name string, why error, now time.Time) {
	if c.Stage == Queued || c.Stage == Saving {
		q.end(c, now)
		c.Refusal, c.Failure = why, &session.Failure{Name: name, Value: why.Error(), Traceback: []string{}}
	}
}

// RefuseQueued is Refuse for every queued cell.
func (q *Queue) RefuseQueued(name string, why error, now time.Time) {
	for _, c := range q.Queued() {
		q.Refuse(c, name, why, now)
	}
}

// Withdraw ends a cell that the kernel has not got, as cancelled, and reports whether it is one.
func (q *Queue) Withdraw(c *Cell, now time.Time) bool {
	if c.Stage != Queued && c.Stage != Saving {
		return false
	}
	c.StoppedAs = session.StatusCancelled
	q.end(c, now)
	return true
}

// Upcoming is the cell that is about to run on the main shell, or nil if that is a job or nothing.
func (q *Queue) Upcoming() *Cell {
	if c := q.findActive(func(c *Cell) bool { return c.Stage == Saving && c.Subshell == "" }); c != nil {
		return c
	}
	if len(q.ahead) > 0 || len(q.turns) == 0 || q.first(FollowingUp) != nil {
		return nil
	}
	return q.turns[0].cell
}

// Undelivered is told the last frame that the guest has from an earlier gateway. Cells that were
// written after it are sent again at once: they have their numbers, so a checkpoint taken first
// would pass for one after them. It returns those that can't be, as their request is lost.
func (q *Queue) Undelivered(lastDelivered uint64, now time.Time) (lost []*Cell) {
	for _, c := range slices.Backward(q.Running()) {
		if c.Frame <= lastDelivered {
			continue
		}
		switch c.Stage, c.Frame = Saving, 0; {
		case c.StoppedAs != "" || c.IsInterrupted:
			q.Withdraw(c, now)
		case c.hasRequest:
			c.isSaved, c.HasBegun, c.awaitsStore = true, false, 0
		default:
			lost = append(lost, c)
		}
	}
	return lost
}
