package kernels

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/session"
)

// A node parks a session that it may be about to lose: nothing of it runs, and
// nothing of it is dropped. The cluster then has it resumed or disowned. It never
// makes two of this file's or arrive.go's calls for one session at once, Pause aside.

const (
	pauseTimeout = 10 * time.Second
	quietPoll    = 20 * time.Millisecond
	// maxSleepTries allows for a cell that ends, and is rolled back, as the session falls asleep.
	maxSleepTries = 3
)

type parkedSession struct {
	record session.Record
	bags   *luggage // nil after a restart of the gateway
}

// Has reports whether a session is on this node, and not parked.
func (m *Manager) Has(id string) bool { return m.find(id) != nil }

func (m *Manager) find(id string) *Kernel {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.kernels[id]
}

// Parked gives the record of a parked session.
func (m *Manager) Parked(id string) (session.Record, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p, found := m.parked[id]
	return p.record, found
}

// IDs lists this node's sessions.
func (m *Manager) IDs() (present, parked []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.kernels)), slices.Collect(maps.Keys(m.parked))
}

func (m *Manager) parkedRecords() (records []session.Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range m.parked {
		records = append(records, p.record)
	}
	return records
}

// Pause parks every session.
func (m *Manager) Pause() { m.park(func(*Kernel) bool { return true }, m.all()...) }

// park closes the kernels for which isReady holds under their lock, and reports
// whether that was all. Every one loses its clients, and then its network, before
// the slower steps begin.
func (m *Manager) park(isReady func(*Kernel) bool, kernels ...*Kernel) (isAll bool) {
	type parking struct {
		parkedSession
		k   *Kernel
		box machine.Machine
	}
	var all []parking
	var unlisted []*Kernel
	isAll = true
	for _, k := range kernels {
		k.mu.Lock()
		switch {
		case k.phase == closed:
		case !k.residency.isListed():
			unlisted = append(unlisted, k)
		case !isReady(k):
			isAll = false
		default:
			k.residency.become(leaving)
			bags, box := k.pack(), k.closeLocked(ErrMoved)
			all = append(all, parking{parkedSession{k.record, bags}, k, box})
		}
		k.mu.Unlock()
	}
	inParallel(all, func(p parking) { p.k.outlet.close() })
	inParallel(all, func(p parking) { m.pause(p.box) })
	inParallel(unlisted, func(k *Kernel) { _ = k.end(ErrNoLease) }) // its creator gets the error
	for _, p := range all {
		if p.k.tasks.Wait(); p.box != nil {
			p.box.Release()
		}
		m.mu.Lock()
		delete(m.kernels, p.k.id)
		m.parked[p.k.id] = p.parkedSession
		m.mu.Unlock()
	}
	return isAll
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

// Disown drops what is left of a parked session that is now another node's.
func (m *Manager) Disown(id string) {
	m.mu.Lock()
	p, found := m.parked[id]
	delete(m.parked, id)
	m.mu.Unlock()
	if !found {
		return
	}
	m.cfg.Book.Forget(id)
	m.cfg.Audit.Record(audit.Event{Type: audit.Session, Action: "leave", Tenant: p.record.Tenant, Session: id})
	if p.record.Sandbox != "" {
		m.flushAudit()
		if err := m.cfg.Machines.Remove(p.record.Sandbox); err != nil {
			m.cfg.Log.Error("a sandbox was not fully removed", "sandbox", p.record.Sandbox, "error", err)
		}
	}
	_ = os.Remove(m.recordingPath(id)) // most have none
	m.collector.soon()
}

// StopCreating makes the node refuse new sessions, for good.
func (m *Manager) StopCreating() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stopping = true
}

// Depart parks a session with all of it in the bucket, and returns the record from
// which another node can go on. Requests and cells under way have until grace
// to end; a cell that runs longer moves as it is. After an error the session may
// be parked too.
func (m *Manager) Depart(ctx context.Context, id string, grace time.Duration) (session.Record, error) {
	k := m.find(id)
	if k == nil || !k.residency.become(sealed) {
		return session.Record{}, ErrPinned
	}
	wasAwake, err := k.awaitQuiet(ctx, grace)
	for tries, isParked := 0, false; err == nil && !isParked; tries++ {
		if tries == maxSleepTries {
			err = Refuse(ErrBusy, "the session keeps waking")
		} else if err = k.hibernateForStop(ctx); err == nil {
			isParked = m.park((*Kernel).isAllShared, k)
		}
	}
	if err != nil {
		_ = k.step(func() { k.residency.become(open) })
		return session.Record{}, err
	}
	m.mu.Lock()
	p, found := m.parked[id]
	m.mu.Unlock()
	if !found || p.record.Sandbox != "" {
		return session.Record{}, ErrMoved // it was deleted, or the lease ended
	}
	p.bags.WasAwake = wasAwake
	record, err := m.storeLuggage(ctx, p.record, p.bags)
	if err == nil {
		err = m.uploadRecording(ctx, record)
	}
	if err != nil {
		return record, fmt.Errorf("store the session's waiting requests: %w", err)
	}
	record.Epoch++ // so that it can be told from the records before it
	m.mu.Lock()
	m.parked[id] = parkedSession{record, p.bags}
	m.mu.Unlock()
	m.cfg.Book.Append(session.Change{Record: record})
	return record, m.confirm(ctx)
}

func (k *Kernel) isAllShared() bool {
	missing, _ := sharingDue(k.record)
	return (k.phase == asleep || k.phase == dead) && len(missing) == 0
}

// awaitQuiet gives a sealed session's requests, and then its running cell, until grace to end.
func (k *Kernel) awaitQuiet(ctx context.Context, grace time.Duration) (wasAwake bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	for isQuiet := false; err == nil && !isQuiet; {
		err = k.step(func() {
			wasAwake = wasAwake || k.phase != asleep
			isBetweenCells := len(k.running)+len(k.unconfirmed) == 0 && (len(k.queue) == 0 || k.queue[0].cell != nil)
			if isQuiet = ctx.Err() != nil || (k.residency.isInTransit() && isBetweenCells && k.phase != saving && k.phase != booting); isQuiet {
				k.residency.become(leaving)
			}
		})
		if !isQuiet {
			wait.Sleep(ctx, quietPoll)
		}
	}
	return wasAwake, err
}
