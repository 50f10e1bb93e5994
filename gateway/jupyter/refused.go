package jupyter

import (
	"bytes"

	"github.com/gorilla/websocket"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/budget"
)

// refusedMark begins no valid frame, in either framing.
const refusedMark = "\x01refused"

// A refused stands for a client's message that was not read to its end. It travels as a
// frame, so the session answers it in its turn, on whichever node that is.
type refused struct {
	name, text string
	// start has the header, by which the answer finds its cell.
	start []byte
}

func (r refused) frame() web.Message {
	fields := [][]byte{[]byte(refusedMark), []byte(r.name), []byte(r.text), r.start}
	return web.Message{Kind: websocket.BinaryMessage, Data: bytes.Join(fields, []byte("\n"))}
}

func readRefused(frame []byte) (r refused, ok bool) {
	if !bytes.HasPrefix(frame, []byte(refusedMark)) || len(frame) > 2*budget.FreeBytes {
		return r, false
	}
	fields := bytes.SplitN(frame, []byte("\n"), 4)
	if len(fields) < 4 {
		return r, false
	}
	return refused{string(fields[1]), string(fields[2]), fields[3]}, true
}
