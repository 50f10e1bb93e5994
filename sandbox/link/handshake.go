package link

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
)

// Each connection begins with the host's prompt and the guest's hello, to which the host
// answers with its own. If the two name the same line, that goes on. Otherwise a new
// one begins under the host's name for it.

// prompt opens and ends an empty stream, under an id that yamux never reaches. A guest from
// before lines has no hello and would wait in silence, but this makes it show itself.
var prompt = []byte{muxVersion, muxTypeWindow, 0, muxFlagOpen | muxFlagEnd, 0xff, 0xff, 0xff, 0xfe, 0, 0, 0, 0}

const (
	helloMark = 'L' // where yamux has its version
	helloSize = 1 + len(token{}) + 8
)

// A token names a line. The host draws it at random and never stores it, so it is
// unknown to the listener of a restored copy, and to the next gateway.
type token [16]byte

func newToken() (t token) {
	_, _ = rand.Read(t[:]) // it never fails
	return t
}

// A hello names a line, or none, and counts the bytes that its sender has received on it.
type hello struct {
	token    token
	received uint64
}

func (h hello) send(conn net.Conn) error {
	_, err := conn.Write(binary.BigEndian.AppendUint64(slices.Concat([]byte{helloMark}, h.token[:]), h.received))
	return err
}

func parseHello(raw []byte) (h hello, err error) {
	if raw[0] != helloMark {
		return h, fmt.Errorf("%w: no hello", ErrProtocol)
	}
	n := copy(h.token[:], raw[1:])
	h.received = binary.BigEndian.Uint64(raw[1+n:])
	return h, nil
}

// greetHost is the guest's half.
func greetHost(conn net.Conn, ours hello) (hello, error) {
	if err := ours.send(conn); err != nil {
		return hello{}, err
	}
	raw := make([]byte, len(prompt)+helloSize)
	if _, err := io.ReadFull(conn, raw); err != nil {
		return hello{}, err
	}
	return parseHello(raw[len(prompt):])
}

// hearGuest returns the guest's hello, or else the transport of a guest from before lines.
func hearGuest(conn net.Conn) (hello, transport, error) {
	if _, err := conn.Write(prompt); err != nil {
		return hello{}, nil, err
	}
	raw := make([]byte, helloSize)
	n, err := io.ReadAtLeast(conn, raw, 1)
	if err != nil {
		return hello{}, nil, err
	}
	if raw[0] == muxVersion {
		return hello{}, newBareSocket(conn, io.MultiReader(bytes.NewReader(raw[:n]), conn)), nil
	}
	if _, err := io.ReadFull(conn, raw[n:]); err != nil {
		return hello{}, nil, err
	}
	theirs, err := parseHello(raw)
	return theirs, nil, err
}
