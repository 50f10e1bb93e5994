package kernels

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/kernels/limits"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/session"
)

// A phase is a state of a session's life. Every change of phase is in this file.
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
		case k.phase == live && k.sandbox.death != nil:
			k.recoverFrom(*k.sandbox.death)
		case k.phase == live && len(k.direct.held) > 0:
			k.releaseHeld()
		case k.phase == dead && len(k.direct.held) > 0:
			k.refuseHeld(k.deadError())
		case k.phase == asleep && (len(k.direct.held) > 0 || k.cells.NeedsKernel()) && k.residency.mayWake():
			k.wake()
		default:
			if k.enterFolderIfDue(); k.cells.IsEmpty() || !k.carryOut(k.cells.Next(k.conditions())) {
				return
			}
		}
	}
}

func (k *Kernel) deadError() error {
	return cmp.Or(k.checkCPUTime(), Refuse(ErrConflict, "the session has no kernel; restart it. %s", k.record.Dead))
}

// boot gets a machine in a task. Its outcome goes to then, which must end the
// booting phase: with install, or by giving up.
func (k *Kernel) boot(get bootFunc, then func(*booted, error)) {
	k.become(booting)
	record, isAdmitted, usedUp := k.record, k.sandbox.machine != nil, k.checkCPUTime()
	k.spawn(func() {
		ctx, cancel := context.WithTimeoutCause(k.ctx, machine.BootTimeout, machine.ErrBootTimeout)
		defer cancel()
		var got *booted
		err := usedUp
		if err == nil && !isAdmitted {
			err = k.m.admit(ctx, k, record)
		}
		if err == nil {
			got, err = get(ctx)
		}
		if err == nil {
			got.Machine.OnTrace(k.logTrace)
			if err := machine.WhileAlive(ctx, got.Machine, machine.AnswerTimeout, func(ctx context.Context) error { return k.network.Attach(ctx, got.Machine.Link()) }); err != nil {
				k.m.cfg.Log.Warn("a session's network is not fully set up", "session", k.id, "error", err)
			}
		}
		if k.step(func() { then(got, err) }) != nil && got != nil && !got.isOwned {
			k.m.destroy(got.Machine)
		}
	})
}

// holdWhileBooting keeps a snapshot, if there is one, until release.
func (k *Kernel) holdWhileBooting(point *session.Checkpoint) (release func()) {
	if point == nil {
		return func() {}
	}
	letGo := k.m.collector.hold(point.Snapshot)
	stopWatching := context.AfterFunc(k.ctx, letGo) // a closed session takes no outcome
	return func() { stopWatching(); letGo() }
}

// install makes a booted machine the session's.
func (k *Kernel) install(got *booted) {
	k.stopFeed()
	old := k.sandbox.machine
	if old != got.Machine {
		k.forgetSandbox()
	}
	k.sandbox.machine, k.sandbox.death = got.Machine, nil
	k.record.Sandbox, k.record.Asleep, k.record.Dead = got.Machine.ID(), nil, ""
	k.takeLimits(got.Machine.Setup().Limits.Over(k.record.Limits)) // they may be from before a restart changed them
	k.m.room.Reserve(&k.meter.Seat, int64(k.record.Limits.MemoryBytes), 0, 0)
	k.record.Epoch++
	k.connect(got)
	k.meter.Restarted(time.Now())
	k.become(live)
	if got.filesLost != nil {
		k.printOnce(fmt.Sprintf("The kernel could not restart with its %s, so they are gone: %v", k.record.FilesPhrase(), got.filesLost))
	}
	for _, notice := range got.notices {
		k.printOnce(notice)
	}
	if got.Notice != "" {
		k.printOnce(got.Notice)
	}
	if got.hasOldFiles {
		k.saveKeptFiles()
	}
	k.commit()
	if old != got.Machine {
		k.discard(old)
	}
}

// forgetSandbox carries the CPU time over, and drops what else was measured.
func (k *Kernel) forgetSandbox() {
	k.record.EarlierCPU = k.cpuUsed()
	k.sandbox.machine, k.sandbox.death, k.meter.Usage = nil, nil, limits.Usage{}
}

// discard destroys a sandbox once the record no longer names it.
func (k *Kernel) discard(box machine.Machine) {
	k.m.collector.soon()
	if box != nil {
		k.spawn(func() {
			k.m.flush()
			k.m.destroy(box)
		})
	}
}

// die gives up on having a kernel.
func (k *Kernel) die(cause error) {
	k.stopFeed()
	old := k.sandbox.machine
	k.forgetSandbox()
	k.record.Sandbox, k.record.Asleep, k.record.Dead = "", nil, cause.Error()
	k.become(dead)
	k.failRequests(ending{name: "DeadKernelError", text: k.record.Dead, fate: FateLost})
	k.replaceVariables(nil)
	k.commit()
	k.announce("dead")
	k.discard(old)
}

// resume gives an adopted session the phase that its record describes.
func (k *Kernel) resume(box machine.Machine) {
	switch {
	case k.record.Asleep != nil:
		k.become(asleep)
	case k.record.Dead != "":
		k.become(dead)
	default:
		k.sandbox.machine = box
		k.m.room.Reserve(&k.meter.Seat, int64(k.record.Limits.MemoryBytes), 0, 0)
		record := k.record
		k.boot(func(ctx context.Context) (*booted, error) { return k.m.bootAdopted(ctx, box, record) },
			func(got *booted, err error) {
				if err == nil {
					k.install(got)
					return
				}
				k.become(live)
				k.sandbox.death = deathOfSandbox(box, err)
			})
	}
}

// returnFromLoss is resume for a session whose node was lost. It sleeps at its
// checkpoint, so a restore that fails can be tried again.
func (k *Kernel) returnFromLoss(l *loss) {
	k.m.counters.deaths.Add(1)
	point, fate := k.record.Recovery, FateLost
	k.record.Notice, k.record.LinkEpoch, k.record.LinkReceived = l.text, "", 0
	k.crashes.last, k.record.Unsaved = l.crash, session.Actions{}
	if point != nil {
		k.sleepAt(*point, l.variables)
		fate = FateRecovered
	} else {
		k.replaceVariables(nil)
		k.record.Run++
	}
	k.loseCommandsToCrash(l.crash.cause, fate)
	for _, key := range k.record.Clients {
		k.clients.For(key).Expect()
	}
	k.failLostCells(ending{name: "NodeLostError", text: l.text, fate: fate})
	k.announce("restarting")
	k.announce("idle")
	if point != nil {
		k.become(asleep)
		return
	}
	record := k.record
	k.boot(func(ctx context.Context) (*booted, error) { return k.m.bootFresh(ctx, k.image, record) },
		func(got *booted, err error) {
			if err != nil {
				k.die(fmt.Errorf("%s It was not restarted: %w", l.text, err))
			} else {
				k.install(got)
			}
		})
}

func (k *Kernel) firstBoot(get bootFunc, done func(error)) {
	k.boot(get, func(got *booted, err error) {
		if err == nil {
			k.install(got)
		} else {
			k.become(dead)
		}
		done(err)
	})
}

// wake restores a sleeping session. If that fails it sleeps on, so nothing is
// lost, and whoever waited is told.
func (k *Kernel) wake() {
	record := k.record
	k.boot(func(ctx context.Context) (*booted, error) { return k.m.bootAsleep(ctx, k.image, record) },
		func(got *booted, err error) {
			if err == nil {
				k.install(got)
				return
			}
			k.become(asleep)
			if err = fmt.Errorf("the session could not wake: %w", err); !isPassing(err) {
				err = fmt.Errorf("%w. Roll back to a checkpoint, or restart it to go on without its state", err)
			}
			k.failRequests(ending{name: "WakeError", text: err.Error(), fate: FateKept})
			k.refuseWaiting(func(j *cells.Job) bool { return j.NeedsKernel }, err)
		})
}

// giveUpKernel tells the next gateway, should this one stop, to finish replacing
// the kernel. It could not tell a new kernel in the same sandbox from the old.
func (k *Kernel) giveUpKernel() {
	k.record.LinkEpoch = ""
	k.commit()
}

// restart gives the session a clean kernel.
func (k *Kernel) restart(keepFiles bool, done func(error)) {
	k.stopFeed()
	k.failRequests(ending{name: "KernelRestarted", text: "The kernel was restarted.", fate: FateLost})
	k.abortNotebookCells()
	last := cmp.Or(k.record.Asleep, k.record.Recovery)
	release := k.holdWhileBooting(last)
	if k.phase == live { // else there is no kernel whose end could pass for a crash
		k.record.Recovery = nil
		k.giveUpKernel()
	}
	k.log(audit.Event{Type: audit.Session, Action: "restart"})
	record, old := k.record, k.sandbox.machine
	var overQuota error
	rescued, letGo := (*session.Checkpoint)(nil), func() {}
	k.boot(func(ctx context.Context) (got *booted, err error) {
		earlier := record
		if record.Limits = k.m.presentLimits(record); record.Limits.MemoryBytes > earlier.Limits.MemoryBytes {
			if overQuota = k.m.admit(ctx, k, record); overQuota != nil {
				record.Limits.MemoryBytes = earlier.Limits.MemoryBytes
			}
		}
		if !keepFiles {
			return k.m.bootFresh(ctx, k.image, record)
		}
		if got, err = k.m.bootRestarted(ctx, k.image, record, old, last); err != nil {
			rescued, letGo = k.rescue(k.ctx, earlier, old)
		}
		return got, err
	}, func(got *booted, err error) {
		defer release()
		defer letGo()
		switch {
		case isPassing(err) && record.Asleep != nil:
			k.become(asleep) // as it was
		case err != nil && keepFiles && rescued == nil && machine.IsRunning(old):
			k.postpone(death{name: "KernelRestarted", text: "The kernel was restarted.", isDeliberate: true}, err)
		case err != nil:
			if keepFiles {
				k.record.Recovery = cmp.Or(rescued, last) // for the next try
			}
			if keepFiles && rescued == nil && old != nil {
				err = fmt.Errorf("%w. %s", err, describeFilesLost(record, last))
			}
			k.die(fmt.Errorf("the restart failed: %w", err))
		default:
			k.record.Recovery, k.record.Notice, k.crashes.inARow = nil, "", 0
			k.record.Run++
			if got.filesLost != nil && last != nil && !errors.Is(got.filesLost, machine.ErrDamaged) {
				k.addCheckpoint(*last, rescueName)
				got.filesLost = fmt.Errorf("%w\nThe last snapshot that has them is kept; to return to it, run %%rollback %s", got.filesLost, rescueName)
			}
			if overQuota != nil {
				got.notices = append(got.notices, fmt.Sprintf("The session keeps its earlier limit on memory: %v", overQuota))
			}
			if !got.hasOldFiles {
				k.record.Unsaved = session.Actions{}
			}
			k.loseCommandsToRestart()
			k.takeLimits(record.Limits)
			k.install(got)
			k.announce("idle")
		}
		done(err)
	})
}

// rollBack swaps the sandbox for one restored from a checkpoint. The present one
// runs on until that has worked. An undo must work even where there is no room for a
// second sandbox, so the session then sleeps at the checkpoint.
func (k *Kernel) rollBack(to session.Checkpoint, isUndo bool, done func(error)) {
	from, release := k.phase, k.holdWhileBooting(&to)
	record, how := k.record, machine.Renewal{Session: k.sandbox.kernelSession}
	var variables []session.Variable
	k.boot(func(ctx context.Context) (*booted, error) {
		got, err := k.m.bootCheckpoint(ctx, k.image, record, to, how)
		if isUndo && isPassing(err) {
			variables, _ = k.m.snapshotVariables(to.Snapshot) // else waking fills the table
		}
		return got, err
	},
		func(got *booted, err error) {
			defer release()
			if err != nil && (!isUndo || !isPassing(err)) {
				k.become(from)
				done(fmt.Errorf("the rollback failed, and the session is as it was: %w", err))
				return
			}
			k.failRequests(ending{name: "RolledBack", text: "The session was rolled back.", fate: FateRolledBack})
			k.log(audit.Event{Type: audit.Session, Action: "rollback", Execution: to.Timeline.Last})
			k.loseCommandsToRollback(to)
			if k.record.Unsaved = (session.Actions{}); err != nil {
				k.giveWayTo(to, variables)
			} else {
				k.returnTo(to)
				k.install(got)
			}
			done(nil)
		})
}

// moveFiles swaps the sandbox for a fresh one with the same files. The present
// one runs on until that has worked.
func (k *Kernel) moveFiles(done func(error)) {
	const text = "The version of gVisor that this session ran on was retired, so its kernel was restarted. Its variables are gone, and its files are kept."
	from, record, old := k.phase, k.record, k.sandbox.machine
	k.boot(func(ctx context.Context) (*booted, error) { return k.m.bootWithFiles(ctx, k.image, record, old) },
		func(got *booted, err error) {
			if err != nil {
				k.become(from)
			} else {
				k.failRequests(ending{name: "KernelRestarted", text: text, fate: FateLost})
				k.record.Notice, k.record.Recovery = text, nil
				k.loseCommandsToRestart()
				k.record.Run++
				k.install(got)
			}
			done(err)
		})
}

func (k *Kernel) returnTo(point session.Checkpoint) {
	k.record.Timeline = k.record.Timeline.RolledBackTo(point.Timeline)
	k.record.Run, k.record.Recovery = point.Run, &point
	k.meter.IsUnsaved = false
}

// sleepAt is returnTo without a sandbox: the record is that of a sleeping session.
func (k *Kernel) sleepAt(point session.Checkpoint, variables []session.Variable) {
	k.replaceVariables(variables)
	k.returnTo(point)
	k.record.Sandbox, k.record.Asleep, k.variables.byName = "", &point, nil
	k.record.LinkEpoch, k.record.LinkReceived = "", 0
}

// giveWayTo ends a boot that found no room, by sleeping at a checkpoint.
func (k *Kernel) giveWayTo(point session.Checkpoint, variables []session.Variable) {
	k.stopFeed()
	old := k.sandbox.machine
	k.forgetSandbox()
	k.sleepAt(point, variables)
	k.become(asleep)
	k.commit()
	k.discard(old)
}

// recoverFrom replaces a kernel that died, and only then tells the running cell,
// since the answer says what became of the state.
func (k *Kernel) recoverFrom(d death) {
	k.stopFeed()
	if !d.isPostponed {
		d = k.countDeath(d)
	}
	isAtomic := k.cells.OwesUndo()
	if !isAtomic && (d.isDeliberate || k.crashes.inARow > maxCrashesFromCheckpoint) {
		k.record.Recovery = nil
	}
	k.giveUpKernel()
	record, old, crashes, how := k.record, k.sandbox.machine, k.crashes.inARow, machine.Renewal{Session: k.sandbox.kernelSession}
	var outcome recovery
	rescued, letGo := (*session.Checkpoint)(nil), func() {}
	k.boot(func(ctx context.Context) (got *booted, err error) {
		if crashes > maxCrashes {
			err = fmt.Errorf("it has died %d times in a row", crashes)
		} else {
			got, outcome, err = k.m.bootAfterCrash(ctx, k.image, record, old, how, d, isAtomic)
		}
		if err != nil && outcome.fate != FateRecovered && !isPassing(err) {
			rescued, letGo = k.rescue(k.ctx, record, old)
		}
		return got, err
	}, func(got *booted, err error) {
		defer letGo()
		if err != nil && outcome.fate != FateRecovered && rescued == nil && machine.IsRunning(old) {
			k.postpone(d, err)
			return
		}
		if outcome.unused != nil {
			k.addCheckpoint(*outcome.unused, crashName)
		}
		k.loseCommandsToCrash(d.text, outcome.fate)
		if k.crashes.last = (crash{d.text, outcome.lost}); !outcome.keepsFiles {
			k.record.Unsaved = session.Actions{}
		}
		if err != nil && outcome.fate != FateRecovered {
			if k.record.Recovery = cmp.Or(rescued, k.record.Recovery); rescued == nil {
				err = fmt.Errorf("%w. %s", err, describeFilesLost(record, k.record.Recovery))
			}
			k.die(fmt.Errorf("%s It was not restarted: %w", d.text, err))
			return
		}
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
			k.returnTo(*record.Recovery)
			k.meter.IsUnsaved = outcome.keepsFiles
		default:
			k.record.Recovery = nil
			k.record.Run++
		}
		k.install(got)
	})
}

// postpone keeps a sandbox that has no kernel and the only copy of the files, as on a
// full disk. The next request tries again to recover.
func (k *Kernel) postpone(d death, cause error) {
	k.become(live)
	d.isPostponed, k.sandbox.death = true, &d
	err := Refuse(ErrBusy, "%s It can't be replaced just now: %v. Nothing more is lost, and the next request tries again", d.text, cause)
	fate := FateLost
	if k.record.Recovery != nil {
		fate = FateRecovered
	}
	k.failRequests(ending{name: d.name, text: err.Error(), detail: d.detail, fate: fate})
	k.refuseWaiting(anyJob, err)
}

// save takes a snapshot, which becomes the point of recovery, and goes on.
func (k *Kernel) save(done func(session.Checkpoint, error)) {
	if k.phase == asleep {
		done(*k.record.Asleep, nil)
		return
	}
	k.become(saving)
	draft := k.draftSnapshot(false)
	k.spawn(func() {
		defer draft.release()
		began := time.Now()
		err := draft.write(k.ctx)
		_ = k.step(func() {
			k.become(live)
			if err == nil && k.sandbox.death != nil {
				err = errDiedInSave
			}
			k.meter.Saved(began, time.Now(), err)
			if err == nil {
				k.setRecovery(draft.point)
				k.commit()
				k.m.collector.soon()
			}
			done(draft.point, err)
		})
	})
}

// hibernate takes a snapshot and ends the sandbox. The link is let go first, so
// the host hears nothing that the snapshot doesn't hold, and waking goes on from
// the same message, even in the middle of a cell.
func (k *Kernel) hibernate(done func(error)) {
	if k.phase == asleep {
		done(nil)
		return
	}
	k.become(saving)
	box, feed := k.sandbox.machine, k.sandbox.feed
	feed.cancel()
	k.spawn(func() {
		<-feed.ended
		var draft *snapshotDraft
		var record session.Record
		if k.step(func() { draft, record = k.draftSnapshot(true), k.record }) != nil {
			return
		}
		defer draft.release()
		began := time.Now()
		if err := draft.write(k.ctx); err != nil {
			if k.ctx.Err() == nil { // else it is being parked or destroyed, or the next gateway resumes it
				err = errors.Join(err, box.Resume())
			}
			got, attachErr := attach(k.ctx, box, cursorOf(record))
			_ = k.step(func() {
				k.become(live)
				k.meter.Saved(began, time.Now(), err)
				if attachErr == nil {
					k.connect(got)
				} else {
					k.sandbox.death = deathOfSandbox(box, attachErr)
				}
				done(err)
			})
			return
		}
		if k.step(func() { k.fallAsleep(draft.point) }) != nil {
			return
		}
		if err := k.m.cfg.Book.Sync(); err != nil {
			k.m.cfg.Log.Error("the journal could not be synced", "error", err)
		}
		k.m.destroy(box)
		k.m.collector.soon()
		_ = k.step(func() {
			k.become(asleep)
			done(nil)
		})
	})
}

func (k *Kernel) fallAsleep(point session.Checkpoint) {
	k.forgetSandbox()
	k.sandbox.feed, k.variables.byName, k.meter.IsUnsaved = nil, nil, false
	k.log(audit.Event{Type: audit.Session, Action: "hibernate"})
	if k.meter.Connections > 0 {
		k.printOnce("The session has slept, which closed its connections to the outside. Open them again.")
		k.meter.Connections = 0
	}
	k.record.Sandbox, k.record.Asleep = "", &point
	if !k.cells.IsInCell() {
		k.setRecovery(point)
	}
	if !k.residency.isInTransit() { // a move takes them along
		k.rejectAsked("KernelUnavailable", "The session went to sleep before it answered; ask again.")
	}
	k.commit()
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
		k.announce("dead")
	} else if k.residency.isListed() {
		k.commit()
	}
	k.answerAtOnce()
	k.endStep()
	k.closeReason = reason
	k.cancel()
	k.become(closed)
	k.stopCommitTimer()
	k.setAlarm()
	k.clients.Close(reason)
	return k.sandbox.machine
}
