// Package apibody has the bodies that the Go client and /v1 exchange, where the client's
// exported types don't already say it. The client imports it, so it imports nothing of ours.
// Times are in seconds, and an absent one means the default.
package apibody

// A Cell is code to run, in a session or in a fresh sandbox.
type Cell struct {
	// Code is nil if it was left out, which is refused. Empty code runs.
	Code           *string  `json:"code"`
	Timeout        *float64 `json:"timeout,omitempty"`
	Inputs         []string `json:"inputs,omitempty"`
	MaxOutputBytes int      `json:"max_output_bytes,omitempty"`
	Stream         bool     `json:"stream,omitempty"`
}

// Execute runs a cell in a session.
type Execute struct {
	Cell
	Atomic     bool `json:"atomic,omitempty"`
	Background bool `json:"background,omitempty"`

	Context  string `json:"context,omitempty"`
	Language string `json:"language,omitempty"`
}

// FileOptions say where a fresh sandbox's code runs, and how much of what it writes comes back.
type FileOptions struct {
	Dir      string `json:"cwd,omitempty"`
	MaxBytes *int64 `json:"max_file_bytes,omitempty"`
}

// Lifetime goes beside client.CreateOptions, client.ForkOptions or client.Changes.
type Lifetime struct {
	LifetimeSeconds *float64 `json:"lifetime,omitempty"`
}

// NewCommand goes beside client.CommandOptions.
type NewCommand struct {
	Command    string   `json:"command"`
	Argv       []string `json:"argv,omitempty"`
	Timeout    *float64 `json:"timeout,omitempty"`
	Background bool     `json:"background,omitempty"`
	Stream     bool     `json:"stream,omitempty"`
	Encoding   string   `json:"encoding,omitempty"`
}

// NewReplay runs a session's history again.
type NewReplay struct {
	Timeout *float64 `json:"timeout,omitempty"`
	Stream  bool     `json:"stream,omitempty"`
}

// NewCheckpoint saves a session, under a name if it has one.
type NewCheckpoint struct {
	Name string `json:"name"`
}

// Rollback returns to just before an execution, or else to a checkpoint, by default the newest.
type Rollback struct {
	Checkpoint string  `json:"checkpoint"`
	Before     *uint64 `json:"before,omitempty"`
}

// Take makes a fork's state its parent's.
type Take struct {
	Fork string `json:"fork"`
}

// Deletions is the answer to deleting several sessions.
type Deletions struct {
	Deleted []string         `json:"deleted"`
	Failed  []FailedDeletion `json:"failed"`
}

// A FailedDeletion has the refusal that deleting one session gave.
type FailedDeletion struct {
	ID      string `json:"id"`
	Status  int    `json:"status"`
	Message string `json:"message"`
}

// NewPublication offers a checkpoint, by default the present state.
type NewPublication struct {
	Name       string `json:"name"`
	Checkpoint string `json:"checkpoint"`
	DropMemory bool   `json:"drop_memory,omitempty"`
}

// Pause pauses or resumes a session.
type Pause struct {
	DropMemory bool `json:"drop_memory,omitempty"`
}
