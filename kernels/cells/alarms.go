package cells

import (
	"fmt"
	"time"

	"github.com/cellblock/cellblock/session"
)

// This file makes sure that a running cell ends: it enforces the deadline, and turns a
// timeout or a cancel into an interrupt, and then into the kernel's death. What must
// outlive the gateway is in the Cell. The times here are worked out again from that.

const (
	// KillGrace is how long code may ignore a timeout or a cancel.
	KillGrace = 5 * time.Second
	// beginWait bounds the wait for a cell to start before it is signalled. A kernel ignores
	// a signal that comes earlier, and a silent cell never says that it has begun.
	beginWait = 500 * time.Millisecond
	// drainGrace is for the output of a cell that has its reply.
	drainGrace = 30 * time.Second
	// catchUp lets a cell that ended while no gateway listened say so, before its deadline counts.
	catchUp = time.Second
	// backlogBytes is more than the guest and the kernel hold for an attached host.
	backlogBytes = 8 << 20
	pouringBytes = 512 << 10
	// probeDelay is how long one end of a cell waits for the other.
	probeDelay = 250 * time.Millisecond
)

type alarms struct {
	deadline, kill, signal, probe alarm

	isProbing    bool
	probeID      string
	probeAnswers int
}

// An alarm is off while at is zero.
type alarm struct {
	at time.Time
	// patience is how much longer it waits each time that output pours in, which may be
	// old, with the cell's reply behind it.
	patience            time.Duration
	firstSeen, lastSeen int64
	isDraining          bool
}

func patientAlarm(w Conditions, patience time.Duration) alarm {
	return alarm{at: w.Now.Add(patience), patience: patience, firstSeen: w.ReceivedBytes, lastSeen: w.ReceivedBytes}
}

func (a *alarm) rings(w Conditions, hasReply bool) bool {
	switch {
	case a.at.IsZero() || w.Now.Before(a.at):
	case hasReply && !a.isDraining:
		a.at, a.isDraining = w.Now.Add(drainGrace), true
	case a.patience > 0 && w.ReceivedBytes-a.lastSeen > pouringBytes && w.ReceivedBytes-a.firstSeen < backlogBytes:
		a.at, a.lastSeen, a.isDraining = w.Now.Add(a.patience), w.ReceivedBytes, false
	default:
		*a = alarm{}
		return true
	}
	return false
}

func (q *Queue) nextAlarm(w Conditions) Effect {
	for _, c := range q.active {
		switch a, hasReply := &c.alarms, c.Reply != nil; {
		case c.Stage != Sent:
		case a.deadline.rings(w, hasReply) && q.Stop(c, session.StatusTimeout, fmt.Sprintf("The cell ran past its time limit of %s", c.Timeout), w):
			return Effect{Kind: TimedOut, Cell: c}
		case a.signal.rings(w, false):
			return Effect{Kind: Signal, Cell: c}
		case a.kill.rings(w, hasReply):
			return Effect{Kind: Kill, Cell: c}
		case a.probe.rings(w, false):
			return Effect{Kind: Probe, Cell: c}
		}
	}
	return Effect{}
}

// NextAlarm is when Next must be asked again, if the kernel is live. It is zero if no alarm is set.
func (q *Queue) NextAlarm() (first time.Time) {
	for _, c := range q.active {
		for _, at := range []time.Time{c.alarms.deadline.at, c.alarms.kill.at, c.alarms.signal.at, c.alarms.probe.at} {
			if !at.IsZero() && (first.IsZero() || at.Before(first)) {
				first = at
			}
		}
	}
	return first
}

// Connected sets the alarms of running cells from their data, as a kernel is heard again.
func (q *Queue) Connected(w Conditions) {
	for _, c := range q.Running() {
		c.alarms = alarms{}
		switch {
		case c.StoppedAs != "":
			c.alarms.kill = patientAlarm(w, KillGrace)
		case c.Deadline.After(w.Now.Add(catchUp)):
			c.alarms.deadline.at = c.Deadline
		case !c.Deadline.IsZero():
			c.alarms.deadline = patientAlarm(w, catchUp)
		}
		if c.OwesSignal {
			c.alarms.signal.at = w.Now
		}
		if c.Reply != nil || c.IsIdle {
			c.probeSoon(w.Now)
		}
	}
}

// Postpone gives running cells back the time of a pause. It comes before Connected.
func (q *Queue) Postpone(by time.Duration) {
	for _, c := range q.Running() {
		if !c.Deadline.IsZero() {
			c.Deadline = c.Deadline.Add(by)
		}
	}
}

// Stop interrupts a running cell, and kills the kernel if that isn't enough. It
// reports false if the cell is being stopped already, or is not running.
func (q *Queue) Stop(c *Cell, as session.Status, why string, w Conditions) bool {
	if c.Stage != Sent || c.StoppedAs != "" {
		return false
	}
	c.StoppedAs, c.StoppedFor, c.alarms.kill = as, why, patientAlarm(w, KillGrace)
	q.Interrupt(c, w.Now)
	return true
}

// Interrupt signals a running cell, once the kernel is in it.
func (q *Queue) Interrupt(c *Cell, now time.Time) {
	c.IsInterrupted, c.OwesSignal = true, true
	if c.HasBegun {
		c.alarms.signal.at = now
	} else if c.alarms.signal.at.IsZero() {
		c.alarms.signal.at = now.Add(beginWait)
	}
}

// Begun takes the kernel's execute_input.
func (q *Queue) Begun(c *Cell, now time.Time) {
	isNews := !c.HasBegun
	if c.HasBegun = true; isNews && c.IsInterrupted {
		q.Interrupt(c, now)
	}
}

// Signalled reports that a Signal effect has reached the sandbox.
func (q *Queue) Signalled(c *Cell) { c.OwesSignal = c.OwesSignal && !c.alarms.signal.at.IsZero() }

// probeSoon guards against a reply or an idle status that never comes, as when
// a signal lands outside the user's code. A request sent behind the cell is a
// barrier: once that is answered on both channels, the cell has said all it will.
func (c *Cell) probeSoon(now time.Time) {
	if !c.alarms.isProbing {
		c.alarms.isProbing, c.alarms.probe.at = true, now.Add(probeDelay)
	}
}

// Probing reports on a Probe effect.
func (q *Queue) Probing(c *Cell, messageID string) { c.alarms.probeID = messageID }

// ProbeAnswered takes a reply or an idle status to one of the host's requests. If that
// completes a probe, it returns the cell, whose missing end the owner then makes up.
func (q *Queue) ProbeAnswered(messageID string, isError bool) *Cell {
	c := q.FindRunning(func(c *Cell) bool { return c.alarms.probeID == messageID })
	if c == nil {
		return nil
	}
	if c.alarms.probeAnswers++; c.alarms.probeAnswers < 2 && !isError {
		return nil
	}
	return c
}
