package kernels

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/session"
)

const (
	sampleInterval = 500 * time.Millisecond
	// quietCPU is the share of one core under which a sandbox counts as idle.
	quietCPU = 0.05
	// saveSpacing times the length of an automatic checkpoint must pass before the
	// next, so they take at most 2% of a session's time.
	saveSpacing = 50
	// retrySaveAfter keeps a full disk from being tried at every sample.
	retrySaveAfter = time.Minute
	// pressureIdle is how long a session must be idle to sleep for others' sake.
	pressureIdle = 2 * time.Second
	// maxBackgroundSaves bounds the hibernations and checkpoints that no one asked for.
	maxBackgroundSaves = 2
)

// idleness is what decides when a session is saved, or sleeps, unasked.
type idleness struct {
	holds   int  // users of the sandbox besides the kernel
	unsaved bool // it may have changed since its last snapshot

	connections  int // to the outside, at the last sample
	networkBytes int64

	usage     machine.Usage
	sampled   time.Time // zero when usage is no baseline for the next sample
	lastBusy  time.Time
	nextSave  time.Time
	nextSleep time.Time
}

func (i *idleness) restarted() { i.sampled, i.lastBusy = time.Time{}, time.Now() }

func (i *idleness) saved(began time.Time, err error) {
	i.sampled = time.Time{} // the checkpoint's own work is not the user's
	if err != nil {
		i.nextSave, i.nextSleep = time.Now().Add(retrySaveAfter), time.Now().Add(retrySaveAfter)
		return
	}
	i.unsaved, i.nextSave = false, time.Now().Add(saveSpacing*time.Since(began))
}

func (i *idleness) sample(usage machine.Usage, now time.Time) {
	if !i.sampled.IsZero() && float64(usage.CPU-i.usage.CPU) > quietCPU*float64(now.Sub(i.sampled)) {
		i.lastBusy, i.unsaved = now, true
	}
	i.usage, i.sampled = usage, now
}

func (i *idleness) sampleNetwork(connections int, bytes int64, now time.Time) {
	if bytes != i.networkBytes {
		i.lastBusy, i.unsaved = now, true
	}
	i.connections, i.networkBytes = connections, bytes
}

// idleFor is how long there has been no cell, no traffic and next to no CPU.
func (k *Kernel) idleFor(now time.Time) time.Duration {
	if k.phase != live || k.death != nil || !k.cells.IsEmpty() || len(k.direct.busy)+k.idleness.holds > 0 {
		return 0
	}
	return min(now.Sub(k.record.LastActivity), now.Sub(k.idleness.lastBusy))
}

func (k *Kernel) maySleep(now time.Time, after time.Duration) bool {
	return after > 0 && k.idleFor(now) >= after && !k.record.KeepAwake && now.After(k.idleness.nextSleep)
}

// maySave spares open connections, such as a database's, which a checkpoint would cut.
func (k *Kernel) maySave(now time.Time, after time.Duration) bool {
	return after > 0 && k.idleFor(now) >= after && k.idleness.unsaved && k.idleness.connections == 0 && now.After(k.idleness.nextSave)
}

// saveKeptFiles gives a clean kernel's files a point of recovery before any cell
// runs, since a restart is often followed by the very cells that crash.
func (k *Kernel) saveKeptFiles() {
	if k.m.cfg.AutoCheckpointAfter <= 0 {
		return
	}
	k.idleness.unsaved = true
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
	for _, k := range m.all() {
		guess := k.unmeasuredBytes()
		memory += guess
		var box machine.Machine
		var why expiry
		var isExpired bool
		if !k.residency.isListed() || k.step(func() { box = k.box; why, isExpired = k.expiry(time.Now()) }) != nil {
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
			connections, bytes := k.outlet.Traffic()
			_ = k.step(func() {
				if k.box == box && k.phase == live {
					k.meter(usage, time.Now())
					k.idleness.sample(usage, time.Now())
					k.idleness.sampleNetwork(connections, bytes, time.Now())
					k.meterWorkspace()
					k.tellOfLocks()
					seen = append(seen, sighting{k, k.record.LastActivity})
				}
			})
		}
	}
	m.liveMemory.Store(memory)
	return seen
}

// saveIfIdle starts a hibernation or a checkpoint if one is due and a slot is
// free. It reports whether the session is going to sleep.
func (k *Kernel) saveIfIdle(slots chan struct{}, wantsMemory bool) bool {
	cfg, now := k.m.cfg, time.Now()
	sleeps := k.maySleep(now, cfg.HibernateAfter) || (wantsMemory && k.maySleep(now, pressureIdle))
	saves := k.maySave(now, cfg.AutoCheckpointAfter)
	if !sleeps && !saves {
		return false
	}
	select {
	case slots <- struct{}{}:
	default:
		return false
	}
	ended := make(chan error, 1)
	if sleeps {
		k.hibernate(func(err error) { ended <- err })
	} else {
		k.save(func(_ session.Checkpoint, err error) { ended <- err })
	}
	k.spawn(func() {
		defer func() { <-slots }()
		select {
		case err := <-ended:
			if err != nil {
				cfg.Log.Warn("an idle session was not saved", "session", k.id, "error", err)
				k.tellOfFailedSave(err)
			}
		case <-k.ctx.Done():
		}
	})
	return sleeps
}

// tellOfFailedSave warns a user who counts on saves that no one asked for. It takes the lock itself.
func (k *Kernel) tellOfFailedSave(err error) {
	if !errors.Is(err, errDiedInSave) {
		_ = k.step(func() {
			k.tell(fmt.Sprintf("The session could not be saved automatically, so it can't sleep, and a crash would undo more: %v.", err))
		})
	}
}
