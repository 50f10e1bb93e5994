package kernels

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/session"
)

// A parent takes a fork's state in two halves, since they may be on different nodes. The fork
// makes an offer, which is a view of it whose Recovery is the state to take. The parent restores
// that beside its own sandbox, and then changes over in one write.

// maxTakeTries allows for queued cells that are withdrawn meanwhile, each of which uses up a number.
const maxTakeTries = 3

var errRenumbered = Refuse(ErrBusy, "its queued cells keep being withdrawn, which changes its history")

// Offer saves a fork for its parent, once what is queued has run. The snapshot is held until ctx ends.
func (k *Kernel) Offer(ctx context.Context, parentID string) (View, error) {
	if !k.View().isForkOf(parentID) {
		return View{}, Refuse(ErrConflict, "the session %s was not forked from %s; only a fork's own parent can take its state", k.id, parentID)
	}
	from, err := k.source(ctx, "")
	if err != nil {
		return View{}, fmt.Errorf("save the fork: %w", err)
	}
	offer := View{Record: from.record, CPU: k.View().CPU}
	offer.Timeline, offer.Recovery = from.record.Timeline.RolledBackTo(from.point.Timeline), &from.point
	return offer, nil
}

// Take makes a fork's offer the session's state, once what is queued has run. The fork's
// executions join the history, and the session's own since the fork began are undone.
// by names the caller's token.
func (k *Kernel) Take(ctx context.Context, offer View, by string) error {
	if err := k.View().checkOffer(offer); err != nil {
		return err
	}
	defer k.m.collector.hold(offer.Recovery.Snapshot)()
	if err := k.m.fetch(ctx, offer.ID, offer.Recovery.Snapshot); err != nil {
		return fmt.Errorf("fetch the fork's state: %w", err)
	}
	err := k.exclusively(ctx, cells.Job{Revives: true}, func(done func(error)) {
		if k.cells.IsRunning() { // a session that can't wake gives its jobs their turn early
			done(Refuse(ErrConflict, "the session is paused in the middle of a cell; roll back or restart it first"))
			return
		}
		release := k.holdWhileBooting(offer.Recovery)
		k.touch()
		k.take(offer, by, maxTakeTries, func(err error) {
			if release(); err != nil {
				err = fmt.Errorf("the fork's state was not taken, and the session is as it was: %w", err)
			}
			done(err)
		})
	})
	if err == nil { // the caller may delete the fork next. If these fail the state is taken all the same, and both are tried again.
		_, _ = k.m.cfg.Book.Sync(), k.share(ctx)
	}
	return err
}

// checkOffer refuses a sandbox that the session could not have had itself.
func (v View) checkOffer(offer View) error {
	differs := func(what string) error {
		return Refuse(ErrConflict, "the session can't take this fork's state, since they differ in %s", what)
	}
	switch most := v.Limits.CPUSeconds; {
	case offer.Tenant != v.Tenant || offer.Image != v.Image || !offer.isForkOf(v.ID) || offer.Parent.Execution > v.Timeline.Last:
		return differs("their past")
	case offer.Workspace != v.Workspace || !slices.Equal(offer.DataSets, v.DataSets):
		return differs("their workspace or data sets")
	case offer.Profile != v.Profile || offer.Isolation != v.Isolation || offer.Limits.Fixed() != v.Limits.Fixed():
		return differs("the limits or isolation that their sandboxes were built with")
	case most > 0 && offer.CPU >= most.Duration():
		return Refuse(ErrConflict, "the fork has used more than the session's limit on total CPU time, %v", most)
	}
	return nil
}

// A taking is what a session needs, beside a sandbox, to change over to a fork's state.
type taking struct {
	graft *session.Graft
	// point is the session's own snapshot of that state.
	point session.Checkpoint
	// keep stops the graft from being dropped when the session closes. It is false if that has begun.
	keep func() bool
	// extraBytes of the graft count as the outputs' extras.
	extraBytes int64
}

func (k *Kernel) take(offer View, by string, tries int, done func(error)) {
	from, record, how := k.phase, k.record, machine.Renewal{Session: k.sandbox.kernelSession}
	t := &taking{point: newCheckpoint(record)}
	release := k.holdWhileBooting(&t.point)
	k.boot(func(ctx context.Context) (*booted, error) { return k.prepareTaking(ctx, t, offer, record, how) },
		func(got *booted, err error) {
			defer release()
			if t.graft != nil && !t.keep() {
				t.graft, err = nil, cmp.Or(err, k.Err())
			}
			if err == nil && k.record.Timeline.Last != record.Timeline.Last {
				err = errRenumbered
			}
			if err == nil {
				k.changeOver(t, offer, got, by)
				done(nil)
				return
			}
			if k.become(from); got != nil {
				k.discard(got.Machine)
			}
			if t.graft != nil {
				k.spawn(func() { k.m.cfg.Book.DropGraft(k.tasks.ctx, t.graft) })
			}
			if errors.Is(err, errRenumbered) && tries > 1 {
				k.take(offer, by, tries-1, done)
			} else {
				done(err)
			}
		})
}

// prepareTaking changes nothing in the session. It saves the restored sandbox anew, since the
// fork's snapshot has the fork's numbers in its table of variables.
func (k *Kernel) prepareTaking(ctx context.Context, t *taking, offer View, record session.Record, how machine.Renewal) (*booted, error) {
	m, offered := k.m, offer.Recovery.Snapshot
	if err := m.checkStorage(k.tenant); err != nil {
		return nil, err
	}
	graft, err := m.cfg.Book.PrepareGraft(ctx, offer.Record, record)
	if err != nil {
		return nil, explainGraft(err)
	}
	t.graft, t.keep = graft, context.AfterFunc(k.tasks.ctx, func() { m.cfg.Book.DropGraft(ctx, graft) })
	t.point.Timeline, t.point.Run = graft.Timeline, offer.Recovery.Run
	// The fork's own cells have at least the extras by which it is ahead.
	t.extraBytes = min(max(0, offer.HistoryExtraBytes-record.HistoryExtraBytes), graft.Bytes)
	if most := record.Limits.HistoryBytes; most > 0 && graft.Bytes > 0 && record.HistoryBytes+graft.Bytes-t.extraBytes > int64(most) {
		return nil, Refuse(ErrConflict, "the fork's cells would pass the session's limit on history size, %v", most)
	}
	variables, err := m.snapshotVariables(offered)
	if err != nil {
		return nil, err
	}
	for i, variable := range variables {
		if graft.IsErased(variable.Execution) {
			variable = unlessErased([]uint64{variable.Execution}, variable)
		}
		variable.Execution = graft.Number(variable.Execution)
		variables[i] = variable
	}
	saved := m.cfg.Snapshots.Get(offered)
	draft := machine.Draft{
		ID: t.point.Snapshot, Session: k.id, Spec: machineSpec(k.image, record), Variables: variables,
		KernelInfo: saved.KernelInfo, KernelSession: saved.KernelSession,
	}
	if k.image.Extension {
		draft.KernelSession = cmp.Or(how.Session, saved.KernelSession)
	}
	got, err := m.bootSnapshot(ctx, record, offered, machine.NewCursor(), func(box machine.Machine) error {
		if err := renew(ctx, k.image, box, how); err != nil {
			return err
		}
		return m.writeSnapshot(ctx, box, draft)
	})
	if err != nil {
		return nil, err
	}
	got.variables = variables
	return m.finishing(got.Machine, func() (*booted, error) {
		return got, checkAlive(ctx, got.Machine, got.Attachment.KernelPID)
	})
}

func explainGraft(err error) error {
	switch {
	case errors.Is(err, session.ErrGraftTooLarge):
		return Refuse(ErrConflict, "the fork's cells have over %v of code, text and small outputs; erase the largest from its history", policy.Size(session.MaxGraftBytes))
	case errors.Is(err, session.ErrNotFound):
		return Refuse(ErrNotFound, "the fork has been deleted, or the store has lost part of its history")
	}
	return fmt.Errorf("copy the fork's history: %w", err)
}

func (k *Kernel) changeOver(t *taking, offer View, got *booted, by string) {
	k.failRequests(ending{name: "RolledBack", text: "The session took the state of a fork.", fate: FateRolledBack})
	k.write() // so that all which is left to write is the change-over
	k.log(audit.Event{Type: audit.Session, Action: "take", Token: by, Execution: t.point.Timeline.Last, Detail: "the state of its fork " + offer.ID})
	k.loseCommands(nil, session.CommandLoss{Cause: "The session took the state of a fork, which did not have it."})
	if began := offer.LostCommands.LastBegan; began.After(k.record.LostCommands.LastBegan) {
		k.record.LostCommands.LastBegan = began
	}
	k.record.Timeline, k.record.Unsaved = t.point.Timeline, session.Actions{}
	k.record.Erased, k.record.HistoryBytes = slices.Concat(k.record.Erased, t.graft.Erased), k.record.HistoryBytes+t.graft.Bytes-t.extraBytes
	k.record.HistoryExtraBytes += t.extraBytes
	k.record.HasComms, k.record.HasMoved = k.record.HasComms || offer.HasComms, k.record.HasMoved || offer.HasMoved
	k.returnTo(t.point)
	k.install(got)
	k.record.EarlierCPU = max(k.record.EarlierCPU, offer.CPU) // else forks would be a way around the limit
	// The step's own write has no place for these executions, and must not come without them.
	k.m.cfg.Book.Append(session.Change{Record: k.record, Executions: t.graft.Executions, Variables: k.variables.change})
	k.variables.change = nil
}
