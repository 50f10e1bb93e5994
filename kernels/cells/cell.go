// Package cells decides what a session runs next, and what a cell's end brings.
//
// A Queue is plain data, with no lock, I/O or clock. Its owner tells it of events, and
// asks Next for the effect that is due. Next looks at the data alone, so a queue that
// was stored and restored simply goes on. The package is the server's own, with no
// promise of stability.
package cells

import (
	"encoding/json"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/session"
)

// A Stage is how far a cell has come.
type Stage string

// The stages, in order. A cell skips those that have nothing for it.
const (
	// Queued waits for its turn.
	Queued Stage = "queued"
	// Saving has its turn. It waits for the store to know that, and an atomic cell for its checkpoint.
	Saving Stage = "saving"
	// Sent is in the kernel.
	Sent Stage = "sent"
	// FollowingUp has left the kernel, and waits for its rollback or its magics.
	FollowingUp Stage = "following_up"
	// Storing has its end in the history, and is answered once the store has that.
	Storing Stage = "storing"
)

// A Fate is what became of a session's state in a cell.
type Fate string

// The fates of a session's state.
const (
	FateKept       Fate = "kept"
	FateRolledBack Fate = "rolled_back"
	FateRecovered  Fate = "recovered" // the kernel died, and its variables are back at its last checkpoint
	FateLost       Fate = "lost"      // the kernel died or was restarted, and is clean
)

// A Cell is a request to execute code, from its acceptance until its answer. Its JSON
// is a stored format; see stored.go.
type Cell struct {
	// ID is the execution's id in the history.
	ID       string    `json:"id,omitempty"`
	Stage    Stage     `json:"stage,omitempty"`
	Accepted time.Time `json:"accepted,omitzero"`
	// Place orders the cells that are unanswered at one time, and names their requests.
	Place uint64 `json:"place,omitempty"`

	// Client is the session_id of the sender's WebSocket. A submission has none.
	Client        string `json:"client,omitempty"`
	MessageID     string `json:"message_id"`
	HeaderSession string `json:"header_session,omitempty"`
	Subshell      string `json:"subshell,omitempty"`
	// By names the caller's token.
	By          string        `json:"by,omitempty"`
	IsSilent    bool          `json:"silent,omitempty"`
	StopOnError bool          `json:"stop_on_error,omitempty"`
	IsAtomic    bool          `json:"atomic,omitempty"`
	Timeout     time.Duration `json:"timeout,omitempty"`
	// Describe, Digest and OutputBytes are kept for a submission's caller.
	Describe    bool   `json:"describe,omitempty"`
	Digest      []byte `json:"digest,omitempty"`
	OutputBytes int    `json:"output_bytes,omitempty"`

	// Message is the execute_request. It, Code and Inputs are stored apart, and only once.
	Message *wire.Message `json:"-"`
	Code    string        `json:"-"`
	Inputs  []string      `json:"-"`

	// UndoTo is the snapshot that an atomic cell began from.
	UndoTo string `json:"undo_to,omitempty"`
	// Number is the cell's place in the history, and Frame its place on the link.
	Number   uint64    `json:"number,omitempty"`
	Frame    uint64    `json:"frame,omitempty"`
	Deadline time.Time `json:"deadline,omitzero"`
	Count    *int      `json:"count,omitempty"`
	// Outputs counts its output messages, so that their numbers go on after a restart.
	Outputs uint64 `json:"outputs,omitempty"`
	// HasBegun says that the kernel is in the cell, so that a signal will reach it.
	HasBegun bool `json:"begun,omitempty"`
	// InputsAsked counts the calls of input(), the last of which was answered in InputFrame.
	InputsAsked   int    `json:"inputs_asked,omitempty"`
	InputFrame    uint64 `json:"input_frame,omitempty"`
	InputIsSecret bool   `json:"input_is_secret,omitempty"`
	// Capturing are the ids of the Output widgets that take its output.
	Capturing []string `json:"capturing,omitempty"`

	// StoppedAs is timeout, cancelled, or error for another limit. StoppedFor says why in words.
	StoppedAs     session.Status `json:"stopped_as,omitempty"`
	StoppedFor    string         `json:"stopped_for,omitempty"`
	IsInterrupted bool           `json:"interrupted,omitempty"`
	OwesSignal    bool           `json:"owes_signal,omitempty"`

	// Reply, the content of the execute_reply, and IsIdle are the two ends of a cell in the kernel.
	Reply  json.RawMessage `json:"reply,omitempty"`
	IsIdle bool            `json:"idle,omitempty"`
	// ReplyMessage and IdleMessage are the kernel's own messages, while this gateway has them.
	ReplyMessage, IdleMessage *wire.Message `json:"-"`
	// Failure is from its error output.
	Failure *session.Failure `json:"-"`

	Ended     time.Time  `json:"ended,omitzero"`
	FollowUps []FollowUp `json:"follow_ups,omitempty"`
	Fate      Fate       `json:"fate,omitempty"`
	// Refusal is why a cell could not be run at all.
	Refusal error `json:"-"`

	// The rest starts afresh in each gateway.
	private          []byte // the request as stored, until it is
	hasRequest       bool
	isStoredAsQueued bool
	isUnderWay       bool   // its checkpoint, or its first follow-up
	isSaved          bool   // it has its checkpoint
	awaitsStore      uint64 // the Store effect that covers it
	abortsFollowers  bool   // it has failed, and takes its sender's queued cells with it
	briefReply       json.RawMessage
	alarms           alarms
}

// A FollowUp is what the host does between a cell's end and its answer. One that a magic
// asks for comes from the sandbox, so it can name nothing outside its own session.
type FollowUp struct {
	Action string `json:"action"`
	Name   string `json:"name,omitempty"`
	// IsUndo marks the rollback of a failed atomic cell, which has no action.
	IsUndo bool `json:"undo,omitempty"`
}

// New makes a cell of an execute_request. It takes time in proportion to the
// request, so it is called outside the session's lock.
func New(id string, request *wire.Message, code string, inputs []string) *Cell {
	c := &Cell{
		ID: id, Message: request, Code: code, Inputs: inputs, hasRequest: true,
		MessageID: request.ID, HeaderSession: request.Session, Subshell: request.Subshell,
	}
	c.private = c.encodePrivate()
	return c
}

// size is what a cell counts for in the queue.
func (c *Cell) size() int {
	size := c.Message.Size()
	for _, input := range c.Inputs {
		size += len(input)
	}
	return size
}

// IsSubmission says that the cell's caller is no Jupyter client.
func (c *Cell) IsSubmission() bool { return c.Client == "" }

// WasSent is false for a cell that never reached the kernel.
func (c *Cell) WasSent() bool { return c.Frame != 0 }

// Input is the answer to the cell's latest call of input().
func (c *Cell) Input() string {
	if c.InputsAsked > len(c.Inputs) {
		return "\x04" // end of file, which makes input() raise EOFError
	}
	return c.Inputs[c.InputsAsked-1]
}

// Outcome is how the history has an ended cell.
func (c *Cell) Outcome() session.Outcome {
	outcome := session.Outcome{Status: session.StatusAborted, ExecutionCount: c.Count, At: c.Ended}
	var reply struct {
		Status string `json:"status"`
		Count  *int   `json:"execution_count"`
	}
	_ = json.Unmarshal(c.Reply, &reply) // an unreadable status counts as an error
	if reply.Count != nil {
		outcome.ExecutionCount = reply.Count
	}
	switch {
	case c.Reply == nil:
		outcome.Error = c.Failure
	case reply.Status == "ok":
		outcome.Status = session.StatusOK
	case reply.Status != "aborted" && reply.Status != "abort":
		outcome.Status, outcome.Error = session.StatusError, FailureOf(c.Reply)
		if outcome.Error.Name == "" && c.Failure != nil {
			outcome.Error = c.Failure
		}
	}
	if c.StoppedAs == session.StatusTimeout || (c.StoppedAs != "" && outcome.Status != session.StatusOK) {
		outcome.Status = c.StoppedAs
	}
	return outcome
}

// FailureOf reads the content of an error, or of a reply.
func FailureOf(content json.RawMessage) *session.Failure {
	var failure struct {
		Name      string   `json:"ename"`
		Value     string   `json:"evalue"`
		Traceback []string `json:"traceback"`
	}
	_ = json.Unmarshal(content, &failure) // a field of the wrong type stays empty
	return (*session.Failure)(&failure)
}
