package link

import (
	"encoding/binary"
	"fmt"
	"io"
	"time"
)

const (
	// OutputBytes is the most that one Output holds.
	OutputBytes = 32 << 10
	// InputBytes is the most input that one request may carry.
	InputBytes = 256 << 10

	outputHeadSize = 1 + 8
)

// A CommandAction is what a request of OpCommand does.
type CommandAction string

// The command actions. Each may arrive twice, and then acts once.
const (
	CommandStart  CommandAction = "start"
	CommandList   CommandAction = "list"
	CommandGet    CommandAction = "get"
	CommandInput  CommandAction = "input"
	CommandSignal CommandAction = "signal"
	CommandResize CommandAction = "resize"
	// CommandRemove kills a command and forgets it.
	CommandRemove CommandAction = "remove"
	// CommandOutput sends each Output from Offset on, then one of StreamEnd, then
	// a Command as WriteJSON does.
	CommandOutput CommandAction = "output"
)

// A CommandRequest has the arguments of all actions.
type CommandRequest struct {
	Action CommandAction `json:"action"`
	ID     string        `json:"id,omitempty"`
	// Key tells a repeated input or signal from a new one.
	Key    string       `json:"key,omitempty"`
	Spec   *CommandSpec `json:"spec,omitempty"`
	Data   []byte       `json:"data,omitempty"`
	EOF    bool         `json:"eof,omitempty"`
	Signal int          `json:"signal,omitempty"`
	Size   WindowSize   `json:"size,omitzero"`
	Offset int64        `json:"offset,omitempty"`
	// Follow waits for more output until the command ends.
	Follow bool `json:"follow,omitempty"`
}

// A WindowSize is a terminal's size in characters.
type WindowSize struct {
	Rows uint16 `json:"rows"`
	Cols uint16 `json:"cols"`
}

// A CommandSpec says what to run. Request.Kernel gives the environment, the
// working directory and the limits.
type CommandSpec struct {
	// Argv runs as it is. Without it the shell runs Script, or else is interactive.
	Argv   []string `json:"argv,omitempty"`
	Script string   `json:"script,omitempty"`
	// Terminal puts the command on a pty of this size.
	Terminal *WindowSize `json:"terminal,omitempty"`
	// Stdin keeps standard input open; without it that is /dev/null.
	Stdin   bool          `json:"stdin,omitempty"`
	Timeout time.Duration `json:"timeout,omitempty"`
	// Followed says that a reader is about to attach, so output waits for it.
	Followed bool `json:"followed,omitempty"`
	// Tag is the caller's own name for the command.
	Tag string `json:"tag,omitempty"`
}

// A Command is an entry of the guest's table.
type Command struct {
	ID       string    `json:"id"`
	PID      int       `json:"pid"`
	Text     string    `json:"text"` // the beginning of the command line
	Tag      string    `json:"tag,omitempty"`
	Terminal bool      `json:"terminal,omitempty"`
	AsRoot   bool      `json:"as_root,omitempty"`
	Started  time.Time `json:"started"`
	Ended    time.Time `json:"ended,omitzero"`
	// Exit is nil while the command runs.
	Exit     *Exit `json:"exit,omitempty"`
	TimedOut bool  `json:"timed_out,omitempty"`
	// Written counts all output so far, kept or not.
	Written int64 `json:"written"`
}

// A Stream is where a command wrote. A terminal has only Stdout.
type Stream byte

// The streams of a command.
const (
	StreamEnd Stream = iota
	Stdout
	Stderr
)

// An Output is a piece of what a command wrote. Offset counts the bytes of both
// streams before it, so a jump shows that the guest dropped some.
type Output struct {
	Stream Stream
	Offset int64
	Data   []byte
}

// AppendTo encodes it, in big-endian: a uint32 length, the stream, a uint64
// offset and the data.
func (o Output) AppendTo(out []byte) []byte {
	out = append(binary.BigEndian.AppendUint32(out, uint32(outputHeadSize+len(o.Data))), byte(o.Stream))
	return append(binary.BigEndian.AppendUint64(out, uint64(o.Offset)), o.Data...)
}

// ReadOutput receives one Output, within the size limit.
func ReadOutput(r io.Reader) (Output, error) {
	body, err := readSized(r, outputHeadSize+OutputBytes)
	if err != nil {
		return Output{}, err
	}
	if len(body) < outputHeadSize || Stream(body[0]) > Stderr || body[1] >= 0x40 {
		return Output{}, fmt.Errorf("%w: a bad piece of output", ErrProtocol)
	}
	return Output{Stream(body[0]), int64(binary.BigEndian.Uint64(body[1:])), body[outputHeadSize:]}, nil
}
