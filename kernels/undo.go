package kernels

import (
	"context"
	"slices"
	"strconv"

	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/session"
)

// The actions of the magics that move along the trail.
const (
	undoAction = "undo"
	redoAction = "redo"
)

func isMove(f cells.FollowUp) bool { return f.Action == undoAction || f.Action == redoAction }

// Undoable lists, in order, the executions that RollbackBefore can take back exactly.
func (k *Kernel) Undoable() (numbers []uint64) {
	record := k.View().Record
	for _, move := range slices.Backward(record.Undo.Back(record.Timeline)) {
		if !move.To.IsPending {
			numbers = append(numbers, move.First())
		}
	}
	return numbers
}

// RollbackBefore returns the session to its state just before an execution of its history,
// once what is queued has run.
func (k *Kernel) RollbackBefore(ctx context.Context, number uint64) error {
	return k.exclusively(ctx, cells.Job{Revives: true}, func(done func(error)) {
		k.touch()
		k.travel(nil, func() (session.Move, error) { return k.moveBefore(number) }, func(_ string, err error) { done(err) })
	})
}

// sourceBefore is source for the state just before an execution.
func (k *Kernel) sourceBefore(ctx context.Context, number uint64) (source, error) {
	awaitWrites := func(context.Context) {}
	_ = k.step(func() { awaitWrites = k.writesUnderWay(anyWrite) }) // the next step meets any error
	awaitWrites(ctx)
	var from source
	var err error
	if closed := k.step(func() {
		var move session.Move
		if move, err = k.moveBefore(number); err != nil {
			return
		}
		from = source{record: k.record, point: move.To.On(move.Line, k.record.Run)}
		if move.To.Snapshot == "" {
			from.point.ID = newID()
		}
		from.release = k.m.collector.hold(from.point.ID)
		context.AfterFunc(ctx, from.release) // in case the caller has given up
	}); closed != nil {
		return source{}, closed
	} else if err != nil {
		return source{}, err
	}
	if from.point.Snapshot != "" {
		return from, k.m.fetch(ctx, k.id, from.point.Snapshot)
	}
	from.point.Snapshot = from.point.ID
	return from, k.saveClean(ctx, from.record, from.point.Snapshot)
}

// saveClean makes the snapshot that the point of a clean kernel does without.
func (k *Kernel) saveClean(ctx context.Context, record session.Record, id string) error {
	if err := k.m.checkStorage(k.tenant); err != nil {
		return err
	}
	got, err := k.m.bootFresh(ctx, k.image, record)
	if err != nil {
		return err
	}
	defer k.m.destroy(got.Machine)
	if got.needsStart && k.image.Start != "" {
		if err := k.finishBoot(ctx, got, record); err != nil {
			return err
		}
	}
	greeting := got.Attachment.Greeting
	return k.m.writeSnapshot(ctx, got.Machine, machine.Draft{
		ID: id, Session: k.id, Spec: machineSpec(k.image, record), KernelInfo: kernelInfoOf(greeting), KernelSession: truncate(greeting.KernelSession, 256),
	})
}

func (k *Kernel) moveBefore(number uint64) (session.Move, error) {
	if number == 0 || number > k.record.Timeline.Last {
		return session.Move{}, Refuse(ErrNotFound, "the session has no execution %d", number)
	}
	moves := k.record.Undo.Back(k.record.Timeline)
	if at := slices.IndexFunc(moves, func(move session.Move) bool { return move.First() == number }); at >= 0 {
		return moves[at], nil
	}
	return session.Move{}, k.refuseBefore(number, moves)
}

// moveBy finds the move of %undo or %redo.
func (k *Kernel) moveBy(f cells.FollowUp) (session.Move, error) {
	count, err := uint64(1), error(nil)
	if f.Name != "" {
		count, err = strconv.ParseUint(f.Name, 10, 64)
	}
	if err != nil || count == 0 {
		return session.Move{}, Refuse(ErrInvalid, "it takes a number of cells, as in %%%s 3, and not %q", f.Action, f.Name)
	}
	moves := k.record.Undo.Back(k.record.Timeline)
	if f.Action == redoAction {
		moves = k.record.Undo.Forward(k.record.Timeline)
	}
	if at := slices.IndexFunc(moves, func(move session.Move) bool { return move.Count() == count }); at >= 0 {
		return moves[at], nil
	}
	return session.Move{}, k.refuseCount(f.Action, count, moves)
}

// travel makes the move that find gives, and says what it did. c is the cell that asks for it, if one does.
// As with a rollback, the present sandbox runs on until the new one works.
func (k *Kernel) travel(c *cells.Cell, find func() (session.Move, error), done func(string, error)) {
	move, err := find()
	if err != nil {
		done("", err)
		return
	}
	if move.To.IsPending && k.phase == live { // it may yet fail
		k.afterWrites(func() { k.travel(c, find, done) })
		return
	}
	to := move.To.On(move.Line, k.record.Run)
	from, release := k.phase, k.holdWhileBooting(&to)
	record, how := k.record, machine.Renewal{Session: k.sandbox.kernelSession, Reseed: move.To.Reseeds}
	said, describe := "", func() string { return "" }
	if c != nil {
		describe = k.describeMeanwhile(move)
	}
	k.boot(func(ctx context.Context) (got *booted, err error) {
		if to.Snapshot == "" {
			got, err = k.m.bootCleanAs(ctx, k.image, record, how.Session)
		} else {
			got, err = k.m.bootCheckpoint(ctx, k.image, record, to, how)
		}
		said = describe()
		return got, err
	}, func(got *booted, err error) {
		defer release()
		if err != nil {
			k.become(from)
			done("", failedRollback(err))
			return
		}
		k.keepPresent(c)
		k.leaveFor(to)
		k.takeStateOf(to, k.record.Undo.Moved(move, k.record.Timeline))
		k.install(got)
		done(said, nil)
	})
}

// keepPresent gives the state that a move leaves a point, so that a redo can return to it.
func (k *Kernel) keepPresent(c *cells.Cell) {
	point := newCheckpoint(k.record)
	if c != nil && !k.record.Undo.HasCellsAfter(k.record.Timeline, c.Number) {
		point.Timeline.Last = c.Number - 1 // the magic itself stays undone
	}
	switch {
	case k.hasCurrentPoint() || !k.isBetweenCells():
	case k.record.Asleep != nil:
		point.Snapshot, point.Created = k.record.Asleep.Snapshot, k.record.Asleep.Created
		k.addPoint(session.PointOf(point))
	case k.sandbox.machine != nil && k.sandbox.death == nil:
		k.keepForRedo(point)
	}
}
