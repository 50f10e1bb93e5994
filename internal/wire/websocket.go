package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"
)

// ProtocolV1 is the WebSocket subprotocol whose frames are all binary.
const ProtocolV1 = "v1.kernel.websocket.jupyter.org"

// FrameDefault appends to pieces those that join to the default framing: JSON text, or
// a binary frame if the message has buffers. They share the message's memory.
func FrameDefault(pieces [][]byte, m *Message) (frame [][]byte, isBinary bool) {
	if len(m.Buffers) == 0 {
		return appendJSON(pieces, m), false
	}
	text, offset := appendJSON(nil, m), 4*(len(m.Buffers)+2)
	table := binary.BigEndian.AppendUint32(nil, uint32(len(m.Buffers)+1))
	table = binary.BigEndian.AppendUint32(table, uint32(offset))
	for _, piece := range text {
		offset += len(piece)
	}
	for _, buffer := range m.Buffers {
		table = binary.BigEndian.AppendUint32(table, uint32(offset))
		offset += len(buffer)
	}
	return append(append(append(pieces, table), text...), m.Buffers...), true
}

// FrameV1 is FrameDefault for the framing of ProtocolV1.
func FrameV1(pieces [][]byte, m *Message) [][]byte {
	parts := m.Parts()
	offset := 8 * (len(parts) + 2)
	table := binary.LittleEndian.AppendUint64(make([]byte, 0, offset), uint64(len(parts)+1))
	for _, part := range parts {
		table = binary.LittleEndian.AppendUint64(table, uint64(offset))
		offset += len(part)
	}
	return append(append(pieces, binary.LittleEndian.AppendUint64(table, uint64(offset))), parts...)
}

// joints are the text around a message's parts in JSON.
var joints = bytes.Fields([]byte(`{"header": ,"msg_id": ,"msg_type": ,"parent_header": ,"metadata": ,"content": ,"buffers":[],"channel":" "}`))

func appendJSON(pieces [][]byte, m *Message) [][]byte {
	for i, part := range [...][]byte{m.Header, quote(m.ID), quote(m.Type), m.Parent, m.Metadata, m.Content, []byte(m.Channel)} {
		pieces = append(pieces, joints[i], part)
	}
	return append(pieces, joints[len(joints)-1])
}

func quote(text string) []byte {
	quoted, _ := jsontext.AppendQuote(make([]byte, 0, len(text)+2), text) // what is not Unicode becomes U+FFFD
	return quoted
}

// DecodeDefault reads a client's frame in the default framing. It goes by the
// first byte, since Jupyter Server relays binary frames marked as text. With an
// error it also returns the message if its header could be read.
func DecodeDefault(frame []byte) (*Message, error) {
	text, buffers := frame, [][]byte(nil)
	if len(frame) > 0 && frame[0] == 0 {
		parts, err := cutParts(frame, 4, func(b []byte) uint64 { return uint64(binary.BigEndian.Uint32(b)) })
		if err != nil {
			return nil, err
		}
		text, buffers = parts[0], parts[1:]
	}
	var envelope struct {
		Channel  string          `json:"channel"`
		Header   json.RawMessage `json:"header"`
		Parent   json.RawMessage `json:"parent_header"`
		Metadata json.RawMessage `json:"metadata"`
		Content  json.RawMessage `json:"content"`
		Buffers  json.RawMessage `json:"buffers"`
	}
	if err := json.Unmarshal(text, &envelope); err != nil {
		return Identify(text), fmt.Errorf("the message is not valid JSON: %w", err)
	}
	parts := [][]byte{[]byte(envelope.Channel), envelope.Header, envelope.Parent, envelope.Metadata, envelope.Content}
	m, err := fromClient(append(parts, buffers...), len(frame))
	if m != nil && buffers == nil {
		m.IsHandmade = envelope.Channel == "" || bytes.HasPrefix(envelope.Buffers, []byte("{")) ||
			string(Field(envelope.Header, "date")) == `""`
	}
	return m, err
}

// DecodeV1 reads a client's frame in the framing of ProtocolV1, with errors as
// in DecodeDefault.
func DecodeV1(frame []byte) (*Message, error) {
	parts, err := cutParts(frame, 8, binary.LittleEndian.Uint64)
	if err != nil {
		return nil, err
	}
	if len(parts) < 6 || len(parts[len(parts)-1]) != 0 {
		return nil, errors.New("broken binary frame: it needs five parts, and its last offset must be its length")
	}
	return fromClient(parts[:len(parts)-1], len(frame))
}

// cutParts reads a count, that many offsets, and the part at each offset.
func cutParts(frame []byte, width int, number func([]byte) uint64) ([][]byte, error) {
	if len(frame) < width {
		return nil, fmt.Errorf("broken binary frame: it has only %d bytes", len(frame))
	}
	count := number(frame)
	if count == 0 || count > MaxBuffers+6 || (int(count)+1)*width > len(frame) {
		return nil, fmt.Errorf("broken binary frame: it claims %d parts in %d bytes", count, len(frame))
	}
	parts := make([][]byte, count)
	end := uint64(len(frame))
	for i := int(count) - 1; i >= 0; i-- {
		start := number(frame[(i+1)*width:])
		if start > end || start < (count+1)*uint64(width) {
			return nil, fmt.Errorf("broken binary frame: offset %d of part %d is out of range", start, i)
		}
		parts[i], end = frame[start:end:end], start
	}
	return parts, nil
}

// Identify finds the header in the start of a frame that can't be decoded whole,
// in either framing, so that an error can answer it. It returns nil if it can't.
func Identify(start []byte) *Message {
	start = start[:min(len(start), 64<<10)]
	if at := bytes.Index(start, []byte(`"header"`)); at >= 0 {
		start = start[at:]
	} else if len(start) > 16 && start[0] != '{' {
		start = start[min(binary.LittleEndian.Uint64(start[8:]), uint64(len(start))):]
	}
	at := bytes.IndexByte(start, '{')
	var header json.RawMessage
	if at < 0 || json.NewDecoder(bytes.NewReader(start[at:])).Decode(&header) != nil {
		return nil
	}
	m, _ := fromClient([][]byte{nil, header, nil, nil, nil}, 0)
	return m
}
