package kernels

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/session"
)

var errHalfReplaced = errors.New("it had died or was restarting when the gateway stopped")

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

// adoptWaking finishes a wake that an earlier gateway began, if that got as far as a running
// sandbox. Otherwise the session sleeps on. No one else has it yet.
func (k *Kernel) adoptWaking() machine.Machine {
	id := k.record.Waking
	k.record.Waking = ""
	box, err := k.m.cfg.Machines.Adopt(id)
	switch {
	case err != nil:
		k.m.removeSandbox(id)
	case k.record.Asleep == nil || !machine.IsRunning(box):
		k.m.destroy(box)
	default:
		k.record.Sandbox, k.record.Asleep = id, nil
		return box
	}
	return nil
}

func (m *Manager) bootAdopted(ctx context.Context, box machine.Machine, record session.Record) (*booted, error) {
	if box == nil {
		return nil, link.ErrClosed
	}
	if record.LinkEpoch == "" {
		return nil, errHalfReplaced
	}
	// It is silent until it has written any checkpoint that the last gateway asked for.
	ready, err := machine.Attach(ctx, box, cursorOf(record), machine.BootTimeout)
	if err != nil {
		return nil, err
	}
	got := &booted{Ready: ready, isOwned: true}
	for { // a store that has just failed must not cost the session its kernel
		if got.variables, err = m.cfg.Book.Variables(ctx, record.ID); err == nil || ctx.Err() != nil {
			return got, nil
		}
		time.Sleep(200 * time.Millisecond)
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
