package sessiontest

import (
	"cmp"
	"crypto/rand"
	"maps"
	"slices"
	"sync"

	"github.com/cellblock/cellblock/session"
	"github.com/cellblock/cellblock/session/internal/journal"
	"github.com/cellblock/cellblock/session/internal/spare"
)

// A Disk holds a journal and a spare file. Its zero value is empty. All that is
// written outlives a killed gateway, as it does in a real data folder.
type Disk struct {
	mu sync.Mutex

	segments []journal.Segment
	entries  []journal.Entry
	end      uint64

	state     spare.State
	sessions  map[string]spareSession
	deletions []spare.Deletion
}

type spareSession struct {
	record []byte
	tables map[string]map[string][]byte
}

// Copy gives the disk as it is now, which its present book can't write to.
func (d *Disk) Copy() *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	return &Disk{
		segments: slices.Clone(d.segments), entries: slices.Clone(d.entries), end: d.end,
		state: d.state, sessions: maps.Clone(d.sessions), deletions: slices.Clone(d.deletions),
	}
}

// Open gives the folder for one book.
func (d *Disk) Open() session.Folder {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.sessions == nil {
		d.sessions = map[string]spareSession{}
	}
	return session.Folder{Journal: &diskJournal{disk: d, feed: rand.Text()}, Writing: &sync.Mutex{}, Spare: diskSpare{d}, State: d.state}
}

type diskJournal struct {
	disk   *Disk
	feed   string
	isOpen bool // the last segment takes more
}

func (j *diskJournal) Feed() string { return j.feed }
func (j *diskJournal) Sync() error  { return nil }
func (j *diskJournal) Close() error { return nil }

func (j *diskJournal) Segments() []journal.Segment {
	j.disk.mu.Lock()
	defer j.disk.mu.Unlock()
	return slices.Clone(j.disk.segments)
}

func (j *diskJournal) Write(payloads [][]byte) (uint64, error) {
	d := j.disk
	d.mu.Lock()
	defer d.mu.Unlock()
	if !j.isOpen {
		d.end += 32 // a header
		d.segments, j.isOpen = append(d.segments, journal.Segment{Feed: j.feed, Start: d.end}), true
	}
	for _, payload := range payloads {
		d.end += uint64(len(payload))
		d.entries = append(d.entries, journal.Entry{Payload: payload, End: d.end})
	}
	d.segments[len(d.segments)-1].End = d.end
	return d.end, nil
}

func (j *diskJournal) Read(s journal.Segment, from uint64, limit int) (found []journal.Entry, err error) {
	j.disk.mu.Lock()
	defer j.disk.mu.Unlock()
	first, _ := slices.BinarySearchFunc(j.disk.entries, from+1, func(e journal.Entry, at uint64) int { return cmp.Compare(e.End, at) })
	for _, e := range j.disk.entries[first:] {
		if e.End > s.End || limit <= 0 {
			break
		}
		found, limit = append(found, e), limit-len(e.Payload)
	}
	return found, nil
}

func (j *diskJournal) Seal() {
	j.disk.mu.Lock()
	defer j.disk.mu.Unlock()
	j.isOpen = false
}

func (j *diskJournal) Trim(upTo uint64) error {
	d := j.disk
	d.mu.Lock()
	defer d.mu.Unlock()
	for len(d.segments) > 0 && d.segments[0].End <= upTo && (len(d.segments) > 1 || !j.isOpen) {
		d.entries = slices.DeleteFunc(d.entries, func(e journal.Entry) bool { return e.End <= d.segments[0].End })
		d.segments = d.segments[1:]
	}
	return nil
}

type diskSpare struct{ disk *Disk }

func (s diskSpare) Close() error { return nil }
func (s diskSpare) Scrub() error { return nil }

func (s diskSpare) Write(state spare.State, edits []spare.Edit) error {
	d := s.disk
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, edit := range edits {
		switch {
		case slices.ContainsFunc(d.deletions, func(gone spare.Deletion) bool { return gone.ID == edit.ID }):
		case edit.Deletion != nil:
			d.deletions = append(d.deletions, *edit.Deletion)
			delete(d.sessions, edit.ID)
		case edit.Record == nil:
			delete(d.sessions, edit.ID)
		default:
			tables := map[string]map[string][]byte{}
			maps.Copy(tables, d.sessions[edit.ID].tables)
			for name, change := range edit.Tables {
				tables[name] = edited(tables[name], change.Reset, change.Values)
			}
			d.sessions[edit.ID] = spareSession{edit.Record, tables}
		}
	}
	d.state = state
	return nil
}

func (s diskSpare) Deletions(visit func(spare.Deletion)) error {
	for _, deletion := range s.disk.Copy().deletions {
		visit(deletion)
	}
	return nil
}

func (s diskSpare) Records() (records [][]byte, err error) {
	s.disk.mu.Lock()
	defer s.disk.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(s.disk.sessions)) {
		records = append(records, s.disk.sessions[id].record)
	}
	return records, nil
}

func (s diskSpare) Session(id string) (record []byte, tables map[string][][]byte, err error) {
	s.disk.mu.Lock()
	defer s.disk.mu.Unlock()
	tables = map[string][][]byte{}
	for name, table := range s.disk.sessions[id].tables {
		tables[name] = inOrder(table)
	}
	return s.disk.sessions[id].record, tables, nil
}
