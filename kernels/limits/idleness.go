package limits

import "time"

const (
	// quietCPU is the share of one core under which a sandbox counts as idle.
	quietCPU = 0.05
	// saveSpacing times the length of an automatic checkpoint must pass before the
	// next, so they take at most 2% of a session's time.
	saveSpacing = 50
	// retrySaveAfter keeps a full disk from being tried at every sample.
	retrySaveAfter = time.Minute
)

// Idleness decides when a session is saved, or sleeps, unasked.
type Idleness struct {
	// Holds counts the users of the sandbox besides the kernel.
	Holds int
	// IsUnsaved says that the session may have changed since its last snapshot.
	IsUnsaved bool
	// Usage and Connections, which are those to the outside, are as of the last sample.
	Usage       Usage
	Connections int

	networkBytes int64
	sampled      time.Time // zero when Usage is no baseline for the next sample
	lastBusy     time.Time
	nextSave     time.Time
	nextSleep    time.Time
}

// Restarted is for a session that has just got a sandbox.
func (i *Idleness) Restarted(now time.Time) { i.sampled, i.lastBusy = time.Time{}, now }

// Saved takes the outcome of any snapshot.
func (i *Idleness) Saved(began, now time.Time, err error) {
	i.sampled = time.Time{} // the checkpoint's own work is not the user's
	if err != nil {
		i.nextSave, i.nextSleep = now.Add(retrySaveAfter), now.Add(retrySaveAfter)
		return
	}
	i.IsUnsaved, i.nextSave = false, now.Add(saveSpacing*now.Sub(began))
}

func (i *Idleness) sample(usage Usage, now time.Time) {
	if !i.sampled.IsZero() && float64(usage.CPU-i.Usage.CPU) > quietCPU*float64(now.Sub(i.sampled)) {
		i.lastBusy, i.IsUnsaved = now, true
	}
	i.Usage, i.sampled = usage, now
}

// SampleNetwork takes the open connections, and all the bytes that any has carried.
func (i *Idleness) SampleNetwork(connections int, bytes int64, now time.Time) {
	if bytes != i.networkBytes {
		i.lastBusy, i.IsUnsaved = now, true
	}
	i.Connections, i.networkBytes = connections, bytes
}

// isIdle says that for so long there has been no use, no traffic and next to no CPU. Zero means never.
func (i *Idleness) isIdle(lastUse time.Time, long time.Duration, now time.Time) bool {
	return long > 0 && i.Holds == 0 && min(now.Sub(lastUse), now.Sub(i.lastBusy)) >= long
}

// MaySleep is for a session without work, which sleeps once it has been idle for after.
func (i *Idleness) MaySleep(lastUse time.Time, after time.Duration, now time.Time) bool {
	return i.isIdle(lastUse, after, now) && now.After(i.nextSleep)
}

// MaySave is MaySleep for a checkpoint. It spares open connections, such as a database's, which that would cut.
func (i *Idleness) MaySave(lastUse time.Time, after time.Duration, now time.Time) bool {
	return i.isIdle(lastUse, after, now) && i.IsUnsaved && i.Connections == 0 && now.After(i.nextSave)
}
