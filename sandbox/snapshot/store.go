// Package snapshot stores the folders that `runsc checkpoint` writes: atomically,
// checksummed, within a quota, and in time as a difference from their template. It
// also keeps the layers of memory that they share.
// docs/internals/snapshot-format.md describes what is on disk.
//
// The package is the server's own and promises no stable API.
package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cellblock/cellblock/internal/durable"
)

// Options configure a Store. The zero value has no quota.
type Options struct {
	QuotaBytes int64
	// PackDelay is how long a new snapshot stays plain: 2 s if zero. If it is
	// negative, only Pack packs.
	PackDelay time.Duration
	Log       *slog.Logger
}

// Info describes a stored snapshot.
type Info struct {
	ID      string
	Created time.Time
	Bytes   int64           // on disk now, without its layers
	Layers  []Layer         // all that it needs
	Base    string          // the template that one of version 1 needs, or ""
	Meta    json.RawMessage // the caller's
	Packed  bool
	// Err is set if the manifest is damaged or too new. Layers, Base and Meta are then unknown.
	Err error
}

// Store is a folder of snapshots. It is safe for concurrent use, but only one
// Store may have a folder open at a time.
type Store struct {
	dir     string
	options Options
	// step is called between the changes that make up an operation, so that
	// tests can crash or fail there.
	step func(name string) error

	ctx     context.Context // ends at Close
	stop    context.CancelFunc
	running sync.WaitGroup // added to only under mu, while open
	queued  chan struct{}  // wakes the background packer
	packer  chan *packer   // holds the one packer while it is free
	hurry   atomic.Int32   // calls of Pack in progress
	backlog atomic.Int32   // snapshots due for packing

	onShortage atomic.Pointer[func(int64, bool)]

	mu      sync.Mutex
	entries map[string]*entry
	drafts  map[string]*draft
	layers  map[string]*layer
}

// entry is one stored snapshot. Store.mu guards its fields.
type entry struct {
	manifest *manifest // replaced, never changed
	err      error     // why the manifest is unusable
	bytes    int64
	plain    bool // the plain files exist; they outlast packing while checked out
	users    int  // checkouts and other readers
	uploads  int  // while there are any, its form stays
	view     *view
	verified []stamp // of the plain files
	packAt   time.Time
	job      *packJob
}

// Open reads the snapshots in dir, removes what a crash left half-written and
// resumes packing.
func Open(dir string, o Options) (*Store, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, fmt.Errorf("open snapshots: %w", err)
	}
	o.PackDelay = cmp.Or(o.PackDelay, 2*time.Second)
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	s := &Store{
		dir: dir, options: o,
		step:    func(string) error { return nil },
		queued:  make(chan struct{}, 1),
		packer:  make(chan *packer, 1),
		entries: map[string]*entry{},
		drafts:  map[string]*draft{},
		layers:  map[string]*layer{},
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	if err := s.load(); err != nil {
		s.stop()
		return nil, fmt.Errorf("open snapshots: %w", err)
	}
	s.packer <- &packer{}
	s.running.Go(s.packInBackground)
	return s, nil
}

func (s *Store) load() error {
	if err := os.RemoveAll(s.path(scratchName)); err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(s.path(scratchName), 0o700), os.MkdirAll(s.path(layersName), 0o700)); err != nil {
		return err
	}
	folders, err := os.ReadDir(s.dir)
	if err != nil {
		return err
	}
	for _, folder := range folders {
		if !folder.IsDir() || checkID(folder.Name()) != nil {
			continue
		}
		e, err := s.loadEntry(folder)
		if err != nil {
			return err
		}
		s.entries[folder.Name()] = e
		s.countLocked(e.manifest, 1)
	}
	for _, l := range s.layers {
		l.isFlushed = true
	}
	for _, e := range s.entries {
		s.queueLocked(e, s.options.PackDelay)
	}
	return s.sweepLayers()
}

func (s *Store) loadEntry(folder os.DirEntry) (*entry, error) {
	id := folder.Name()
	m, err := readManifest(s.path(id), id)
	if errors.Is(err, ErrDamaged) || errors.Is(err, ErrNewerFormat) {
		s.options.Log.Warn("a snapshot is unusable", "snapshot", id, "error", err)
		m = &manifest{ID: id}
		if info, err := folder.Info(); err == nil {
			m.Created = info.ModTime().UTC()
		}
		return &entry{manifest: m, err: fmt.Errorf("snapshot %q: %w", id, err), bytes: treeSize(s.path(id))}, nil
	}
	if err != nil {
		return nil, err
	}
	// A crash while packing leaves the form that the manifest does not name.
	unused := packedName
	if m.Form == formPacked {
		unused = plainName
	}
	if err := errors.Join(os.RemoveAll(s.path(id, unused)), os.RemoveAll(s.path(id, nextManifestName))); err != nil {
		return nil, err
	}
	return &entry{manifest: m, bytes: m.storedBytes(), plain: m.Form != formPacked}, nil
}

// Close cancels work in progress and waits for it. Folders that are checked out
// stay until the next Open.
func (s *Store) Close() error {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.running.Wait()
	return nil
}

// Get describes one snapshot.
func (s *Store) Get(id string) (Info, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e, ok := s.entries[id]
	if !ok {
		return Info{}, false
	}
	return e.infoLocked(), true
}

// List describes every snapshot, oldest first.
func (s *Store) List() []Info {
	s.mu.Lock()
	infos := make([]Info, 0, len(s.entries))
	for _, e := range s.entries {
		infos = append(infos, e.infoLocked())
	}
	s.mu.Unlock()
	slices.SortFunc(infos, func(a, b Info) int {
		return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID))
	})
	return infos
}

func (e *entry) infoLocked() Info {
	m := e.manifest
	return Info{
		ID: m.ID, Created: m.Created, Bytes: e.bytes, Layers: describeLayers(m.allLayers()), Base: m.Base,
		Meta: bytes.Clone(m.Meta), Packed: m.Form == formPacked, Err: e.err,
	}
}

// Usage is the number of bytes that count against the quota: the snapshots, and once each layer that they need.
func (s *Store) Usage() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.usageLocked()
}

// Disk measures the store's file system, in bytes. It gives zeros if it can't.
func (s *Store) Disk() (free, total int64) {
	var disk syscall.Statfs_t
	if syscall.Statfs(s.dir, &disk) != nil {
		return 0, 0
	}
	return int64(disk.Bavail) * disk.Bsize, int64(disk.Blocks) * disk.Bsize
}

func (s *Store) usageLocked() (total int64) {
	for _, e := range s.entries {
		total += e.bytes
	}
	for _, d := range s.drafts {
		total += d.reserved
	}
	for _, l := range s.layers {
		if l.snapshots > 0 {
			total += l.Size
		}
	}
	return total
}

// Remove deletes a snapshot, and does nothing if there is none. One that is
// checked out, or is the Base of another, stays without an error; Get shows
// that, and a later Remove finishes.
func (s *Store) Remove(id string) error {
	trash, err := s.unlist(id)
	if err == nil && trash != "" {
		// The rename must be durable before any file goes.
		err = errors.Join(durable.Sync(s.dir), s.step("unlisted"), os.RemoveAll(trash))
	}
	if err != nil {
		return fmt.Errorf("remove snapshot %q: %w", id, err)
	}
	return nil
}

// unlist moves an unused snapshot into the scratch folder and returns its path there.
func (s *Store) unlist(id string) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entries[id]
	for e != nil && e.job != nil {
		job := e.job
		job.cancel()
		s.mu.Unlock()
		<-job.done
		s.mu.Lock()
		e = s.entries[id]
	}
	if s.ctx.Err() != nil {
		return "", ErrClosed
	}
	if e == nil {
		return "", nil
	}
	e.packAt = time.Time{}
	if e.users > 0 || s.isBaseLocked(id) {
		return "", nil
	}
	trash := s.scratchPath()
	if err := os.Rename(s.path(id), trash); err != nil && !errors.Is(err, os.ErrNotExist) {
		return "", err
	}
	delete(s.entries, id)
	s.countLocked(e.manifest, -1)
	return trash, nil
}

func (s *Store) isBaseLocked(id string) bool {
	for _, e := range s.entries {
		if e.manifest.Base == id {
			return true
		}
	}
	return false
}

// findLocked returns a snapshot whose manifest is usable.
func (s *Store) findLocked(id string) (*entry, error) {
	if s.ctx.Err() != nil {
		return nil, ErrClosed
	}
	e, ok := s.entries[id]
	if !ok {
		return nil, fmt.Errorf("%w: %q", ErrNotFound, id)
	}
	return e, e.err
}

// untilClose returns a context that also ends when the store closes.
func (s *Store) untilClose(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	forget := context.AfterFunc(s.ctx, func() { cancel(ErrClosed) })
	return ctx, func() { forget(); cancel(nil) }
}
