package kernels

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/session"
)

// A phase is a state of a session's life. Every change of phase goes through become.
type phase int

const (
	unborn  phase = iota
	booting       // a task is starting, restoring or adopting a sandbox
	live
	saving // a task is taking a snapshot
	asleep
	dead   // it has no kernel; a restart or a rollback gives it one
	closed // deleted, or the gateway has stopped
)

func (p phase) String() string {
	return [...]string{"unborn", "booting", "live", "saving", "asleep", "dead", "closed"}[p]
}

// transitions are made in boot.go, resume.go, snapshots.go, undopoints.go, idle.go, sleep.go, wake.go,
// rollback.go, undo.go, restart.go, crash.go, rescue.go, retire.go and here.
var transitions = map[phase][]phase{
	unborn:  {booting, asleep, dead, closed},
	booting: {live, asleep, dead, closed},
	live:    {booting, saving, dead, closed},
	saving:  {live, asleep, closed},
	asleep:  {booting, closed},
	dead:    {booting, closed},
}

func (k *Kernel) become(next phase) {
	if !slices.Contains(transitions[k.phase], next) {
		panic(fmt.Sprintf("kernels: no transition from %v to %v", k.phase, next))
	}
	if observe := k.m.cfg.onTransition; observe != nil {
		observe(k.phase, next)
	}
	if k.phase = next; next == asleep || next == dead || next == closed {
		k.m.room.Leave(&k.meter.Seat, next == closed)
		k.restWidgets()
	}
}

// advance starts whatever the present phase allows. It follows every step.
func (k *Kernel) advance() {
	for {
		switch k.recordEnded(); {
		case k.phase != live && k.phase != asleep && k.phase != dead:
			return
		case k.phase == live && k.checkCPUTime() != nil:
			k.logLimit("cpu_time", k.record.Limits.CPUSeconds)
			k.die(k.checkCPUTime())
		case k.phase == live && k.sandbox.death != nil && k.sandbox.death.isPostponed && k.cells.Len()+len(k.direct.held) == 0:
			return
		case k.phase == live && k.sandbox.death != nil && len(k.undoing.writes) > 0:
			return // the newest point may be the one to recover from
		case k.phase == live && k.sandbox.death != nil:
			k.recoverFrom(*k.sandbox.death)
		case k.phase == live && len(k.direct.held) > 0:
			k.releaseHeld()
		case k.phase == dead && len(k.direct.held) > 0:
			k.refuseHeld(k.deadError())
		case k.phase == asleep && k.isWakeDue():
			k.wake()
		default:
			if k.enterFolderIfDue(); k.takePointIfDue() || k.cells.IsEmpty() || !k.carryOut(k.cells.Next(k.conditions())) {
				return
			}
		}
	}
}

func (k *Kernel) deadError() error {
	return cmp.Or(k.checkCPUTime(), Refuse(ErrConflict, "the session has no kernel; restart it. %s", k.record.Dead))
}

// die gives up on having a kernel.
func (k *Kernel) die(cause error) {
	k.stopFeed()
	old := k.sandbox.machine
	k.forgetSandbox()
	k.recoverToRecent()
	k.record.Sandbox, k.record.Asleep, k.record.Dead, k.record.Undo = "", nil, cause.Error(), session.Trail{}
	k.become(dead)
	k.failRequests(ending{name: "DeadKernelError", text: k.record.Dead, fate: FateLost})
	k.replaceVariables(nil)
	k.commit()
	k.announce("dead")
	k.discard(old)
}

// close ends the kernel for good, and hands over its sandbox, if it has one. It
// takes the lock itself.
func (k *Kernel) close(reason error) (box machine.Machine, wasOpen bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.phase == closed {
		return nil, false
	}
	return k.closeLocked(reason), true
}

func (k *Kernel) closeLocked(reason error) machine.Machine {
	if errors.Is(reason, ErrNotFound) {
		k.failRequests(ending{name: "DeadKernelError", text: reason.Error(), fate: FateLost})
		k.refuseWaiting(anyJob, reason)
		k.recordEnded()
		k.answerAtOnce()
		k.announce("dead")
	} else if k.residency.isListed() {
		k.commit()
	}
	k.endStep()
	k.tasks.cancel(reason)
	k.become(closed)
	k.stopCommitTimer()
	k.sandbox.wakeRetry.stop()
	k.undoing.stopTimer()
	k.setAlarm()
	k.clients.Close(reason)
	return k.sandbox.machine
}
