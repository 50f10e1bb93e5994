package kernels

import (
	"fmt"
	"time"

	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/kernels/limits"
	"github.com/cellblock/cellblock/session"
)

// This file acts on what kernels/limits measures.

const (
	// briefCodeBytes of a cell are still recorded once the history is full.
	briefCodeBytes = 256
	recordOverhead = 256
)

func (k *Kernel) logLimit(name string, value any) {
	k.m.counters.limitHits.Add(1)
	k.log(audit.Event{Type: audit.Limit, Name: name, Detail: fmt.Sprint(value)})
}

func (k *Kernel) checkCode(c *cells.Cell) error {
	if hit := limits.AdmitCode(&k.record.Limits, c.Code); hit != nil {
		k.logLimit(hit.Name, hit.Value)
		return Refuse(ErrInvalid, "%s", hit.Text)
	}
	return nil
}

// admitOutput gives as much of a kernel's iopub message as is within the limits on
// output, or nil. A cell's first error always is, so that its end is never a riddle.
func (k *Kernel) admitOutput(c *cells.Cell, m *wire.Message) *wire.Message {
	if c != nil && ((m.Type == "error" && c.Failure == nil) || (m.Type == "execute_input" && !c.HasBegun)) {
		return m
	}
	l, now := &k.record.Limits, time.Now()
	return limits.Admit(m, func(extraBytes int) bool {
		size, outputBytes := m.Size()-extraBytes, 0
		if m.IsOutput() {
			outputBytes = size - len(m.Header) - len(m.Parent)
		}
		return k.isWithin(k.meter.AdmitMessage(l, size, outputBytes, now))
	}, func(extraBytes int) bool { return k.meter.AdmitExtras(l, extraBytes, extraBytes, now) })
}

// admitToHistory counts bytes against the history's size, if they fit.
func (k *Kernel) admitToHistory(size int) bool {
	return k.isWithin(limits.AdmitToHistory(&k.record.Limits, &k.record.HistoryBytes, size))
}

// admitOutputToHistory gives as much of an output as the history has room for, or nil.
func (k *Kernel) admitOutputToHistory(m *wire.Message) *wire.Message {
	return limits.Admit(m,
		func(extraBytes int) bool { return k.admitToHistory(len(m.Content) - extraBytes) },
		func(extraBytes int) bool {
			return limits.AdmitToHistory(&k.record.Limits, &k.record.HistoryExtraBytes, extraBytes) == nil
		})
}

func (k *Kernel) isWithin(hit *limits.Hit) bool {
	if hit != nil {
		k.printLimit(hit)
	}
	return hit == nil
}

// explain names the limit behind an error that the kernel shows.
func (k *Kernel) explain(m *wire.Message) {
	d := limits.Diagnose(&k.record.Limits, m)
	if d.LacksMemory {
		k.printMemoryLimit("")
	}
	if d.LacksSpace && k.printFullDisk() {
		return
	}
	for _, hit := range d.Hits {
		k.printLimit(hit)
	}
}

// cpuUsed is the CPU time of all the sandboxes that the session has had.
func (k *Kernel) cpuUsed() time.Duration { return k.record.EarlierCPU + k.meter.Usage.CPU }

func (k *Kernel) checkCPUTime() error {
	if most := k.record.Limits.CPUSeconds; most > 0 && k.cpuUsed() >= most.Duration() {
		return Refuse(ErrConflict, "the session has used its limit on total CPU time, %v, and can run no more", most)
	}
	return nil
}

// meterWorkspace stops a session whose named workspace grows past its quota.
func (k *Kernel) meterWorkspace() {
	if k.record.Workspace == "" || k.m.cfg.Workspaces == nil {
		return
	}
	bytes, used, isOver := k.m.cfg.Workspaces.OverQuota(k.tenant, k.record.Workspace)
	growth, limit := k.meter.SampleWorkspace(bytes, used, isOver, k.cells.IsRunning(), time.Now()), policy.Size(bytes)
	if growth == limits.Fine {
		return
	}
	why := fmt.Sprintf("The workspace %q grew past its quota of %v", k.record.Workspace, limit)
	switch c := k.cells.Main(); {
	case c != nil:
		k.logLimit("workspace", limit)
		k.stop(c, session.StatusError, why)
	case growth == limits.GrowingOn && k.sandbox.death == nil:
		k.logLimit("workspace", limit)
		k.sandbox.death = &death{name: "DeadKernelError", text: why + " and went on growing, so the kernel was killed.", isDeliberate: true}
	default:
		k.printLimit(&limits.Hit{Name: "workspace", Value: limit, Text: fmt.Sprintf("The workspace is over its quota of %v. Delete files, as code that adds more is stopped.", limit)})
	}
}
