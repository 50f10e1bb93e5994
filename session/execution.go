package session

import (
	"encoding/json"
	"time"
)

// Status is how far an execution has come, or how it ended.
type Status string

// The statuses of an execution.
const (
	StatusRunning   Status = "running"
	StatusOK        Status = "ok"
	StatusError     Status = "error"
	StatusAborted   Status = "aborted" // it never ran
	StatusTimeout   Status = "timeout"
	StatusCancelled Status = "cancelled"
)

// An Execution is one run of some code, by any client.
type Execution struct {
	// ID is made by the host, because clients' message ids repeat.
	ID string `json:"id"`
	// Number is the place in the session's history, from 1 and without gaps.
	Number uint64 `json:"number"`
	// Run counts the clean starts of the session's kernel before this execution.
	Run  int    `json:"run"`
	Code string `json:"code"`
	// Cell is the id of the notebook cell that was run, if the client gave one.
	Cell           string    `json:"cell,omitempty"`
	Silent         bool      `json:"silent,omitempty"`
	ExecutionCount *int      `json:"execution_count"`
	Status         Status    `json:"status"`
	Started        time.Time `json:"started"`
	Finished       time.Time `json:"finished,omitzero"`
	DurationMS     float64   `json:"duration_ms"`
	Error          *Failure  `json:"error,omitempty"`
	Outputs        []Output  `json:"outputs"`
	// Updated lists the other executions whose displays or widgets this one changed.
	Updated []uint64 `json:"updated,omitempty"`
	// Undone is set on reading, for an execution that a rollback took back.
	Undone bool `json:"undone,omitempty"`
	// Erased marks the stub that Book.Erase leaves.
	Erased bool `json:"erased,omitempty"`
	// Lost marks the stub of an execution that the store has forgotten, or forgotten the end of.
	Lost bool `json:"lost,omitempty"`
	// MoreOutputs is set in a Page that had no room for all of the outputs.
	MoreOutputs bool `json:"more_outputs,omitempty"`
	// Blob is set in a Page when Code and Error are cut short. It holds the
	// whole Execution as JSON, without outputs.
	Blob *BlobRef `json:"blob,omitempty"`
}

// A Failure is the error that ended an execution.
type Failure struct {
	Name      string   `json:"name"`
	Value     string   `json:"value"`
	Traceback []string `json:"traceback"`
}

const (
	// OwnTypes starts the MIME types that Cellblock adds for agents, which no notebook holds.
	OwnTypes = "application/vnd.cellblock."
	// MaxParts bounds an Output's Parts.
	MaxParts = 4096
)

// An Output is one item of a cell's output area, with nbformat's field names.
type Output struct {
	Type           string                     `json:"output_type"`
	Name           string                     `json:"name,omitempty"`
	Text           string                     `json:"text,omitempty"`
	Data           map[string]json.RawMessage `json:"data,omitempty"`
	Metadata       json.RawMessage            `json:"metadata,omitempty"`
	ExecutionCount *int                       `json:"execution_count,omitempty"`
	ErrorName      string                     `json:"ename,omitempty"`
	ErrorValue     string                     `json:"evalue,omitempty"`
	Traceback      []string                   `json:"traceback,omitempty"`
	DisplayID      string                     `json:"display_id,omitempty"`
	// Widget is the id of the widget that a display shows. Its text/plain is all that the
	// widget shows as text. If that has outputs or images in it, Parts has all of it in order.
	Widget string   `json:"widget,omitempty"`
	Parts  []Output `json:"parts,omitempty"`
	// Aside marks a display that a notebook would show outside this cell.
	Aside bool `json:"aside,omitempty"`
	// Blob stands in for the payload of a large output.
	Blob *BlobRef `json:"blob,omitempty"`
}

// A BlobRef names a blob of one session that holds a whole Output or Execution as JSON.
type BlobRef struct {
	ID   string `json:"id"`
	Size int64  `json:"size"`
}
