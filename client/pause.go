package client

import (
	"context"
	"time"

	"github.com/cellblock/cellblock/internal/apibody"
)

// A PausePlan has a session pause by itself.
type PausePlan struct {
	// AfterSeconds counts from now, and again from each time that the session resumes. Zero is never.
	AfterSeconds float64 `json:"after"`
	// DropMemory keeps only the session's files.
	DropMemory bool `json:"drop_memory,omitempty"`
	// AutoResume lets a request to one of its ports, or from E2B's SDKs, resume it.
	AutoResume bool `json:"auto_resume,omitempty"`
}

// A PlannedPause is a session's plan, and when that is next due.
type PlannedPause struct {
	PausePlan
	At time.Time `json:"at,omitzero"`
}

// PauseOptions say what a pause keeps.
type PauseOptions struct {
	// DropMemory restarts the kernel, which keeps only the files.
	DropMemory bool
}

// Pause puts the session to sleep at once, even in the middle of a cell. Its lifetime stands
// still until it is resumed or used.
func (s *Session) Pause(ctx context.Context, o *PauseOptions) error {
	return s.client.send(ctx, s.post("/pause", apibody.Pause(orZero(o))))
}

// Resume wakes the session. The options apply only if it is paused.
func (s *Session) Resume(ctx context.Context, o *PauseOptions) error {
	return s.client.send(ctx, s.post("/resume", apibody.Pause(orZero(o))))
}
