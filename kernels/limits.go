package kernels

import (
	"bytes"
	"fmt"
	"runtime"
	"time"

	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/session"
)

const (
	// burstSeconds of the output rate may come at once.
	burstSeconds = 3
	// maxNotices bounds what a session is told between two cells' starts.
	maxNotices     = 16
	maxNoticeBytes = 8 << 10
	// A session is warned above the first share of its memory, and again only
	// after it has been under the second.
	memoryWarning, memoryCalm = 0.8, 0.7
	// throttledSamples in a row at a rate's limit count as hitting it.
	throttledSamples = 4
	// briefCodeBytes of a cell are still recorded once the history is full.
	briefCodeBytes = 256
	recordOverhead = 256
)

// meters measure a session against the limits that the gateway enforces itself.
type meters struct {
	told        map[string]bool // since the last cell began
	outputBytes int64           // since the last cell began
	allowance   float64         // bytes that the output rate still permits
	refilled    time.Time

	isLowOnMemory       bool
	cpuBound, diskBound int   // samples in a row at the limit
	workspaceBytes      int64 // when it was last seen over its quota
}

// tell puts a notice in the running cell, or else in the next one. It reports
// false if the session has had this one, or too many, since its last cell began.
func (k *Kernel) tell(text string) bool {
	if k.meters.told[text] || len(k.meters.told) >= maxNotices {
		return false
	}
	if k.meters.told == nil {
		k.meters.told = map[string]bool{}
	}
	k.meters.told[text] = true
	switch {
	case k.cells.IsRunning():
		k.warn(k.cells.Running()[0].MessageID, text)
	case k.record.Notice == "":
		k.record.Notice = text
	case len(k.record.Notice) < maxNoticeBytes:
		k.record.Notice += "\n" + text
	}
	k.commitSoon()
	return true
}

// hit tells the user and the audit log of a limit.
func (k *Kernel) hit(name string, value any, format string) {
	if k.tell(fmt.Sprintf(format, value)) {
		k.logLimit(name, value)
	}
}

func (k *Kernel) logLimit(name string, value any) {
	k.m.counters.limitHits.Add(1)
	k.log(audit.Event{Type: audit.Limit, Name: name, Detail: fmt.Sprint(value)})
}

func (k *Kernel) checkCode(e *cells.Cell) error {
	if most := k.record.Limits.CodeBytes; most > 0 && len(e.Code) > int(most) {
		k.logLimit("code_size", most)
		return Refuse(ErrInvalid, "the code has %d bytes, and the session's limit on code size is %v", len(e.Code), most)
	}
	return nil
}

// admitOutput reports whether a kernel's iopub message is within the limits on
// output. A cell's first error always is, so that its end is never a riddle.
func (k *Kernel) admitOutput(e *cells.Cell, m *wire.Message) bool {
	limits, meters := &k.record.Limits, &k.meters
	if e != nil && ((m.Type == "error" && e.Failure == nil) || (m.Type == "execute_input" && !e.HasBegun())) {
		return true
	}
	size := int64(m.Size() - len(m.Header) - len(m.Parent))
	if most := limits.OutputBytes; most > 0 && m.IsOutput() && meters.outputBytes+size > int64(most) {
		meters.outputBytes = int64(most)
		k.hit("output_size", most, "The rest of this cell's output was left out: the session's limit on output size is %v for each cell.")
		return false
	}
	if rate := float64(limits.OutputBytesPerSecond); rate > 0 {
		now := time.Now()
		meters.allowance, meters.refilled = min(meters.allowance+rate*now.Sub(meters.refilled).Seconds(), rate*burstSeconds), now
		if meters.allowance <= 0 {
			k.hit("output_rate", limits.OutputBytesPerSecond, "Some output was left out: the session's limit on output rate is %v a second.")
			return false
		}
		meters.allowance -= float64(m.Size())
	}
	if m.IsOutput() {
		meters.outputBytes += size
	}
	return true
}

// admitToHistory counts bytes against the history's size, if they fit.
func (k *Kernel) admitToHistory(size int) bool {
	if most := k.record.Limits.HistoryBytes; most > 0 && k.record.HistoryBytes+int64(size) > int64(most) {
		k.hit("history_size", most, "Outputs are no longer recorded: the session's limit on history size is %v.")
		return false
	}
	k.record.HistoryBytes += int64(size)
	return true
}

const noSpace = "No space left on device"

// symptoms are how the limits that the sandbox enforces look from inside it.
var symptoms = []struct {
	signs      []string
	name, text string
	value      func(session.Limits) any
}{
	{[]string{noSpace}, "disk", "The session's limit on disk is %v.", func(l session.Limits) any { return l.DiskBytes }},
	{[]string{"File too large", "File size limit exceeded"}, "file_size", "The session's limit on file size is %v.", func(l session.Limits) any { return l.FileBytes }},
	{[]string{"Too many open files"}, "open_files", "The session's limit on open files is %v for each process.", func(l session.Limits) any { return l.OpenFiles }},
	{
		[]string{"Resource temporarily unavailable", "can't start new thread", "Cannot fork"}, "processes",
		"The session's limit on processes is %v, threads included.", func(l session.Limits) any { return l.Processes },
	},
}

// explain names the limit behind an error that the kernel shows.
func (k *Kernel) explain(m *wire.Message) {
	text := []byte(m.Content)
	if m.Type == "error" {
		text = wire.Field(m.Content, "evalue") // the traceback quotes code, which may say anything
	} else if m.Type != "stream" || len(text) > 1<<10 {
		return
	} else if showsLackOfMemory(text) {
		k.tellOfMemory("")
	}
	if bytes.Contains(text, []byte(noSpace)) && k.tellOfFullDisk() {
		return
	}
	for _, symptom := range symptoms {
		for _, sign := range symptom.signs {
			if bytes.Contains(text, []byte(sign)) && (symptom.name != "processes" || !isAboutALock(m)) {
				if value := symptom.value(k.record.Limits); value != policy.Size(0) && value != int64(0) {
					k.hit(symptom.name, value, symptom.text)
				}
			}
		}
	}
}

// cpuUsed is the CPU time of all the sandboxes that the session has had.
func (k *Kernel) cpuUsed() time.Duration { return k.record.EarlierCPU + k.idleness.usage.CPU }

func (k *Kernel) checkCPUTime() error {
	if most := k.record.Limits.CPUSeconds; most > 0 && k.cpuUsed() >= most.Duration() {
		return Refuse(ErrConflict, "the session has used its limit on total CPU time, %v, and can run no more", most)
	}
	return nil
}

// meter checks a new sample, taken outside the sandbox, before idleness has it.
func (k *Kernel) meter(usage machine.Usage, now time.Time) {
	limits, meters, before := k.record.Limits, &k.meters, k.idleness
	switch share := float64(usage.MemoryBytes) / float64(limits.MemoryBytes); {
	case share > memoryWarning && !meters.isLowOnMemory:
		meters.isLowOnMemory = true
		k.tell(fmt.Sprintf("The session is using %.0f%% of its memory limit of %v. At the limit, what a cell asks for is refused.", 100*share, limits.MemoryBytes))
	case share < memoryCalm:
		meters.isLowOnMemory = false
	}
	if before.sampled.IsZero() {
		return
	}
	elapsed := now.Sub(before.sampled).Seconds()
	isCPUBound := limits.CPUs < float64(runtime.NumCPU()) && limits.CPUs != 1 && (usage.CPU-before.usage.CPU).Seconds() > 0.8*limits.CPUs*elapsed
	if isThrottled(&meters.cpuBound, isCPUBound) {
		k.hit("cpus", limits.CPUs, "The session is being slowed down: its limit on CPUs is %v.")
	}
	rate := float64(limits.DiskBytesPerSecond)
	if isThrottled(&meters.diskBound, rate > 0 && float64(usage.DiskBytes-before.usage.DiskBytes) > 0.8*rate*elapsed) {
		k.hit("disk_rate", limits.DiskBytesPerSecond, "The session is being slowed down: its limit on disk rate is %v a second.")
	}
}

// isThrottled counts samples at a limit, and is true only once in a session's life.
func isThrottled(samples *int, isAtLimit bool) bool {
	switch {
	case *samples >= throttledSamples:
		return false
	case isAtLimit:
		*samples++
	default:
		*samples = 0
	}
	return *samples == throttledSamples
}

// meterWorkspace stops a session whose named workspace grows past its quota. One
// that holds still or shrinks is left alone, so that files can be deleted.
func (k *Kernel) meterWorkspace() {
	if k.record.Workspace == "" || k.m.cfg.Workspaces == nil {
		return
	}
	limit, used, isOver := k.m.cfg.Workspaces.OverQuota(k.tenant, k.record.Workspace)
	before := k.meters.workspaceBytes
	if k.meters.workspaceBytes = used; !isOver || used <= before || before == 0 && !k.cells.IsRunning() {
		return
	}
	why := fmt.Sprintf("The workspace %q grew past its quota of %v", k.record.Workspace, policy.Size(limit))
	switch e := k.cells.Main(); {
	case e != nil:
		k.logLimit("workspace", policy.Size(limit))
		k.stop(e, session.StatusError, why)
	case before > limit && k.idleness.lastBusy.After(time.Now().Add(-2*time.Second)) && k.death == nil:
		k.logLimit("workspace", policy.Size(limit))
		k.death = &death{name: "DeadKernelError", text: why + " and went on growing, so the kernel was killed.", isDeliberate: true}
	default:
		k.hit("workspace", policy.Size(limit), "The workspace is over its quota of %v. Delete files, as code that adds more is stopped.")
	}
}

// setLifetime counts from now, within the limit, which counts from the start.
// Zero asks for as long as is allowed.
func setLifetime(record *session.Record, lifetime time.Duration) error {
	now, latest := time.Now().UTC(), time.Time{}
	if most := record.Limits.LifetimeSeconds; most > 0 {
		latest = record.StartOfLife().Add(most.Duration())
	}
	switch wanted := now.Add(lifetime); {
	case lifetime == 0:
		record.Expires = latest
	case latest.IsZero() || wanted.Before(latest):
		record.Expires = wanted
	case wanted.Sub(latest) < time.Second:
		record.Expires = latest
	default:
		return Refuse(ErrInvalid, "the session's limit on lifetime is %v from its start", record.Limits.LifetimeSeconds)
	}
	return nil
}

// capExpiry follows a narrowed limit on lifetime.
func capExpiry(record *session.Record) {
	most := record.Limits.LifetimeSeconds.Duration()
	if latest := record.StartOfLife().Add(most); most > 0 && (record.Expires.IsZero() || record.Expires.After(latest)) {
		record.Expires = latest
	}
}
