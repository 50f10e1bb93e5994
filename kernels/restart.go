package kernels

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/session"
)

// restart gives the session a clean kernel.
func (k *Kernel) restart(keepFiles bool, done func(error)) {
	if keepFiles && k.cells.OwesUndo() { // an atomic cell's files are not to be kept, so its undo goes first
		k.failRequests(ending{name: "KernelRestarted", text: "The kernel was restarted.", fate: FateKept})
		k.cells.CutIn(&cells.Job{IsUrgent: true, Revives: true, Start: func() { k.restart(keepFiles, done) }, Refuse: done})
		return
	}
	k.stopFeed()
	d := death{name: "KernelRestarted", text: "The kernel was restarted.", isDeliberate: true}
	end := ending{name: d.name, text: d.text, fate: FateLost}
	isCellAsleep := k.phase == asleep && k.cells.IsRunning() // it goes on, if the restart is refused
	if !isCellAsleep {
		k.failRequests(end)
	}
	k.abortNotebookCells()
	k.recoverToRecent()
	last := cmp.Or(k.record.Asleep, k.record.Recovery)
	release := k.holdWhileBooting(last)
	if k.phase == live { // else there is no kernel whose end could pass for a crash
		k.giveUpRecovery()
		k.giveUpKernel()
	}
	k.log(audit.Event{Type: audit.Session, Action: "restart"})
	record, rescue := k.record, k.prepareRescue()
	var overQuota error
	k.boot(func(ctx context.Context) (got *booted, err error) {
		earlier := record.Limits.MemoryBytes
		if record.Limits = k.m.presentLimits(record); record.Limits.MemoryBytes > earlier {
			if overQuota = k.m.admit(ctx, k, record); overQuota != nil {
				record.Limits.MemoryBytes = earlier
			}
		}
		if !keepFiles {
			return k.m.bootFresh(ctx, k.image, record)
		}
		if got, err = k.m.bootRestarted(ctx, k.image, record, rescue.old, last); err != nil {
			rescue.save()
		}
		return got, err
	}, func(got *booted, err error) {
		defer release()
		defer rescue.release()
		switch {
		case isPassing(err) && record.Asleep != nil:
			k.become(asleep) // as it was
		case err != nil && keepFiles:
			rescue.postponeOrDie(d, last, "the restart failed", err)
		case err != nil:
			k.die(fmt.Errorf("the restart failed: %w", err))
		default:
			if isCellAsleep {
				k.failRequests(end)
			}
			k.giveUpRecovery()
			k.record.Notice, k.crashes.inARow = "", 0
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

// bootRestarted gets a clean kernel with the record's limits, and keeps the user's files.
// Without a running sandbox, those are the files of last, which may be nil.
func (m *Manager) bootRestarted(ctx context.Context, image images.Image, record session.Record, old machine.Machine, last *session.Checkpoint) (*booted, error) {
	files, lost := freeze(ctx, old)
	if files == nil && last != nil {
		box, _, err := m.restoreFor(ctx, record, last.Snapshot)
		if isPassing(err) {
			return nil, err
		} else if lost = err; err == nil {
			if files, lost = freeze(ctx, box); files == nil {
				m.destroy(box)
			}
		}
	} else if old == nil {
		lost = nil // there were none
	}
	got, err := m.bootClean(ctx, image, record, files)
	if files != nil && files.box != old && (err != nil || got.Machine != files.box) {
		m.destroy(files.box)
	}
	if err == nil {
		if got.isOwned = got.Machine == old; files == nil {
			got.filesLost = lost
		} else if old != nil && files.box != old {
			got.notices = append(got.notices, "The session's sandbox was lost as it restarted. "+describeFilesLost(record, last))
		}
	}
	return got, err
}

// bootClean gets a clean kernel beside the files, if there are any. It starts after them where
// it can, so that it finds the packages among them. After an error they are where they were.
func (m *Manager) bootClean(ctx context.Context, image images.Image, record session.Record, files *frozen) (*booted, error) {
	if files == nil || files.AreFresh(ctx) {
		return m.bootFresh(ctx, image, record)
	}
	var notices []string
	if setup := m.cfg.Machines.Setup(machineSpec(image, record)); setup != files.box.Setup() {
		got, err := m.restartElsewhere(ctx, image, record, files)
		if err == nil {
			return got, nil
		}
		m.cfg.Log.Warn("a session restarts in its old sandbox", "session", record.ID, "error", err)
		if setup.Limits != files.box.Setup().Limits {
			notices = append(notices, fmt.Sprintf("The session keeps its earlier limits, since it could not restart with its files under the new ones: %v", err))
		} else {
			notices = append(notices, fmt.Sprintf("The session stays in its earlier sandbox, which may lack newer features, since its files could not be moved: %v", err))
		}
	}
	m.flush() // see giveUpKernel
	got, startErr := startIn(ctx, files.box, machineSpec(image, record))
	if startErr == nil {
		got.notices = notices
		return got, nil
	}
	// The cause is often the files themselves, such as a random.py that hides the standard one.
	got, err := m.bootFresh(ctx, image, record)
	if err != nil {
		return nil, err
	}
	return m.finishing(got.Machine, func() (*booted, error) {
		files, err := freeze(ctx, files.box)
		if err != nil {
			got.filesLost = startErr
			return got, nil
		}
		got.hasOldFiles = true
		got.notices = []string{fmt.Sprintf("The kernel could not start among the session's files, so it was started first, and they were then put back. All are kept. The cause: %v", startErr)}
		_, err = files.CopyTo(ctx, got.Machine, true)
		return got, err
	})
}

// restartElsewhere moves the files, since a sandbox keeps the limits and the runtime that it began with.
func (m *Manager) restartElsewhere(ctx context.Context, image images.Image, record session.Record, files *frozen) (*booted, error) {
	folders, err := m.folders(record)
	if err != nil {
		return nil, err
	}
	box, err := m.cfg.Machines.Empty(ctx, machineSpec(image, record), folders)
	if err != nil {
		return nil, err
	}
	return m.finishing(box, func() (*booted, error) {
		if _, err := files.CopyTo(ctx, box, true); err != nil {
			return nil, err
		}
		return startIn(ctx, box, machineSpec(image, record))
	})
}

// startIn ends a sandbox's processes, and starts a kernel among its files.
func startIn(ctx context.Context, box machine.Machine, spec machine.Spec) (*booted, error) {
	if err := machine.StartKernel(ctx, box, spec); err != nil {
		return nil, err
	}
	got, err := attach(ctx, box, machine.NewCursor())
	if err == nil {
		got.hasOldFiles, got.needsStart = true, true
	}
	return got, err
}
