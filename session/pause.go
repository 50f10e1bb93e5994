package session

import (
	"maps"
	"time"
)

// FirstPauseLabel is how earlier releases marked a paused session.
const FirstPauseLabel = "e2b.paused"

// A PausePlan says when and how a session pauses by itself.
type PausePlan struct {
	// After is zero for never.
	After time.Duration `json:"after,omitempty"`
	// DropsMemory keeps only the files.
	DropsMemory bool `json:"drops_memory,omitempty"`
	// AutoResume lets a request to a port, or from E2B's SDKs, end the pause.
	AutoResume bool `json:"auto_resume,omitempty"`
}

// A Pause is a sleep that begins at once, even in a cell, and in which the lifetime stands still.
type Pause struct {
	PausePlan
	// At is when the plan comes due.
	At time.Time `json:"at,omitzero"`
	// Since is zero unless the session is paused.
	Since time.Time `json:"since,omitzero"`
	// Left is what remains of the lifetime, or zero for all that the limits allow.
	Left time.Duration `json:"left,omitempty"`
	// Held is when the newest of the cells that were paused had been accepted.
	Held time.Time `json:"held,omitzero"`
}

// IsPaused is true from a pause until the session next wakes.
func (r Record) IsPaused() bool { return r.Asleep != nil && r.HasPause() }

// HasPause is IsPaused until ForgetPause.
func (r Record) HasPause() bool { return !r.Pause.Since.IsZero() || r.Labels[FirstPauseLabel] != "" }

// ForgetPause leaves only the plan.
func (r *Record) ForgetPause() {
	if r.Pause = (Pause{PausePlan: r.Pause.PausePlan}); r.Labels[FirstPauseLabel] != "" {
		r.Labels = maps.Clone(r.Labels)
		delete(r.Labels, FirstPauseLabel)
	}
}
