package kernels

import (
	"context"
	"errors"
	"time"

	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/kernels/machine"
)

const (
	pauseTimeout = 10 * time.Second
	quietPoll    = 20 * time.Millisecond
)

// A detached session has closed here, and may still have a sandbox and tasks.
type detached struct {
	Handoff
	k   *Kernel
	box machine.Machine
}

// detach ends the session's stay on this gateway, and deletes nothing. It takes the lock itself.
func (k *Kernel) detach(reason error) (d detached, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.phase == closed {
		return detached{k: k}, k.Err()
	}
	k.residency.become(leaving)
	if errors.Is(reason, ErrMoved) { // at a stop, connections end, and their requests with them
		k.handOver(&d.Handoff)
	} else if k.cells.IsStoring() {
		k.forwardAnswers(reason)
	}
	d.Unread = k.clients.TakeUnread()
	d.k, d.box = k, k.closeLocked(reason)
	d.Record = k.record
	return d, nil
}

// release lets go of the sandbox, which the next gateway may adopt.
func (d detached) release() {
	d.k.network.close()
	if d.k.tasks.Wait(); d.box != nil {
		d.box.Release()
	}
}

// Detach parks the session, and gives all that Adopt needs to go on with it, here or elsewhere.
func (k *Kernel) Detach() (Handoff, error) {
	d, err := k.detach(ErrMoved)
	if err == nil {
		k.m.freeze(d)
		k.m.park(d)
	}
	return d.Handoff, err
}

// Pause is Detach for every session. One that is being created is deleted, and its creator told.
func (m *Manager) Pause() {
	listed, unlisted := m.giveUpUnlisted()
	var all []detached
	for _, k := range listed {
		if d, err := k.detach(ErrMoved); err == nil {
			all = append(all, d)
		}
	}
	m.freeze(all...)
	inParallel(unlisted, func(k *Kernel) { _ = k.end(ErrNoLease) })
	m.park(all...)
}

// giveUpUnlisted keeps the sessions that are being created from ever being listed. The caller ends them.
func (m *Manager) giveUpUnlisted() (listed, unlisted []*Kernel) {
	kernels := m.all()
	m.mu.Lock() // so that forks are listed all before this, or never
	defer m.mu.Unlock()
	for _, k := range kernels {
		if k.residency.isListed() {
			listed = append(listed, k)
		} else {
			k.residency.become(deleted)
			unlisted = append(unlisted, k)
		}
	}
	return listed, unlisted
}

// freeze takes every session's network before the slower pausing begins.
func (m *Manager) freeze(all ...detached) {
	inParallel(all, func(d detached) { d.k.network.close() })
	inParallel(all, func(d detached) { m.pause(d.box) })
}

func (m *Manager) park(all ...detached) {
	for _, d := range all {
		d.release()
		m.Park(d.Handoff)
	}
}

func (m *Manager) pause(box machine.Machine) {
	if !machine.IsRunning(box) {
		return
	}
	ctx, cancel := context.WithTimeout(m.ctx, pauseTimeout)
	defer cancel()
	if err := box.Pause(ctx); err != nil {
		m.cfg.Log.Error("a sandbox runs on, without clients or a network", "error", err)
	}
}

// Seal lets in no more requests. Those that are in, and then the running cell, have until
// grace to end. From then on nothing starts, until Reopen.
func (k *Kernel) Seal(ctx context.Context, grace time.Duration) (wasAwake bool, err error) {
	if k.View().IsTemporary || !k.residency.become(sealed) {
		return false, ErrPinned
	}
	ctx, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	for isQuiet := false; err == nil && !isQuiet; {
		err = k.step(func() {
			wasAwake = wasAwake || k.phase != asleep
			if isQuiet = ctx.Err() != nil || (k.residency.isInTransit() && k.cells.IsBetweenCells() && k.phase != saving && k.phase != booting); isQuiet {
				k.residency.become(leaving)
			}
		})
		if !isQuiet {
			wait.Sleep(ctx, quietPoll)
		}
	}
	return wasAwake, err
}

// Reopen undoes Seal.
func (k *Kernel) Reopen() { _ = k.step(func() { k.residency.become(open) }) }
