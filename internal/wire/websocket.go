package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
)

// ProtocolV1 is the WebSocket subprotocol whose frames are all binary.
const ProtocolV1 = "v1.kernel.websocket.jupyter.org"

// EncodeDefault writes the default framing: JSON text, or a binary frame if the
// message has buffers. It appends to out, and reports whether the frame is binary.
func EncodeDefault(out []byte, m *Message) (frame []byte, isBinary bool) {
	if len(m.Buffers) == 0 {
		return appendJSON(out, m), false
	}
	parts := append([][]byte{appendJSON(nil, m)}, m.Buffers...)
	out = binary.BigEndian.AppendUint32(out, uint32(len(parts)))
	offset := 4 * (len(parts) + 1)
	for _, part := range parts {
		out = binary.BigEndian.AppendUint32(out, uint32(offset))
		offset += len(part)
	}
	return appendAll(out, parts), true
}

// EncodeV1 appends the message to out in the framing of ProtocolV1.
func EncodeV1(out []byte, m *Message) []byte {
	parts := m.Parts()
	out = binary.LittleEndian.AppendUint64(out, uint64(len(parts)+1))
	offset := 8 * (len(parts) + 2)
	for _, part := range parts {
		out = binary.LittleEndian.AppendUint64(out, uint64(offset))
		offset += len(part)
	}
	out = binary.LittleEndian.AppendUint64(out, uint64(offset))
	return appendAll(out, parts)
}

func appendAll(out []byte, parts [][]byte) []byte {
	for _, part := range parts {
		out = append(out, part...)
	}
	return out
}

func appendJSON(out []byte, m *Message) []byte {
	out = append(append(out, `{"header":`...), m.Header...)
	out = append(append(out, `,"msg_id":`...), mustMarshal(m.ID)...)
	out = append(append(out, `,"msg_type":`...), mustMarshal(m.Type)...)
	out = append(append(out, `,"parent_header":`...), m.Parent...)
	out = append(append(out, `,"metadata":`...), m.Metadata...)
	out = append(append(out, `,"content":`...), m.Content...)
	out = append(append(out, `,"buffers":[],"channel":"`...), m.Channel...)
	return append(out, `"}`...)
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
