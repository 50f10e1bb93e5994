package kernels

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/kernels/limits"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/session"
)

const (
	sampleInterval = 500 * time.Millisecond
	// pressureIdle is how long a session must be idle to sleep for others' sake.
	pressureIdle = 2 * time.Second
	// maxBackgroundSaves bounds the hibernations, checkpoints and shrinkings that no one asked for.
	maxBackgroundSaves = 2
)

// saveKeptFiles gives a clean kernel's files a point of recovery before any cell
// runs, since a restart is often followed by the very cells that crash.
func (k *Kernel) saveKeptFiles() {
	if k.m.cfg.AutoCheckpointAfter <= 0 {
		return
	}
	k.meter.IsUnsaved = true
	k.cells.CutIn(&cells.Job{Refuse: func(error) {}, Start: func() {
		k.save(func(_ session.Checkpoint, err error) {
			if err != nil {
				k.m.cfg.Log.Warn("a restarted session was not saved", "session", k.id, "error", err)
			}
		})
	}})
}

// A sighting is one live session in a round of watchIdleness.
type sighting struct {
	k    *Kernel
	used time.Time
}

func (m *Manager) watchIdleness() {
	slots := make(chan struct{}, maxBackgroundSaves)
	for wait.Sleep(m.ctx, sampleInterval) {
		m.keepPointHeadroom()
		seen := m.sampleAll()
		slices.SortFunc(seen, func(a, b sighting) int { return a.used.Compare(b.used) })
		wantsMemory := m.IsShortOfMemory() && len(slots) == 0
		for _, s := range seen {
			_ = s.k.step(func() {
				if s.k.saveIfIdle(slots, wantsMemory) {
					wantsMemory = false // one at a time, least recently used first
				}
			})
		}
	}
}

// sampleAll measures the live sessions, and deletes those whose time is up.
func (m *Manager) sampleAll() (seen []sighting) {
	var memory int64
	var cores float64
	for _, k := range m.all() {
		guess := m.room.Unmeasured(&k.meter.Seat)
		memory += guess
		var box machine.Machine
		var why expiry
		var isExpired bool
		if !k.residency.isListed() || k.step(func() {
			box = k.sandbox.machine
			if why, isExpired = k.expiry(time.Now()); !isExpired {
				k.pauseIfDue(time.Now())
			}
		}) != nil {
			continue
		}
		if isExpired {
			k.residency.become(deleted)
			m.tasks.Go(func() { k.expire(why) })
		}
		if box == nil || isExpired {
			continue
		}
		if usage, err := box.Usage(); err == nil {
			memory += usage.MemoryBytes - guess
			connections, bytes := k.network.Traffic()
			_ = k.step(func() {
				if k.sandbox.machine == box && k.phase == live {
					for _, hit := range k.meter.Sample(&k.record.Limits, limits.Usage(usage), runtime.NumCPU(), time.Now()) {
						k.printLimit(hit)
					}
					k.meter.SampleNetwork(connections, bytes, time.Now())
					if now := time.Now().UTC(); k.meter.Readings.IsDue(now) {
						k.meter.Readings.Add(limits.Reading{Time: now, MemoryBytes: usage.MemoryBytes + usage.LayerBytes, FileBytes: usage.FileBytes}, k.cpuUsed())
					}
					k.samplePorts()
					cores += k.meter.BusyCores
					k.meterWorkspace()
					k.printLockNotices()
					seen = append(seen, sighting{k, k.record.LastActivity})
				}
			})
		}
	}
	m.room.UsedBytes.Store(memory)
	m.room.BusyMillicores.Store(int64(1000 * cores))
	return seen
}

// saveIfIdle starts a hibernation, a checkpoint or a shrinking if one is due and a slot is
// free. It reports whether the session is going to sleep.
func (k *Kernel) saveIfIdle(slots chan struct{}, wantsMemory bool) bool {
	if k.phase != live || k.sandbox.death != nil || !k.cells.IsEmpty() || len(k.direct.busy)+len(k.undoing.writes) > 0 || k.cells.isTurnHeld {
		return false
	}
	cfg, used, now := k.m.cfg, k.record.LastActivity, time.Now()
	sleeps := !k.record.KeepAwake && (k.meter.MaySleep(used, cfg.HibernateAfter, now) || (wantsMemory && k.meter.MaySleep(used, pressureIdle, now)))
	saves := k.meter.MaySave(used, cfg.AutoCheckpointAfter, !k.sandbox.machine.Link().Resumes(), now)
	if !sleeps && !saves && now.Sub(used) >= cfg.AutoCheckpointAfter {
		k.recoverToRecent()
	}
	var begin func(done func(error))
	switch {
	case sleeps:
		begin = k.hibernate
	case saves:
		begin = func(done func(error)) { k.save(func(_ session.Checkpoint, err error) { done(err) }) }
	case k.meter.MayShrink(used, now):
		begin = k.shrink
	default:
		return false
	}
	select {
	case slots <- struct{}{}:
	default:
		return false
	}
	ended := make(chan error, 1)
	begin(func(err error) { ended <- err })
	k.spawn(func() {
		defer func() { <-slots }()
		select {
		case err := <-ended:
			if err != nil {
				cfg.Log.Warn("an idle session was not saved", "session", k.id, "error", err)
				k.printFailedSave(err)
			}
		case <-k.tasks.ctx.Done():
		}
	})
	return sleeps
}

// shrink has an idle sandbox give memory back. If it can't, the user loses nothing by that.
func (k *Kernel) shrink(done func(error)) {
	k.become(saving)
	box := k.sandbox.machine
	k.spawn(func() {
		if err := machine.WhileAlive(k.tasks.ctx, box, machine.AnswerTimeout, box.Shrink); err != nil {
			k.m.cfg.Log.Info("an idle session keeps its memory", "session", k.id, "error", err)
		}
		_ = k.step(func() {
			k.become(live)
			k.meter.Shrunk(time.Now())
			done(nil)
		})
	})
}

// printFailedSave warns a user who counts on saves that no one asked for. It takes the lock itself.
func (k *Kernel) printFailedSave(err error) {
	if !errors.Is(err, errDiedInSave) {
		_ = k.step(func() {
			k.printOnce(fmt.Sprintf("The session could not be saved automatically, so it can't sleep, and a crash would undo more: %v.", err))
		})
	}
}
