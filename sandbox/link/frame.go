package link

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/cellblock/cellblock/internal/wire"
)

// ErrProtocol means that the peer sent something that no honest peer sends.
var ErrProtocol = errors.New("the link's protocol was broken")

const (
	maxParts      = wire.MaxBuffers + 5
	maxFrameBytes = wire.MaxMessageBytes + 1<<20
	frameHeadSize = 1 + 8 + 8
)

// A Kind says what a frame carries.
type Kind byte

// The kinds. A reader skips kinds that it doesn't know.
const (
	kindAck Kind = iota
	// KindMessage carries wire.Message.Parts.
	KindMessage
	// KindSecret is a KindMessage that holds an input_reply with a password.
	KindSecret
	// KindExit says that the kernel's process has ended.
	KindExit
	// KindGap stands where output was dropped.
	KindGap
	// KindMemoryKill says that a process other than the kernel was killed at the memory limit.
	KindMemoryKill
	// KindListening says that the kernel's code has started a server.
	KindListening
)

// A Frame is one item of a Pipe. On the wire it is, in big-endian: a uint32
// length, the kind, uint64 sequence and acknowledgement numbers, and each part
// behind its uint32 length.
type Frame struct {
	Kind  Kind
	Seq   uint64
	Parts [][]byte

	ack uint64
}

// JSONFrame wraps the payload of a kind.
func JSONFrame[T Exit | Gap | Turn | RunEnd | Listening](kind Kind, payload T) Frame {
	body, _ := json.Marshal(payload) // these always encode
	return Frame{Kind: kind, Parts: [][]byte{body}}
}

// Payload is the inverse of JSONFrame.
func (f Frame) Payload(into any) error {
	if len(f.Parts) != 1 || len(f.Parts[0]) > maxJSONBytes || json.Unmarshal(f.Parts[0], into) != nil {
		return fmt.Errorf("%w: bad payload in a frame of kind %d", ErrProtocol, f.Kind)
	}
	return nil
}

// Size is the frame's length on the wire, without the length itself.
func (f Frame) Size() int {
	size := frameHeadSize
	for _, part := range f.Parts {
		size += 4 + len(part)
	}
	return size
}

func (f Frame) appendTo(out []byte) []byte {
	out = binary.BigEndian.AppendUint32(out, uint32(f.Size()))
	out = append(out, byte(f.Kind))
	out = binary.BigEndian.AppendUint64(out, f.Seq)
	out = binary.BigEndian.AppendUint64(out, f.ack)
	for _, part := range f.Parts {
		out = append(binary.BigEndian.AppendUint32(out, uint32(len(part))), part...)
	}
	return out
}

// WriteFrame sends one frame outside a Pipe.
func WriteFrame(w io.Writer, f Frame) error {
	_, err := w.Write(f.appendTo(nil))
	return err
}

// ReadFrame receives one frame, within the size limits.
func ReadFrame(r io.Reader) (Frame, error) {
	body, err := readSized(r, maxFrameBytes)
	if err != nil {
		return Frame{}, err
	}
	if len(body) < frameHeadSize {
		return Frame{}, fmt.Errorf("%w: a frame of %d bytes", ErrProtocol, len(body))
	}
	f := Frame{Kind: Kind(body[0]), Seq: binary.BigEndian.Uint64(body[1:]), ack: binary.BigEndian.Uint64(body[9:])}
	for rest := body[frameHeadSize:]; len(rest) > 0; {
		if len(rest) < 4 || len(f.Parts) == maxParts || int(binary.BigEndian.Uint32(rest)) > len(rest)-4 {
			return Frame{}, fmt.Errorf("%w: a frame's parts don't fit it", ErrProtocol)
		}
		end := 4 + int(binary.BigEndian.Uint32(rest))
		f.Parts, rest = append(f.Parts, rest[4:end:end]), rest[end:]
	}
	return f, nil
}

func readSized(r io.Reader, limit uint32) ([]byte, error) {
	var head [4]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(head[:])
	if size > limit {
		return nil, fmt.Errorf("%w: %d bytes where the limit is %d", ErrProtocol, size, limit)
	}
	body := make([]byte, size)
	_, err := io.ReadFull(r, body)
	return body, err
}
