package journal

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
)

const (
	version     = 1
	magic       = "CBJOURNL"
	feedBytes   = 16
	headerBytes = 8 + 4 + feedBytes + 4 // magic, version, feed, checksum
	frameBytes  = 4 + 4                 // length, checksum
	offsetBits  = 36
)

// ErrDamaged means that an entry is torn or fails its checksum.
var ErrDamaged = errors.New("a journal entry is torn or damaged")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A Segment is one file of the journal. A position in the journal is a
// segment's number in the high bits and an offset in the low ones.
type Segment struct {
	// Feed is a random name for one opening of the journal. Positions count
	// only within a feed, so a tail lost in a power cut is never mistaken for
	// entries written afterwards.
	Feed string
	// Start and End are the positions before the first entry and after the last.
	Start, End uint64
}

// An Entry is one payload, with the position after it.
type Entry struct {
	Payload []byte
	End     uint64
}

func offset(position uint64) int64 { return int64(position & (1<<offsetBits - 1)) }

func newSegment(number uint64, feed string) Segment {
	start := number<<offsetBits | headerBytes
	return Segment{Feed: feed, Start: start, End: start}
}

func (s Segment) number() uint64 { return s.Start >> offsetBits }

func (j *Journal) path(number uint64) string {
	return filepath.Join(j.dir.Name(), fmt.Sprintf("%010d.log", number))
}

func encodeHeader(feed string) []byte {
	header := append(binary.BigEndian.AppendUint32([]byte(magic), version), feed...)
	return binary.BigEndian.AppendUint32(header, crc32.Checksum(header, castagnoli))
}

func appendFrame(to, payload []byte) []byte {
	to = binary.BigEndian.AppendUint32(to, uint32(len(payload)))
	to = binary.BigEndian.AppendUint32(to, crc32.Checksum(payload, castagnoli))
	return append(to, payload...)
}

// load reads a segment's header. One that a crash left without any is empty.
func (j *Journal) load(number uint64) (Segment, error) {
	file, err := os.Open(j.path(number))
	if err != nil {
		return Segment{}, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return Segment{}, err
	}
	if info.Size() <= headerBytes {
		return newSegment(number, ""), nil
	}
	header := make([]byte, headerBytes)
	if _, err := io.ReadFull(file, header); err != nil {
		return Segment{}, err
	}
	if found := binary.BigEndian.Uint32(header[8:]); string(header[:8]) == magic && found > version {
		return Segment{}, fmt.Errorf("%s has version %d, and this Cellblock reads up to %d: upgrade it", file.Name(), found, version)
	}
	segment := newSegment(number, string(header[12:12+feedBytes]))
	if string(header) != string(encodeHeader(segment.Feed)) {
		return Segment{}, fmt.Errorf("%s has a damaged header: move the file away to go on without its changes", file.Name())
	}
	segment.End += uint64(info.Size() - headerBytes)
	return segment, nil
}

// Read returns a segment's entries from a position on, stopping once it has
// about limit bytes. With ErrDamaged it returns the sound ones before the fault.
func (j *Journal) Read(s Segment, from uint64, limit int) ([]Entry, error) {
	file, err := os.Open(j.path(s.number()))
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	reader := bufio.NewReader(io.NewSectionReader(file, offset(from), int64(s.End-from)))
	var entries []Entry
	for at := from; at < s.End && at-from < uint64(limit); {
		if s.End-at < frameBytes {
			return entries, ErrDamaged
		}
		var frame [frameBytes]byte
		if _, err := io.ReadFull(reader, frame[:]); err != nil {
			return nil, err
		}
		length := uint64(binary.BigEndian.Uint32(frame[:]))
		// Zeros, which a power cut can leave, would pass as empty entries.
		if at += frameBytes + length; length == 0 || at > s.End {
			return entries, ErrDamaged
		}
		payload := make([]byte, length)
		if _, err := io.ReadFull(reader, payload); err != nil {
			return nil, err
		}
		if crc32.Checksum(payload, castagnoli) != binary.BigEndian.Uint32(frame[4:]) {
			return entries, ErrDamaged
		}
		entries = append(entries, Entry{payload, at})
	}
	return entries, nil
}
