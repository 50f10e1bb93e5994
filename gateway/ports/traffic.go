package ports

import (
	"bytes"
	"io"
)

const (
	// maxBeatBytes is the largest payload whose length a WebSocket frame has in its second byte.
	maxBeatBytes = 125
	opPing       = 0x9
	opPong       = 0xa
)

// A pulse tells traffic from the heartbeats of an idle connection, in one direction. A heartbeat is a
// WebSocket's ping or pong, or a short message like the one before, such as Vite's {"type":"ping"}.
type pulse struct{ last []byte }

func (p *pulse) isTraffic(piece []byte) bool {
	if len(piece) == 0 {
		return false
	}
	if len(piece) > 2+4+maxBeatBytes {
		p.last = p.last[:0]
		return true
	}
	op, payload := unframe(piece)
	if op == opPing || op == opPong || bytes.Equal(payload, p.last) {
		return false
	}
	p.last = append(p.last[:0], payload...)
	return true
}

// unframe gives a piece as it is, unless it is exactly one short frame of a WebSocket.
func unframe(piece []byte) (op byte, payload []byte) {
	if len(piece) < 2 || piece[0]&0x80 == 0 {
		return 0, piece
	}
	switch op, length, isMasked := piece[0]&0xf, int(piece[1]&0x7f), piece[1]&0x80 != 0; {
	case !isMasked && len(piece) == 2+length:
		return op, piece[2:]
	case isMasked && len(piece) == 6+length:
		payload = make([]byte, length)
		for i := range payload {
			payload[i] = piece[6+i] ^ piece[2+i%4]
		}
		return op, payload
	}
	return 0, piece
}

// traffic stirs a session for what is read through it.
type traffic struct {
	io.Closer
	reader io.Reader
	stir   func()
	read   pulse
}

func (t *traffic) Read(p []byte) (int, error) {
	n, err := t.reader.Read(p)
	if t.read.isTraffic(p[:n]) {
		t.stir()
	}
	return n, err
}

// twoWayTraffic is for a connection that has been upgraded.
type twoWayTraffic struct {
	*traffic
	writer  io.Writer
	written pulse
}

func (t *twoWayTraffic) Write(p []byte) (int, error) {
	if t.written.isTraffic(p) {
		t.stir()
	}
	return t.writer.Write(p)
}
