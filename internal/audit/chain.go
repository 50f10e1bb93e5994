package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/cellblock/cellblock/internal/textfile"
)

const (
	version      = 1
	hashField    = `,"hash":"`
	sealBytes    = len(hashField) + 64 + len(`"}`)
	maxLineBytes = 64 << 10
)

var errNewer = errors.New("a newer Cellblock wrote it")

// A Head is the end of a chain.
type Head struct {
	Seq  uint64 `json:"seq"`
	Hash string `json:"hash"`
}

type entry struct {
	Version int    `json:"v"`
	Seq     uint64 `json:"seq"`
	Event
	Prev string `json:"prev"`
	Hash string `json:"hash,omitempty"`
}

// extend appends an event's line to out. Its hash is that of all its bytes before the hash field.
func (h *Head) extend(out []byte, event Event) []byte {
	event.bound()
	line, _ := json.Marshal(entry{Version: version, Seq: h.Seq + 1, Event: event, Prev: h.Hash}) // a bounded event always encodes
	line = line[:len(line)-1]
	*h = Head{Seq: h.Seq + 1, Hash: digest(line)}
	return append(append(out, line...), hashField+h.Hash+"\"}\n"...)
}

// parseLine checks a line against its own hash.
func parseLine(line []byte) (entry, error) {
	line = trimLine(line)
	var e entry
	err := json.Unmarshal(line, &e)
	switch end := len(line) - sealBytes; {
	case e.Version > version:
		return e, fmt.Errorf("%w, with version %d", errNewer, e.Version)
	case err != nil || e.Version < 1 || end < 0:
		return e, errors.New("it is not an audit record")
	case string(line[end:]) != hashField+digest(line[:end])+`"}`:
		return e, errors.New("it does not match its hash")
	}
	return e, nil
}

func trimLine(line []byte) []byte {
	return bytes.TrimRight(textfile.Decode(line), "\r\n")
}
