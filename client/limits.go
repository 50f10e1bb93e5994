package client

import (
	"context"
	"net/http"
)

// Limits bound what a session may use. In a request, a zero field means the
// profile's value, and none may be more than that. In a description, zero means no limit.
type Limits struct {
	// These are fixed once the session has started.
	CPUs                 float64 `json:"cpus,omitempty"`
	MemoryBytes          int64   `json:"memory_bytes,omitempty"`
	DiskBytes            int64   `json:"disk_bytes,omitempty"`
	DiskBytesPerSecond   int64   `json:"disk_bytes_per_second,omitempty"`
	FileBytes            int64   `json:"file_bytes,omitempty"`
	Processes            int64   `json:"processes,omitempty"`
	OpenFiles            int64   `json:"open_files,omitempty"`
	Connections          int64   `json:"connections,omitempty"`
	ConnectionsPerSecond float64 `json:"connections_per_second,omitempty"`

	// [Session.Update] can narrow these.
	ExecutionSeconds     float64 `json:"execution_seconds,omitempty"`
	CPUSeconds           float64 `json:"cpu_seconds,omitempty"`
	IdleSeconds          float64 `json:"idle_seconds,omitempty"`
	LifetimeSeconds      float64 `json:"lifetime_seconds,omitempty"`
	CodeBytes            int64   `json:"code_bytes,omitempty"`
	OutputBytes          int64   `json:"output_bytes,omitempty"`
	OutputBytesPerSecond int64   `json:"output_bytes_per_second,omitempty"`
	HistoryBytes         int64   `json:"history_bytes,omitempty"`
}

// A Profile is an operator's set of limits and rules that sessions start from.
type Profile struct {
	Name string `json:"name"`
	// Default marks the one that a session gets if it names none.
	Default bool    `json:"default"`
	Limits  Limits  `json:"limits"`
	Network Network `json:"network"`
	// UndoSteps is how many earlier states a session keeps by itself, for undo.
	UndoSteps int `json:"undo_steps"`
	// Root says that callers may act as root, and make sessions with Sudo.
	Root bool `json:"root"`
}

// Profiles lists those that the caller may use.
func (c *Client) Profiles(ctx context.Context) ([]Profile, error) {
	return fetchList[Profile](ctx, c, request{method: http.MethodGet, path: "/v1/profiles"}, "profiles")
}
