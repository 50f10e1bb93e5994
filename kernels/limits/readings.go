package limits

import (
	"slices"
	"time"
)

const (
	readingSpacing = 5 * time.Second
	maxReadings    = 720
)

// A Reading is what a session used at one moment, and its CPU since the reading before.
type Reading struct {
	Time                   time.Time
	Cores                  float64
	MemoryBytes, FileBytes int64
}

// Readings are those of a session's last hour awake. Their owner guards them.
type Readings struct {
	kept []Reading
	// since is when the session had used cpu in all.
	since time.Time
	cpu   time.Duration
}

// Restarted is for a session that has just got a sandbox, and had used so much CPU before.
func (r *Readings) Restarted(cpu time.Duration, now time.Time) { r.since, r.cpu = now, cpu }

// IsDue says that it is time for Add.
func (r *Readings) IsDue(now time.Time) bool {
	return now.After(r.since) && (len(r.kept) == 0 || now.Sub(r.kept[len(r.kept)-1].Time) >= readingSpacing)
}

// Add works out the reading's Cores from all the CPU that the session has used.
func (r *Readings) Add(reading Reading, cpu time.Duration) {
	reading.Cores = max(0, float64(cpu-r.cpu)/float64(reading.Time.Sub(r.since)))
	r.kept = append(r.kept[max(0, len(r.kept)+1-maxReadings):], reading)
	r.since, r.cpu = reading.Time, cpu
}

// Between includes both ends, and a zero time is no end.
func (r *Readings) Between(from, to time.Time) []Reading {
	return slices.DeleteFunc(slices.Clone(r.kept), func(reading Reading) bool {
		return reading.Time.Before(from) || (!to.IsZero() && reading.Time.After(to))
	})
}
