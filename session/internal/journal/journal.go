// Package journal is an append-only log in checksummed segments. It is the
// server's own package, with no promise of stability.
package journal

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/gofrs/flock"
)

const segmentBytes = 8 << 20

// A Journal is safe for concurrent use. Syncing never holds up a Write.
type Journal struct {
	dir  *os.File
	lock *flock.Flock // on dir, against other processes
	feed string

	syncing sync.Mutex // held while files are synced and closed

	mu       sync.Mutex
	segments []Segment
	number   uint64     // of the newest segment
	file     *os.File   // the last of segments; nil until a Write needs it
	sealed   []*os.File // finished, but not yet synced
	unsynced bool
	ragged   bool // a failed Write left bytes after the end
	closed   bool
}

// Open finds the segments in dir. New entries always go to a new one.
func Open(dir string) (*Journal, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	j := &Journal{dir: folder, lock: flock.New(dir, flock.SetFlag(os.O_RDONLY)), feed: rand.Text()[:feedBytes]}
	if err := j.scan(); err != nil {
		return nil, errors.Join(err, folder.Close(), j.lock.Close())
	}
	return j, nil
}

func (j *Journal) scan() error {
	if isLocked, err := j.lock.TryLock(); err != nil {
		return fmt.Errorf("lock %s: %w", j.dir.Name(), err)
	} else if !isLocked {
		return fmt.Errorf("another gateway is using %s", j.dir.Name())
	}
	files, err := os.ReadDir(j.dir.Name())
	if err != nil {
		return err
	}
	for _, file := range files {
		digits, isLog := strings.CutSuffix(file.Name(), ".log")
		number, err := strconv.ParseUint(digits, 10, 64-offsetBits)
		if !isLog || err != nil {
			continue
		}
		segment, err := j.load(number)
		if err != nil {
			return err
		}
		j.segments, j.number = append(j.segments, segment), number
	}
	return nil
}

// Feed is the feed of the segments written since Open.
func (j *Journal) Feed() string { return j.feed }

// Segments lists the segments, oldest first.
func (j *Journal) Segments() []Segment {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.segments)
}

// Write appends non-empty payloads in one system call, and returns the position
// after them. After an error none of them is in the journal.
func (j *Journal) Write(payloads [][]byte) (uint64, error) {
	size := 0
	for _, payload := range payloads {
		size += frameBytes + len(payload)
	}
	frames := make([]byte, 0, size)
	for _, payload := range payloads {
		frames = appendFrame(frames, payload)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.closed {
		return 0, fs.ErrClosed
	}
	if err := j.prepareLocked(); err != nil {
		return 0, err
	}
	last := &j.segments[len(j.segments)-1]
	if _, err := j.file.WriteAt(frames, offset(last.End)); err != nil {
		j.ragged = true
		return 0, errors.Join(err, j.mendLocked())
	}
	last.End += uint64(size)
	j.unsynced = true
	if offset(last.End) >= segmentBytes {
		j.sealLocked()
	}
	return last.End, nil
}

func (j *Journal) prepareLocked() error {
	if j.file != nil {
		return j.mendLocked()
	}
	file, err := os.OpenFile(j.path(j.number+1), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err := file.Write(encodeHeader(j.feed)); err != nil {
		return errors.Join(err, file.Close(), os.Remove(file.Name()))
	}
	j.number++
	j.file, j.segments = file, append(j.segments, newSegment(j.number, j.feed))
	return nil
}

func (j *Journal) mendLocked() error {
	if !j.ragged {
		return nil
	}
	err := j.file.Truncate(offset(j.segments[len(j.segments)-1].End))
	j.ragged = err != nil
	return err
}

// Seal ends the segment being written, so that it can be removed.
func (j *Journal) Seal() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.sealLocked()
}

func (j *Journal) sealLocked() {
	if j.file != nil && j.mendLocked() == nil {
		j.sealed, j.file = append(j.sealed, j.file), nil
	}
}

// Trim removes the sealed segments that end at or before a position.
func (j *Journal) Trim(upTo uint64) error {
	j.syncing.Lock()
	defer j.syncing.Unlock()
	for {
		j.mu.Lock()
		done := len(j.segments) == 0 || j.segments[0].End > upTo || len(j.segments) == 1 && j.file != nil
		if done {
			j.mu.Unlock()
			return nil
		}
		path := j.path(j.segments[0].number())
		j.mu.Unlock()
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		j.mu.Lock()
		j.segments = j.segments[1:]
		j.mu.Unlock()
	}
}

// Sync makes all that was written durable.
func (j *Journal) Sync() error {
	j.syncing.Lock()
	defer j.syncing.Unlock()
	j.mu.Lock()
	file, sealed, unsynced := j.file, j.sealed, j.unsynced
	j.sealed, j.unsynced = nil, false
	j.mu.Unlock()

	var err error
	for _, old := range sealed {
		err = errors.Join(err, old.Sync(), old.Close())
	}
	if unsynced && file != nil {
		err = errors.Join(err, file.Sync())
	}
	if unsynced {
		err = errors.Join(err, j.dir.Sync())
	}
	if err != nil {
		j.mu.Lock()
		j.unsynced = true
		j.mu.Unlock()
	}
	return err
}

// Close syncs the journal and releases its folder.
func (j *Journal) Close() error {
	j.mu.Lock()
	j.closed = true
	if j.file != nil {
		j.sealed, j.file = append(j.sealed, j.file), nil
	}
	j.mu.Unlock()
	return errors.Join(j.Sync(), j.dir.Close(), j.lock.Close())
}
