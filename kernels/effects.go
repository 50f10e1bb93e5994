package kernels

import (
	"fmt"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/cells"
)

// work is a session's queue, and what carrying out its effects needs.
type work struct {
	cells.Queue
	watches map[string]*Watch // one for each unanswered cell, by its id
	backlog backlogs
	keys    usedKeys
	// announcements wait for the answers that came before them.
	announcements []*wire.Message

	alarm   *time.Timer
	alarmAt time.Time

	signalling int  // interrupts on their way, which must not hit the next cell
	isTurnHeld bool // by an Ask
}

func (k *Kernel) conditions() cells.Conditions {
	w := cells.Conditions{
		Now: time.Now(), ReceivedBytes: k.sandbox.receivedBytes, MayStartCell: k.residency.mayStartCell(),
		MayStartJob: k.residency.mayStartJob() && k.cells.signalling == 0 && !k.cells.isTurnHeld,
	}
	switch {
	case k.phase == live && k.sandbox.death == nil:
		w.Kernel = cells.Live
	case k.phase == asleep:
		w.Kernel = cells.Asleep
	case k.phase == dead:
		w.Kernel = cells.Dead
	}
	return w
}

// recordEnded carries out what follows from cells' ends, and starts nothing.
func (k *Kernel) recordEnded() {
	for !k.cells.IsEmpty() && k.carryOut(k.cells.Next(cells.Conditions{Now: time.Now(), Kernel: cells.Changing})) {
	}
}

// carryOut reports whether there was anything to do.
func (k *Kernel) carryOut(e cells.Effect) bool {
	switch c := e.Cell; e.Kind {
	case cells.Nothing:
		return false
	case cells.Checkpoint:
		k.saveBefore(c)
	case cells.Send:
		k.dispatch(c)
	case cells.Signal:
		k.signal(c)
	case cells.TimedOut:
		k.logLimit("execution_time", c.Timeout)
		k.explainStop(c)
	case cells.Kill:
		k.sandbox.death = &death{name: "TimeoutError", text: fmt.Sprintf("%s and ignored the interrupt for %s, so the kernel was killed.", c.StoppedFor, cells.KillGrace)}
	case cells.Probe:
		k.probe(c)
	case cells.Completed:
		k.complete(c)
	case cells.Follow:
		k.follow(c, c.FollowUps[0])
	case cells.Record:
		k.recordEnd(c)
	case cells.Store:
		k.awaitStore(e.Store)
	case cells.Answer:
		k.answer(c)
	case cells.StartJob:
		e.Job.Start()
	case cells.RefuseJob:
		e.Job.Refuse(k.deadError())
	case cells.RefuseCells:
		k.cells.RefuseQueued(errorName(k.deadError()), k.deadError(), time.Now())
	}
	return true
}

func (k *Kernel) awaitStore(store uint64) {
	k.commit()
	k.spawn(func() {
		if k.m.confirm(k.tasks.ctx) == nil { // else the session is about to be detached
			_ = k.step(func() { k.cells.Stored(store) })
		}
	})
}

// setAlarm keeps the session's one timer at the queue's next alarm. It ends each step.
func (k *Kernel) setAlarm() {
	var at time.Time
	if k.phase == live && k.sandbox.death == nil {
		at = k.cells.NextAlarm()
	}
	switch w := &k.cells; {
	case at.Equal(w.alarmAt):
	case at.IsZero():
		w.alarm.Stop()
	case w.alarm == nil:
		w.alarm = k.after(time.Until(at), func() { w.alarmAt = time.Time{} })
	default:
		w.alarm.Reset(time.Until(at))
	}
	k.cells.alarmAt = at
}
