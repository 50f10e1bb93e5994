// Package limits measures sessions against the limits that the gateway enforces itself, and
// decides when one is idle, and whether a node has room for another. It works on plain
// values, and is told the time. It is the server's own package, with no promise of stability.
package limits

import (
	"fmt"
	"time"

	"github.com/cellblock/cellblock/internal/policy"
)

const (
	// burstSeconds of the output rate may come at once.
	burstSeconds = 3
	// maxNotices bounds what is printed for a session between two cells' starts.
	maxNotices = 16
	// A session is warned above the first share of its memory, and again only
	// after it has been under the second.
	memoryWarning, memoryCalm = 0.8, 0.7
	// throttledSamples in a row at a rate's limit count as hitting it.
	throttledSamples = 4
)

// A Hit is a limit that a session has met. One without a Name is only a warning.
type Hit struct {
	Name  string
	Value any
	Text  string
}

func hit(name string, value any, format string) *Hit {
	return &Hit{name, value, fmt.Sprintf(format, value)}
}

// Usage is what a sandbox has used since it began, and its memory now.
type Usage struct {
	CPU                                                            time.Duration
	MemoryBytes, PeakMemoryBytes, LayerBytes, DiskBytes, FileBytes int64
}

// A Meter has all that is measured of one session. Its owner guards all but the Seat.
type Meter struct {
	Idleness
	Seat     Seat
	Readings Readings

	printed        map[string]bool // since the last cell began
	output, extras flow

	isLowOnMemory       bool
	cpuBound, diskBound int   // samples in a row at the limit
	workspaceBytes      int64 // at the last look
}

// BeginCell starts again what is counted for each cell.
func (m *Meter) BeginCell() {
	clear(m.printed)
	m.output.inCell, m.extras.inCell, m.IsUnsaved = 0, 0, true
}

// AdmitNotice is false if the session has had this notice, or too many, since its last cell began.
func (m *Meter) AdmitNotice(text string) bool {
	if m.printed[text] || len(m.printed) >= maxNotices {
		return false
	}
	if m.printed == nil {
		m.printed = map[string]bool{}
	}
	m.printed[text] = true
	return true
}

// AdmitMessage counts a kernel's iopub message of size bytes, of which outputBytes
// are a cell's output. It gives the limit that keeps the message out, or nil.
func (m *Meter) AdmitMessage(l *policy.Limits, size, outputBytes int, now time.Time) *Hit {
	if !m.output.hasRoom(l, outputBytes) {
		m.output.inCell = int64(l.OutputBytes)
		return hit("output_size", l.OutputBytes, "The rest of this cell's output was left out: the session's limit on output size is %v for each cell.")
	}
	if !m.output.take(l, size, outputBytes, now) {
		return hit("output_rate", l.OutputBytesPerSecond, "Some output was left out: the session's limit on output rate is %v a second.")
	}
	return nil
}

// A flow is measured against the limits on output.
type flow struct {
	inCell    int64   // bytes since the last cell began
	allowance float64 // bytes that the rate still permits
	refilled  time.Time
}

func (f *flow) hasRoom(l *policy.Limits, size int) bool {
	return l.OutputBytes == 0 || size == 0 || f.inCell+int64(size) <= int64(l.OutputBytes)
}

// take counts size bytes, of which inCell are the cell's, unless the rate is used up.
func (f *flow) take(l *policy.Limits, size, inCell int, now time.Time) bool {
	if rate := float64(l.OutputBytesPerSecond); rate > 0 {
		f.allowance, f.refilled = min(f.allowance+rate*now.Sub(f.refilled).Seconds(), rate*burstSeconds), now
		if f.allowance <= 0 {
			return false
		}
		f.allowance -= float64(size)
	}
	f.inCell += int64(inCell)
	return true
}

// AdmitToHistory adds size to used, or else gives the limit that it doesn't fit.
func AdmitToHistory(l *policy.Limits, used *int64, size int) *Hit {
	if most := l.HistoryBytes; most > 0 && *used+int64(size) > int64(most) {
		return hit("history_size", most, "Outputs are no longer recorded: the session's limit on history size is %v.")
	}
	*used += int64(size)
	return nil
}

// Sample takes a measurement from outside the sandbox, on a node with so many cores.
func (m *Meter) Sample(l *policy.Limits, usage Usage, cores int, now time.Time) (hits []*Hit) {
	switch share := float64(usage.MemoryBytes+usage.LayerBytes) / float64(l.MemoryBytes); {
	case share > memoryWarning && !m.isLowOnMemory:
		m.isLowOnMemory = true
		hits = append(hits, &Hit{Text: fmt.Sprintf("The session is using %.0f%% of its memory limit of %v. At the limit, what a cell asks for is refused.", 100*share, l.MemoryBytes)})
	case share < memoryCalm:
		m.isLowOnMemory = false
	}
	if !m.sampled.IsZero() {
		elapsed, rate := now.Sub(m.sampled).Seconds(), float64(l.DiskBytesPerSecond)
		if isThrottled(&m.cpuBound, l.CPUs < float64(cores) && l.CPUs != 1 && (usage.CPU-m.Usage.CPU).Seconds() > 0.8*l.CPUs*elapsed) {
			hits = append(hits, hit("cpus", l.CPUs, "The session is being slowed down: its limit on CPUs is %v."))
		}
		if isThrottled(&m.diskBound, rate > 0 && float64(usage.DiskBytes-m.Usage.DiskBytes) > 0.8*rate*elapsed) {
			hits = append(hits, hit("disk_rate", l.DiskBytesPerSecond, "The session is being slowed down: its limit on disk rate is %v a second."))
		}
	}
	m.sample(usage, now)
	return hits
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

// A Growth says how a session's workspace stands with its quota.
type Growth int

// A workspace that holds still or shrinks is left alone, so that files can be deleted.
const (
	Fine Growth = iota
	// Grown has grown, and is over its quota.
	Grown
	// GrowingOn was over it already, and the session is at work.
	GrowingOn
)

// SampleWorkspace takes a look at a workspace's size.
func (m *Meter) SampleWorkspace(limit, used int64, isOver, isRunning bool, now time.Time) Growth {
	before := m.workspaceBytes
	switch m.workspaceBytes = used; {
	case !isOver || used <= before || (before == 0 && !isRunning):
		return Fine
	case before > limit && now.Sub(m.lastBusy) < 2*time.Second:
		return GrowingOn
	}
	return Grown
}
