package client

import (
	"context"
	"time"
)

// A Reading is what a session used at one moment.
type Reading struct {
	Time time.Time `json:"time"`
	// CPUs is how many it kept busy since the reading before.
	CPUs        float64 `json:"cpus"`
	MemoryBytes int64   `json:"memory_bytes"`
	// DiskBytes counts its private files.
	DiskBytes int64 `json:"disk_bytes"`
}

// Readings gives one for every five seconds of the session's last hour awake, oldest first. It doesn't wake the session.
func (s *Session) Readings(ctx context.Context) ([]Reading, error) {
	return fetchList[Reading](ctx, s.client, s.get("/usage", nil), "readings")
}
