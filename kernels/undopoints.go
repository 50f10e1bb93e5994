package kernels

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/kernels/limits"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/session"
)

// This file takes undo points, which users know as undo steps. trail.go keeps them true, and undo.go goes to them.

const (
	// briefTidyTimeout is as long as a point waits for a kernel that its own threads keep busy.
	briefTidyTimeout = 250 * time.Millisecond
	// leastSliceBytes is less than Prepare moves at a time, so it bounds the slices of one point.
	leastSliceBytes = 32 << 20
)

var (
	errGaveWay  = errors.New("other work came first")
	errWouldCut = errors.New("it would have cut a connection or a terminal, since the session began under an older Cellblock")
	errRestless = errors.New("the session's memory keeps changing")
)

// undoing is what a session has of undo beside its record's trail.
type undoing struct {
	pace    limits.Pace
	timer   *time.Timer
	timerAt time.Time
	// writes are the points that are being made durable, while the session goes on.
	writes []*pointWrite
	// waited is the last cell that was kept waiting. None waits twice.
	waited *cells.Cell
	// cellBegan is when the main shell was last sent a cell.
	cellBegan time.Time
	// isChanged says that there was a change from outside since the newest point began.
	isChanged bool
	// trouble is why the latest point was not taken, if it was not.
	trouble error
}

type pointWrite struct {
	snapshot string
	box      machine.Machine
	ended    chan struct{}
	// isErased says that it holds an execution which has been erased since.
	isErased bool
}

// mostPoints is 0 where undo is off.
func (k *Kernel) mostPoints() int {
	if k.m.cfg.AutoCheckpointAfter <= 0 || k.record.IsTemporary {
		return 0
	}
	return k.m.cfg.Profiles[k.record.Profile].UndoSteps
}

// takePointIfDue is asked before anything starts, and reports whether the queue is to wait for a point.
func (k *Kernel) takePointIfDue() bool {
	u := &k.undoing
	if k.phase != live || !k.cells.IsBetweenCells() || len(k.direct.busy) > 0 || k.cells.isTurnHeld ||
		k.cells.signalling > 0 || k.crashes.inARow > 0 || !k.residency.is(open) || k.mostPoints() == 0 {
		return false
	}
	now, next, isFirm := time.Now(), k.cells.Upcoming(), false
	switch due := u.pace.Due(); {
	case len(u.writes) > 0: // its end asks again
		return next != nil && next != u.waited && !looksLikeUndo(next) && u.pace.MustPrecede(now)
	case k.cells.IsEmpty() && due.IsZero():
		return false
	case k.cells.IsEmpty() && now.Before(due):
		k.awaitQuiet(due)
		return false
	case k.cells.IsEmpty():
	case next == nil || next == u.waited || next.IsAtomic || looksLikeUndo(next): // those save by themselves
		return false
	case u.pace.MustPrecede(now):
		isFirm = true
	case next.IsSilent || !u.pace.MayPrecede(now) || k.hasCurrentPoint():
		return false
	}
	if u.trouble = k.m.admitPoint(k.meter.BusyCores); u.trouble != nil { // each sample asks again
		u.waited = next
		return false
	}
	k.takePoint(isFirm)
	return true
}

func looksLikeUndo(c *cells.Cell) bool {
	return strings.HasPrefix(c.Code, "%undo") || strings.HasPrefix(c.Code, "%redo")
}

// awaitQuiet has the session looked at again by then. A run of cells sets the timer seldom.
func (k *Kernel) awaitQuiet(due time.Time) {
	u := &k.undoing
	if !u.timerAt.IsZero() && !due.Before(u.timerAt) {
		return
	}
	u.stopTimer()
	u.timerAt, u.timer = due, k.after(time.Until(due), func() { u.timerAt = time.Time{} })
}

func (u *undoing) stopTimer() {
	if u.timer != nil {
		u.timer.Stop()
	}
}

// takePoint lets the session go on as soon as its state is captured. With isFirm it doesn't give way to cells.
func (k *Kernel) takePoint(isFirm bool) {
	u, point, box := &k.undoing, newCheckpoint(k.record), k.sandbox.machine
	draft, epoch, pid, isHeld := k.draftOf(point), k.record.LinkEpoch, k.sandbox.kernelPID, k.meter.Holds > 0
	draft.IsRoutine = true
	slicesLeft := 2*int(k.record.Limits.MemoryBytes/leastSliceBytes) + 4
	k.become(saving)
	u.pace.Begin(time.Now())
	k.meter.BeginSave()
	write, release := k.beginWrite(point, box)
	k.spawn(func() {
		defer k.m.releasePoint()
		defer release()
		ctx, cancel := context.WithTimeout(k.tasks.ctx, machine.SaveTimeout)
		defer cancel()
		connections, traffic := k.network.Traffic()
		var isStill, isResumed bool
		resume := func() {
			isResumed, u.waited = true, k.cells.Upcoming()
			k.become(live)
			k.meter.Rebase(traffic, time.Now())
		}
		err := k.m.findRoomForPoint(k.tenant)
		if err == nil && (isHeld || connections > 0) && !box.Link().Resumes() {
			err = errWouldCut
		}
		if err == nil && k.image.Extension {
			isStill, err = tidy(ctx, box, true)
		}
		if err == nil {
			err = k.moveInSlices(ctx, box, slicesLeft, isFirm)
		}
		if err == nil {
			var aliveErr error
			began := time.Now()
			draft.OnTaken = func() {
				aliveErr = checkAlive(ctx, box, pid)
				_ = k.step(func() { u.pace.Captured(began, time.Now()); resume() })
			}
			err = box.Save(ctx, draft)
			err = cmp.Or(err, aliveErr)
		}
		_ = k.step(func() {
			if !isResumed {
				resume()
			}
			k.endWrite(write, isStill && connections == 0, err)
			if k.record.LinkEpoch == epoch { // else its kernel has been replaced
				k.endPoint(point, err, write.isErased)
			}
		})
	})
}

// moveInSlices leaves little for the snapshot to write, and stops between two slices for work that waits.
func (k *Kernel) moveInSlices(ctx context.Context, box machine.Machine, most int, isFirm bool) error {
	for range most {
		if hasMore, err := box.Prepare(ctx); err != nil || !hasMore {
			return err
		}
		var isAwaited bool
		if err := k.step(func() {
			isAwaited = !k.cells.IsBetweenCells() || !k.residency.is(open) || (!isFirm && k.cells.Len()+len(k.direct.held) > 0)
		}); err != nil || isAwaited {
			return cmp.Or(err, errGaveWay)
		}
	}
	return errRestless
}

// endPoint tells no user of a failure. The checkpoint of an idle session then does, if it fails too.
func (k *Kernel) endPoint(point session.Checkpoint, err error, isErased bool) {
	u := &k.undoing
	switch u.trouble = err; {
	case err == nil && !isErased:
		k.record.Undo.Version, k.record.Undo.Recent = session.TrailVersion, new(session.PointOf(point))
		return
	case errors.Is(err, errGaveWay):
		u.pace.GaveWay(time.Now())
	case err != nil:
		u.pace.Failed(time.Now())
		k.m.cfg.Log.Info("an undo step was not taken", "session", k.id, "error", err)
	}
	k.meter.Stir()
}

// beginWrite adds a pending point, whose snapshot is held until release. endWrite must follow, unless the session closes.
func (k *Kernel) beginWrite(point session.Checkpoint, box machine.Machine) (w *pointWrite, release func()) {
	w = &pointWrite{snapshot: point.Snapshot, box: box, ended: make(chan struct{})}
	k.undoing.writes = append(k.undoing.writes, w)
	k.addPendingPoint(point)
	return w, k.m.collector.hold(point.Snapshot)
}

func (k *Kernel) endWrite(w *pointWrite, isStill bool, err error) {
	k.undoing.writes = slices.DeleteFunc(k.undoing.writes, func(other *pointWrite) bool { return other == w })
	k.settlePoint(w.snapshot, isStill, err)
	close(w.ended)
}

// writesUnderWay gives a wait for the matching points to be durable, or to have failed. The wait needs no lock.
func (k *Kernel) writesUnderWay(matches func(*pointWrite) bool) (wait func(context.Context)) {
	writes := slices.DeleteFunc(slices.Clone(k.undoing.writes), func(w *pointWrite) bool { return !matches(w) })
	return func(ctx context.Context) {
		for _, w := range writes {
			select {
			case <-w.ended:
			case <-k.tasks.ctx.Done():
			case <-ctx.Done():
			}
		}
	}
}

func anyWrite(*pointWrite) bool { return true }

// afterWrites holds a live session until no point is being written, and then goes on.
func (k *Kernel) afterWrites(then func()) {
	if len(k.undoing.writes) == 0 || k.phase != live {
		then()
		return
	}
	k.become(saving)
	wait := k.writesUnderWay(anyWrite)
	k.spawn(func() {
		wait(k.tasks.ctx)
		_ = k.step(func() {
			k.become(live)
			then()
		})
	})
}

// keepForRedo saves a machine that an undo is about to replace. That is done on the side, and discard waits for it.
func (k *Kernel) keepForRedo(point session.Checkpoint) {
	box, draft, pid := k.sandbox.machine, k.draftOf(point), k.sandbox.kernelPID
	draft.IsRoutine = true
	awaitEarlier := k.writesUnderWay(anyWrite)
	write, release := k.beginWrite(point, box)
	k.spawn(func() {
		defer release()
		ctx, cancel := context.WithTimeout(k.tasks.ctx, machine.SaveTimeout)
		defer cancel()
		awaitEarlier(ctx)
		err := k.m.findRoomForPoint(k.tenant)
		if err == nil {
			err = box.Pause(ctx)
		}
		if err == nil {
			err = box.Save(ctx, draft)
		}
		if err == nil {
			err = checkAlive(ctx, box, pid)
		}
		_ = k.step(func() {
			if k.endWrite(write, false, err); err != nil {
				k.undoing.trouble = fmt.Errorf("the state before the undo was not saved: %w", err)
			}
		})
	})
}
