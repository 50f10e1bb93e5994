package kernels

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/kernels/machine"
)

// Every fact in the audit log is the host's own, so code in a sandbox can't
// falsify it. The exceptions are whether a cell failed, and limits that show
// only as errors inside.

const (
	measuringBacklog = 4096
	auditFlushWait   = 5 * time.Second
)

type counters struct {
	executions, deaths, limitHits, snapshotFailures, connections, refusedConnections atomic.Int64
}

// Stats are figures for monitoring. The counts are since the gateway started.
type Stats struct {
	Sessions                   map[State]int
	WarmKernels                int
	MemoryBytes, SnapshotBytes int64

	Executions, Deaths, LimitHits, SnapshotFailures, Connections, RefusedConnections int64
}

// Stats covers all tenants.
func (m *Manager) Stats() Stats {
	c := &m.counters
	stats := Stats{
		Sessions:    map[State]int{StateStarting: 0, StateIdle: 0, StateBusy: 0, StateHibernated: 0, StateDead: 0},
		WarmKernels: m.Warm(), MemoryBytes: m.room.UsedBytes.Load(), SnapshotBytes: m.SnapshotBytes(),
		Executions: c.executions.Load(), Deaths: c.deaths.Load(), LimitHits: c.limitHits.Load(), SnapshotFailures: c.snapshotFailures.Load(),
		Connections: c.connections.Load(), RefusedConnections: c.refusedConnections.Load(),
	}
	for _, k := range m.all() {
		stats.Sessions[k.View().State]++
	}
	return stats
}

// Warm is the number of kernels that the provider has ready.
func (m *Manager) Warm() int {
	if m.cfg.Warm == nil {
		return 0
	}
	return m.cfg.Warm()
}

// Audit is the audit log, which is nil, and still safe to use, if there is none.
func (m *Manager) Audit() *audit.Log { return m.cfg.Audit }

// CountSnapshotFailure is for one that could not be shared.
func (m *Manager) CountSnapshotFailure() { m.counters.snapshotFailures.Add(1) }

// log needs no lock.
func (k *Kernel) log(event audit.Event) {
	event.Session, event.Tenant = k.id, k.tenant
	k.m.cfg.Audit.Record(event)
}

func (k *Kernel) logTrace(event machine.TraceEvent) {
	kind := audit.Program
	if event.Denied {
		kind = audit.Denied
	}
	k.log(audit.Event{Type: kind, Action: event.Action, Path: event.Path, Detail: event.Detail})
}

// logStart comes before the code is sent, so that no end of the gateway hides it.
func (k *Kernel) logStart(e *cells.Cell) {
	if k.m.counters.executions.Add(1); k.m.cfg.Audit != nil {
		k.log(audit.Event{Type: audit.Execution, Action: "start", Token: e.By, Execution: e.Number, CodeHash: audit.HashCode(e.Code)})
	}
}

// logEnd measures the sandbox off the hot path. CPU is what it used since the
// previous execution's end.
func (k *Kernel) logEnd(e *cells.Cell) {
	if k.m.cfg.Audit == nil {
		return
	}
	box, event := k.sandbox.machine, audit.Event{
		Time: e.Ended, Type: audit.Execution, Action: "end", Token: e.By, Execution: e.Number,
		Outcome: string(e.Outcome().Status), Duration: e.Ended.Sub(k.journal.recorder.Head(e.Number).Started), MemoryBytes: k.meter.Usage.MemoryBytes + k.meter.Usage.LayerBytes,
	}
	measure := func() {
		if box != nil {
			if usage, err := box.Usage(); err == nil {
				if k.sandbox.audited.machine != box {
					k.sandbox.audited.machine, k.sandbox.audited.cpu = box, 0
				}
				event.CPU, event.MemoryBytes, k.sandbox.audited.cpu = usage.CPU-k.sandbox.audited.cpu, usage.MemoryBytes+usage.LayerBytes, usage.CPU
			}
		}
		k.log(event)
	}
	select {
	case k.m.measuring <- measure:
	default:
		k.log(event)
	}
}

func (m *Manager) measureForAudit() {
	for {
		select {
		case measure := <-m.measuring:
			measure()
		case <-m.ctx.Done():
			for len(m.measuring) > 0 {
				(<-m.measuring)()
			}
			return
		}
	}
}

// flushAudit makes all that is known of a sandbox durable, before it is destroyed.
func (m *Manager) flushAudit() {
	if m.cfg.Audit == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), auditFlushWait)
	defer cancel()
	measured := make(chan struct{})
	select {
	case m.measuring <- func() { close(measured) }:
		select {
		case <-measured:
		case <-m.ctx.Done():
		}
	default:
	}
	if err := m.cfg.Audit.Flush(ctx); err != nil {
		m.cfg.Log.Error("the audit log could not be flushed", "error", err)
	}
}
