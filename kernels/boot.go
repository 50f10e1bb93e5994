package kernels

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/kernels/limits"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/remote"
	"github.com/cellblock/cellblock/session"
)

// booted is a machine whose kernel, if it has one, answers, and what its session must know of it.
type booted struct {
	machine.Ready
	variables []session.Variable
	// isOwned marks a machine that the session had already.
	isOwned bool
	// hasOldFiles marks a clean kernel beside files that no snapshot of it holds.
	hasOldFiles bool
	// isFresh marks a new machine with a clean kernel, and isCopy the first of a session that
	// begins at another's snapshot. isReseeded says that it was given its own random state.
	isFresh, isCopy, isReseeded bool
	// needsStart says that the image's start command, if it has one, is yet to run. startErr is how that failed.
	needsStart bool
	startErr   error
	// filesLost is why a restart that should have kept the files did not.
	filesLost error
	// notices are for the session's next cell.
	notices []string
}

type bootFunc func(context.Context) (*booted, error)

// An ExtensionError is a refusal by Cellblock's code inside the kernel.
type ExtensionError = machine.ExtensionError

// boot gets a machine in a task. Its outcome goes to then, which must end the
// booting phase: with install, or by giving up.
func (k *Kernel) boot(get bootFunc, then func(*booted, error)) {
	k.become(booting)
	record, isAdmitted, usedUp := k.record, k.sandbox.machine != nil, k.checkCPUTime()
	k.spawn(func() {
		ctx, cancel := context.WithTimeoutCause(k.tasks.ctx, machine.BootTimeout, machine.ErrBootTimeout)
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
			got.startErr = k.finishBoot(ctx, got, record)
		}
		if k.step(func() { then(got, err) }) != nil && got != nil && !got.isOwned {
			k.m.destroy(got.Machine)
		}
	})
}

// firstBoot fails with the start command. No later boot does, since the session may then have files to lose.
func (k *Kernel) firstBoot(get bootFunc, done func(error)) {
	k.boot(get, func(got *booted, err error) {
		if err == nil && got.startErr != nil {
			err = got.startErr
			k.discard(got.Machine)
		}
		if err == nil {
			got.isCopy = !got.isFresh
			k.install(got)
		} else {
			k.become(dead)
		}
		done(err)
	})
}

// holdWhileBooting keeps a snapshot, if there is one, until release.
func (k *Kernel) holdWhileBooting(point *session.Checkpoint) (release func()) {
	if point == nil {
		return func() {}
	}
	letGo := k.m.collector.hold(point.Snapshot)
	stopWatching := context.AfterFunc(k.tasks.ctx, letGo) // a closed session takes no outcome
	return func() { stopWatching(); letGo() }
}

// install makes a booted machine the session's.
func (k *Kernel) install(got *booted) {
	k.stopFeed()
	old := k.sandbox.machine
	if old != got.Machine {
		k.forgetSandbox()
	}
	k.sandbox.machine, k.sandbox.death, k.sandbox.wakeRetry.delay = got.Machine, nil, 0
	k.sandbox.bootFlaw = errors.Join(got.filesLost, got.startErr)
	k.record.Sandbox, k.record.Asleep, k.record.Dead = got.Machine.ID(), nil, ""
	k.takeLimits(got.Machine.Setup().Limits.Over(k.record.Limits)) // they may be from before a restart changed them
	k.m.room.Reserve(&k.meter.Seat, int64(k.record.Limits.MemoryBytes), 0, 0)
	k.record.Epoch++
	k.endPause()
	k.connect(got)
	k.meter.Restarted(time.Now())
	k.meter.Readings.Restarted(k.cpuUsed(), time.Now())
	k.undoing.pace.Used(time.Now())
	k.beginTrail(got)
	k.become(live)
	if got.filesLost != nil {
		k.printOnce(fmt.Sprintf("The kernel could not restart with its %s, so they are gone: %v", k.record.FilesPhrase(), got.filesLost))
	}
	if got.startErr != nil {
		k.printOnce(fmt.Sprintf("The session goes on, but %v", got.startErr))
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
	// One that could not be adopted goes only now: a start that misses a record's sandbox sweeps nothing.
	if id := k.record.Sandbox; k.sandbox.machine == nil && id != "" {
		k.spawn(func() {
			k.m.flush()
			k.m.removeSandbox(id)
		})
	}
	k.cutPortConnections()
	k.record.EarlierCPU = k.cpuUsed()
	k.sandbox.machine, k.sandbox.death, k.meter.Usage = nil, nil, limits.Usage{}
}

// discard destroys a sandbox once the record no longer names it, and its undo points are written.
func (k *Kernel) discard(box machine.Machine) {
	k.m.collector.soon()
	if box != nil {
		isOwn := func(w *pointWrite) bool { return w.box == box }
		isSaving, awaitWrites := slices.ContainsFunc(k.undoing.writes, isOwn), k.writesUnderWay(isOwn)
		k.spawn(func() {
			if k.m.flush(); isSaving {
				_ = box.Pause(k.tasks.ctx) // else it runs on a little longer
				awaitWrites(k.tasks.ctx)
			}
			k.m.destroy(box)
		})
	}
}

func newID() string { return machine.NewID() }

func cursorOf(record session.Record) link.Cursor {
	return link.Cursor{Epoch: record.LinkEpoch, Received: record.LinkReceived}
}

// bootFresh gets a new machine with a clean kernel.
func (m *Manager) bootFresh(ctx context.Context, image images.Image, record session.Record) (*booted, error) {
	folders, err := m.folders(record)
	if err != nil {
		return nil, err
	}
	spec := m.startupSpec(image, record)
	ready, err := m.cfg.Machines.Fresh(ctx, spec, folders)
	if err != nil {
		return nil, explainActivation(err)
	}
	return m.finishing(ready.Machine, func() (*booted, error) {
		return &booted{Ready: ready, isFresh: true, needsStart: !ready.HasStarted}, makeDir(ctx, ready.Machine, spec)
	})
}

// bootCleanAs is bootFresh for a kernel that keeps its headers' session, so that a notebook sees no restart.
func (m *Manager) bootCleanAs(ctx context.Context, image images.Image, record session.Record, kernelSession string) (*booted, error) {
	got, err := m.bootFresh(ctx, image, record)
	if err != nil || !image.Extension || kernelSession == "" {
		return got, err
	}
	return m.finishing(got.Machine, func() (*booted, error) {
		got.Attachment.KernelSession = kernelSession
		return got, machine.Renew(ctx, got.Machine, machine.Renewal{Session: kernelSession})
	})
}

func explainActivation(err error) error {
	if refused := (*ExtensionError)(nil); errors.As(err, &refused) {
		return Refuse(ErrInvalid, "the environment or working directory can't be applied: %s", refused.Value)
	}
	return err
}

// bootCheckpoint restores a snapshot as a new timeline.
func (m *Manager) bootCheckpoint(ctx context.Context, image images.Image, record session.Record, point session.Checkpoint, how machine.Renewal) (*booted, error) {
	how.Reseed = how.Reseed || point.Reseeds
	got, err := m.bootSnapshot(ctx, record, point.Snapshot, machine.NewCursor(), func(box machine.Machine) error { return renew(ctx, image, box, how) })
	if err == nil {
		got.isReseeded = how.Reseed
	}
	return got, err
}

// renew returns once the guest has answered, before which a restored machine can't be saved.
func renew(ctx context.Context, image images.Image, box machine.Machine, how machine.Renewal) error {
	if image.Extension {
		return machine.Renew(ctx, box, how)
	}
	return machine.WhileAlive(ctx, box, machine.AnswerTimeout, func(ctx context.Context) error {
		_, err := remote.New(box.Link(), link.KernelSpec{}).Commands(ctx)
		return err
	})
}

func (m *Manager) bootSnapshot(ctx context.Context, record session.Record, id string, at link.Cursor, prepare func(machine.Machine) error) (*booted, error) {
	box, notice, err := m.restoreFor(ctx, record, id)
	if err != nil {
		return nil, err
	}
	return m.finishing(box, func() (*booted, error) {
		if err := prepare(box); err != nil {
			return nil, err
		}
		got, err := attach(ctx, box, at)
		if err == nil {
			got.Notice = notice
			got.variables, err = m.snapshotVariables(id)
		}
		return got, err
	})
}

// finishing destroys a new sandbox if the rest of its boot fails.
func (m *Manager) finishing(box machine.Machine, rest func() (*booted, error)) (*booted, error) {
	got, err := rest()
	if err != nil {
		m.destroy(box)
		return nil, err
	}
	return got, nil
}

func attach(ctx context.Context, box machine.Machine, at link.Cursor) (*booted, error) {
	ready, err := machine.Attach(ctx, box, at, machine.AnswerTimeout)
	if err != nil {
		return nil, err
	}
	return &booted{Ready: ready}, nil
}

// removeSandbox is destroy for a record's Sandbox, which was not adopted.
func (m *Manager) removeSandbox(id string) {
	if id == "" || id == LostSandbox {
		return
	}
	m.flushAudit()
	if err := m.cfg.Machines.Remove(id); err != nil {
		m.cfg.Log.Error("a sandbox was not fully removed", "sandbox", id, "error", err)
	}
}

func (m *Manager) destroy(box machine.Machine) {
	m.flushAudit()
	if err := box.Destroy(); err != nil {
		m.cfg.Log.Error("a sandbox was not fully removed", "sandbox", box.ID(), "error", err)
	}
}
