// Package wire holds the Jupyter message and its encodings. It is the server's
// own package, with no promise of stability.
package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
)

// A Channel is one of a kernel's sockets.
type Channel string

// The channels that carry messages.
const (
	Shell   Channel = "shell"
	IOPub   Channel = "iopub"
	Stdin   Channel = "stdin"
	Control Channel = "control"
)

const (
	// MaxMessageBytes bounds one message, buffers included, in both directions.
	MaxMessageBytes = 64 << 20
	// MaxBuffers bounds the binary buffers of one message.
	MaxBuffers = 4096
	// TimeLayout is the only form of time that every Jupyter client reads.
	TimeLayout = "2006-01-02T15:04:05.000000Z"

	// bufferOverhead makes empty buffers count for the memory that they take.
	bufferOverhead  = 32
	maxHeaderBytes  = 8 << 10
	protocolVersion = "5.3"
)

var emptyObject = json.RawMessage("{}")

// A Message is one Jupyter message. Its JSON parts stay as the bytes that were
// received. It is shared between goroutines, so it is never changed once built.
type Message struct {
	Channel  Channel
	Header   json.RawMessage
	Parent   json.RawMessage
	Metadata json.RawMessage
	Content  json.RawMessage
	Buffers  [][]byte

	// Routing fields, read from Header and Parent.
	ID, Type, Session, Subshell string
	ParentID, ParentType        string

	// IsHandmade marks a client's message whose quirks show that no Jupyter
	// library wrote it. Such clients can't read binary frames.
	IsHandmade bool
}

type header struct {
	ID       string `json:"msg_id"`
	Type     string `json:"msg_type"`
	Session  string `json:"session"`
	Username string `json:"username"`
	Date     string `json:"date"`
	Version  string `json:"version"`
}

// FormatTime writes t in TimeLayout.
func FormatTime(t time.Time) string { return t.UTC().Format(TimeLayout) }

// New builds a message with a fresh id. parent may be nil. content must be a
// value that encodes as a JSON object.
func New(channel Channel, msgType, session string, parent *Message, content any) *Message {
	id := uuid.NewString()
	m := &Message{
		Channel: channel, ID: id, Type: msgType, Session: session,
		Header:   mustMarshal(header{id, msgType, session, "cellblock", FormatTime(time.Now()), protocolVersion}),
		Parent:   emptyObject,
		Metadata: emptyObject,
		Content:  mustMarshal(content),
	}
	if parent != nil {
		m.Parent, m.ParentID, m.ParentType = parent.Header, parent.ID, parent.Type
	}
	return m
}

// Placeholder stands for a request of which only the identity is left, so that
// answers can still name it as their parent.
func Placeholder(id, msgType, session string) *Message {
	m := New(Shell, msgType, session, nil, emptyObject)
	m.ID = id
	m.Header = mustMarshal(header{id, msgType, session, "", FormatTime(time.Now()), protocolVersion})
	return m
}

// Size is the number of bytes that the message holds.
func (m *Message) Size() int {
	size := len(m.Header) + len(m.Parent) + len(m.Metadata) + len(m.Content)
	for _, buffer := range m.Buffers {
		size += len(buffer) + bufferOverhead
	}
	return size
}

// IsOutput reports whether the message adds to a cell's output area.
func (m *Message) IsOutput() bool {
	switch m.Type {
	case "stream", "display_data", "update_display_data", "execute_result", "error", "clear_output":
		return m.Channel == IOPub
	}
	return false
}

// Parts lists the channel, the four JSON parts and the buffers.
func (m *Message) Parts() [][]byte {
	return append([][]byte{[]byte(m.Channel), m.Header, m.Parent, m.Metadata, m.Content}, m.Buffers...)
}

// FromParts is the inverse of Parts, for untrusted bytes. It repairs invalid
// UTF-8 and null parts. If only the metadata or content is at fault, it returns
// the message with the error, so the caller can tell the right cell.
func FromParts(parts [][]byte) (*Message, error) {
	if len(parts) < 5 {
		return nil, fmt.Errorf("a message has at least 5 parts, not %d", len(parts))
	}
	m := &Message{Channel: Channel(parts[0])}
	if len(parts) > 5 {
		m.Buffers = parts[5:]
	}
	switch m.Channel {
	case Shell, IOPub, Stdin, Control:
	default:
		return nil, fmt.Errorf("unknown channel %.40q", parts[0])
	}
	if err := m.readHeaders(parts[1], parts[2]); err != nil {
		return nil, err
	}
	var metadataErr, contentErr error
	m.Metadata, metadataErr = cleanObject("metadata", parts[3])
	m.Content, contentErr = cleanObject("content", parts[4])
	frameBytes := 0
	for _, part := range parts {
		frameBytes += len(part)
	}
	m.detach(frameBytes)
	return m, errors.Join(metadataErr, contentErr)
}

// detach copies each part out of the frame that it came in, unless it is most of
// that frame. So keeping a small part never keeps a large frame alive uncounted.
func (m *Message) detach(frameBytes int) {
	own := func(part []byte) []byte {
		if 2*len(part) > frameBytes {
			return part
		}
		return append(make([]byte, 0, len(part)), part...)
	}
	m.Header, m.Parent, m.Metadata, m.Content = own(m.Header), own(m.Parent), own(m.Metadata), own(m.Content)
	m.Buffers = slices.Clone(m.Buffers)
	for i, buffer := range m.Buffers {
		m.Buffers[i] = own(buffer)
	}
}

func (m *Message) readHeaders(own, parent []byte) error {
	var err error
	var ownFields, parentFields routing
	if m.Header, ownFields, err = readHeader("header", own); err != nil {
		return err
	}
	if m.Parent, parentFields, err = readHeader("parent_header", parent); err != nil {
		return err
	}
	if ownFields.Type == "" {
		return errors.New("the header has no msg_type")
	}
	m.ID, m.Type, m.Session, m.Subshell = ownFields.ID, ownFields.Type, ownFields.Session, ownFields.Subshell
	m.ParentID, m.ParentType = parentFields.ID, parentFields.Type
	return nil
}

type routing struct {
	ID       string `json:"msg_id"`
	Type     string `json:"msg_type"`
	Session  string `json:"session"`
	Subshell string `json:"subshell_id"`
}

func readHeader(name string, raw []byte) (json.RawMessage, routing, error) {
	var fields routing
	if len(raw) > maxHeaderBytes {
		return nil, fields, fmt.Errorf("the %s is over %d bytes", name, maxHeaderBytes)
	}
	clean, err := cleanObject(name, raw)
	if err != nil {
		return nil, fields, err
	}
	if err := json.Unmarshal(clean, &fields); err != nil {
		return nil, fields, fmt.Errorf("the %s: %w", name, err)
	}
	return clean, fields, nil
}

func mustMarshal(value any) json.RawMessage {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false) // escaping would swell HTML outputs
	if err := encoder.Encode(value); err != nil {
		panic(fmt.Sprintf("wire: a value of ours does not encode: %v", err))
	}
	return bytes.TrimSuffix(out.Bytes(), []byte("\n"))
}

// Notice is a line of the gateway's own on a cell's stderr. parent is the header
// of the cell's request.
func Notice(session string, parent json.RawMessage, text string) *Message {
	m := New(IOPub, "stream", session, nil, map[string]string{"name": "stderr", "text": "[Cellblock] " + text + "\n"})
	m.Parent, m.ParentID, m.ParentType = parent, Text(parent, "msg_id"), Text(parent, "msg_type")
	return m
}
