package workspace

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/internal/refusal"
)

const (
	// A workspace in use is measured after each rest, which is long enough to keep
	// measuring to a twentieth of a core.
	minRest    = time.Second
	restFactor = 20
	// entryBytes is the least that anything counts for, so that a quota also
	// bounds the number of files.
	entryBytes = 4096
	maxDepth   = 256
)

var errTooDeep = errors.New("its folders are nested too deeply")

type meter struct {
	used      atomic.Int64
	due       atomic.Int64 // Unix nanoseconds
	isPending atomic.Bool
	walking   sync.Mutex
}

func (w *Workspace) quota() int64 {
	own, most := w.record.QuotaBytes, w.store.options.QuotaBytes
	switch {
	case w.record.Folder != "":
		return 0
	case own == 0 || (most > 0 && own > most):
		return most
	}
	return own
}

// OverQuota answers from memory. Asking is what keeps a workspace measured, so
// one that nobody uses costs nothing.
func (s *Store) OverQuota(tenant, name string) (limit, used int64, over bool) {
	w := s.find(tenant, name)
	if w == nil {
		return 0, 0, false
	}
	info := w.Info()
	return info.QuotaBytes, info.UsedBytes, info.QuotaBytes > 0 && info.UsedBytes > info.QuotaBytes
}

// Bytes is the size of all of a tenant's workspaces, as last measured.
func (s *Store) Bytes(tenant string) (total int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.tenants[tenant] {
		total += w.meter.used.Load()
	}
	return total
}

func (w *Workspace) isDue() bool {
	return w.record.Folder == "" && time.Now().UnixNano() >= w.meter.due.Load()
}

func (w *Workspace) measureSoon() {
	if w.isDue() && w.meter.isPending.CompareAndSwap(false, true) {
		w.store.inBackground(func() {
			defer w.meter.isPending.Store(false)
			w.measure()
		})
	}
}

// noteRemoval lets the room be used at once. A walk under way may have counted what is gone.
func (w *Workspace) noteRemoval() {
	w.meter.walking.Lock()
	defer w.meter.walking.Unlock()
	w.meter.due.Store(0)
}

// measure walks the workspace, if that is due.
func (w *Workspace) measure() {
	w.meter.walking.Lock()
	defer w.meter.walking.Unlock()
	if !w.isDue() {
		return
	}
	began, count := time.Now(), tally{ctx: w.store.ctx, linked: map[uint64]bool{}}
	if err := count.addFolder(unix.AT_FDCWD, w.folder(), 0); w.store.ctx.Err() != nil {
		return
	} else if errors.Is(err, fs.ErrPermission) || errors.Is(err, errTooDeep) {
		// Anything could be hidden there, so it counts as over quota and growing.
		count.bytes = max(count.bytes, w.quota(), w.meter.used.Load()) + 1
	} else if err != nil {
		w.store.options.Log.Warn("a workspace could not be measured", "workspace", w.record.Name, "error", err)
		count.bytes = max(count.bytes, w.meter.used.Load())
	}
	w.meter.used.Store(count.bytes)
	w.meter.due.Store(time.Now().Add(max(minRest, restFactor*time.Since(began))).UnixNano())
}

// reserve counts bytes that the host is about to add, if there is room.
func (w *Workspace) reserve(bytes int64) error {
	if w.record.Folder != "" {
		return nil
	}
	w.measure()
	used, tenantMost := w.meter.used.Add(bytes), int64(0)
	if limit := w.store.options.TenantBytes; limit != nil {
		tenantMost = limit(w.record.Tenant)
	}
	var err error
	switch {
	case bytes <= 0:
	case w.quota() > 0 && used > w.quota():
		err = refusal.New(ErrQuota, "the workspace %q has %d bytes in use, and %d more would pass its quota of %d; delete files first", w.record.Name, used-bytes, bytes, w.quota())
	case tenantMost > 0 && w.store.Bytes(w.record.Tenant) > tenantMost:
		err = refusal.New(ErrQuota, "%d more bytes would pass the tenant's storage quota of %d; delete files first", bytes, tenantMost)
	}
	if err != nil {
		w.meter.used.Add(-bytes)
	}
	return err
}

// A tally adds up the disk that a tree takes. It follows no link and opens only folders.
type tally struct {
	ctx    context.Context
	bytes  int64
	linked map[uint64]bool // inodes with several names, which count once
}

func (t *tally) addFolder(parent int, name string, depth int) error {
	if depth > maxDepth {
		return errTooDeep
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return unlessChanged(err)
	}
	folder := os.NewFile(uintptr(fd), name)
	defer folder.Close()
	for t.ctx.Err() == nil {
		names, err := folder.Readdirnames(1024)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return unlessChanged(err)
		}
		for _, name := range names {
			if err := t.addEntry(fd, name, depth); err != nil {
				return err
			}
		}
	}
	return t.ctx.Err()
}

func (t *tally) addEntry(parent int, name string, depth int) error {
	var stat unix.Stat_t
	if err := unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return unlessChanged(err)
	}
	size := max(stat.Blocks*512, entryBytes)
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		t.bytes += size
		return t.addFolder(parent, name, depth+1)
	}
	isAbandoned := strings.HasPrefix(name, draftPrefix) && time.Since(time.Unix(stat.Ctim.Unix())) > 2*uploadPatience
	if isAbandoned && unix.Unlinkat(parent, name, 0) == nil {
		return nil
	}
	if stat.Nlink > 1 {
		if t.linked[stat.Ino] {
			size = entryBytes
		}
		t.linked[stat.Ino] = true
	}
	t.bytes += size
	return nil
}

// unlessChanged drops the errors of an entry that was removed or replaced meanwhile.
func unlessChanged(err error) error {
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return nil
	}
	return err
}
