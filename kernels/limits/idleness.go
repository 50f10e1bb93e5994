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
	// shrinkAfter is long enough that a cell seldom follows, which would pay for it.
	shrinkAfter = 10 * time.Second
)

// Idleness decides when a session is saved, or sleeps, unasked.
type Idleness struct {
	// Holds counts the users of the sandbox besides the kernel.
	Holds int
	// IsUnsaved says that the session may have changed since its last snapshot.
	IsUnsaved bool
	// HasStirred says that it was seen at work since then, with no cell to account for that.
	HasStirred bool
	// Usage, BusyCores and Connections, which are those to the outside, are as of the last sample.
	Usage       Usage
	BusyCores   float64
	Connections int

	networkBytes int64
	sampled      time.Time // zero when Usage is no baseline for the next sample
	lastBusy     time.Time
	nextSave     time.Time
	nextSleep    time.Time
	shrunk       time.Time
}

// Restarted is for a session that has just got a sandbox.
func (i *Idleness) Restarted(now time.Time) {
	i.sampled, i.lastBusy, i.shrunk = time.Time{}, now, time.Time{}
}

// Stir is for any sign that the sandbox is not as in its last snapshot.
func (i *Idleness) Stir() { i.IsUnsaved, i.HasStirred = true, true }

// BeginSave comes before a snapshot, so that what happens during it counts as after it.
func (i *Idleness) BeginSave() (undo func()) {
	wasUnsaved, hadStirred := i.IsUnsaved, i.HasStirred
	i.IsUnsaved, i.HasStirred = false, false
	return func() { i.IsUnsaved, i.HasStirred = i.IsUnsaved || wasUnsaved, i.HasStirred || hadStirred }
}

// Saved takes the outcome of a checkpoint or a hibernation.
func (i *Idleness) Saved(began, now time.Time, err error) {
	i.sampled = time.Time{} // the checkpoint's own work is not the user's
	if err != nil {
		i.nextSave, i.nextSleep = now.Add(retrySaveAfter), now.Add(retrySaveAfter)
		return
	}
	i.nextSave = now.Add(saveSpacing * now.Sub(began))
}

// Rebase follows an undo point, which holds the traffic up to so many bytes. Its own work is not the user's.
func (i *Idleness) Rebase(networkBytes int64, now time.Time) {
	if networkBytes != i.networkBytes {
		i.lastBusy = now
	}
	i.sampled, i.networkBytes = time.Time{}, networkBytes
}

// Shrunk follows a shrinking, whether or not it worked.
func (i *Idleness) Shrunk(now time.Time) { i.sampled, i.shrunk = time.Time{}, now }

func (i *Idleness) sample(usage Usage, now time.Time) {
	if i.BusyCores = 0; !i.sampled.IsZero() && now.After(i.sampled) {
		i.BusyCores = float64(usage.CPU-i.Usage.CPU) / float64(now.Sub(i.sampled))
	}
	if i.BusyCores > quietCPU {
		i.lastBusy = now
		i.Stir()
	}
	i.Usage, i.sampled = usage, now
}

// SampleNetwork takes the open connections, and all the bytes that any has carried.
func (i *Idleness) SampleNetwork(connections int, bytes int64, now time.Time) {
	if bytes != i.networkBytes {
		i.lastBusy = now
		i.Stir()
	}
	i.Connections, i.networkBytes = connections, bytes
}

// isIdle says that for so long there has been no use, no traffic and next to no CPU. Zero means never.
func (i *Idleness) isIdle(lastUse time.Time, long time.Duration, now time.Time) bool {
	return long > 0 && min(now.Sub(lastUse), now.Sub(i.lastBusy)) >= long
}

// MaySleep is for a session without work, which sleeps once it has been idle for after.
func (i *Idleness) MaySleep(lastUse time.Time, after time.Duration, now time.Time) bool {
	return i.isIdle(lastUse, after, now) && i.Holds == 0 && now.After(i.nextSleep)
}

// MaySave is MaySleep for a checkpoint. With cuts, as under an older guest, it spares open streams and connections.
func (i *Idleness) MaySave(lastUse time.Time, after time.Duration, cuts bool, now time.Time) bool {
	return i.isIdle(lastUse, after, now) && i.IsUnsaved && (!cuts || i.Holds+i.Connections == 0) && now.After(i.nextSave)
}

// MayShrink is true once after each use. Its own work can't make it due again.
func (i *Idleness) MayShrink(lastUse, now time.Time) bool {
	return i.isIdle(lastUse, shrinkAfter, now) && !i.shrunk.After(lastUse)
}
