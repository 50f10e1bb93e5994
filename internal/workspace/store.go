// Package workspace keeps tenants' named folders, which outlive sessions, and
// reaches into them safely while sandboxed code changes them. It is the server's
// own package.
//
// On disk a workspace is TENANT/NAME/workspace.json and TENANT/NAME/files, where
// TENANT is a hash of the tenant's name. Sandboxes see only the files.
package workspace

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cellblock/cellblock/internal/refusal"
)

const (
	// Default names the workspace that is made on first use.
	Default = "default"

	formatVersion = 1
	maxPerTenant  = 1000
	recordFile    = "workspace.json"
	trashFolder   = "trash"
)

// The kinds of refusal, besides fs.ErrNotExist and fs.ErrExist.
var (
	ErrInvalid = errors.New("invalid request")
	ErrQuota   = errors.New("over quota")
)

var (
	validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$`)
	notInName = regexp.MustCompile(`[^A-Za-z0-9]+`)
)

// Options configure a Store. Zero means no limit.
type Options struct {
	// QuotaBytes bounds each workspace.
	QuotaBytes int64
	// TenantBytes, if set, bounds uploads to all of a tenant's workspaces together.
	TenantBytes func(tenant string) int64
	Log         *slog.Logger
	// IsShared says that other gateways use the folder too. IsOff refuses every
	// workspace, for a node of a cluster that has no such folder.
	IsShared, IsOff bool
}

// A Store holds every tenant's workspaces.
type Store struct {
	dir     string
	options Options
	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	tasks   sync.WaitGroup

	changing sync.Mutex // held while a workspace is made or removed
	mu       sync.Mutex // guards tenants and the start of tasks; never held during I/O
	tenants  map[string]map[string]*Workspace
}

type record struct {
	Version    int       `json:"version"`
	Tenant     string    `json:"tenant"`
	Name       string    `json:"name"`
	Created    time.Time `json:"created"`
	QuotaBytes int64     `json:"quota_bytes,omitempty"`
	// Folder is a user's own, in place of files.
	Folder string `json:"folder,omitempty"`
}

// A Workspace is one named folder.
type Workspace struct {
	store  *Store
	record record
	meter  meter

	naming sync.Mutex // makes finding a name free and taking it one step
}

// Info describes a workspace.
type Info struct {
	Name       string    `json:"name"`
	Created    time.Time `json:"created"`
	QuotaBytes int64     `json:"quota_bytes"`
	UsedBytes  int64     `json:"used_bytes"`
	IsExternal bool      `json:"external"`
}

// Open reads the workspaces in dir, and measures them in the background.
func Open(dir string, options Options) (*Store, error) {
	options.Log = cmp.Or(options.Log, slog.Default())
	s := &Store{dir: dir, options: options, tenants: map[string]map[string]*Workspace{}}
	if err := os.MkdirAll(filepath.Join(dir, trashFolder), 0o700); err != nil {
		return nil, err
	}
	if options.IsShared && !options.IsOff {
		if err := checkLocks(dir); err != nil {
			return nil, err
		}
	}
	paths, err := fs.Glob(os.DirFS(dir), "*/*/"+recordFile)
	if err != nil {
		return nil, err
	}
	var all []*Workspace
	for _, path := range paths {
		if strings.HasPrefix(path, trashFolder+"/") {
			continue
		}
		r, err := readRecord(filepath.Join(dir, path))
		if err != nil {
			return nil, err
		}
		all = append(all, s.add(r))
	}
	leftovers, err := os.ReadDir(filepath.Join(dir, trashFolder))
	if err != nil {
		return nil, err
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.inBackground(func() {
		for _, w := range all {
			w.measure()
		}
		for _, entry := range leftovers {
			if err := removeAll(filepath.Join(dir, trashFolder, entry.Name())); err != nil {
				options.Log.Warn("a deleted workspace left files behind", "error", err)
			}
		}
	})
	return s, nil
}

func readRecord(path string) (r record, err error) {
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &r)
	}
	if err != nil {
		return r, fmt.Errorf("read %s: %w", path, err)
	}
	if r.Version > formatVersion {
		return r, fmt.Errorf("%s has format version %d, and this Cellblock reads up to %d", path, r.Version, formatVersion)
	}
	return r, nil
}

// Close stops measuring.
func (s *Store) Close() error {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.tasks.Wait()
	return nil
}

func (s *Store) inBackground(task func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() == nil {
		s.tasks.Go(task)
	}
}

func (s *Store) add(r record) *Workspace {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tenants[r.Tenant] == nil {
		s.tenants[r.Tenant] = map[string]*Workspace{}
	}
	if w := s.tenants[r.Tenant][r.Name]; w != nil && w.record.Created.Equal(r.Created) {
		return w
	}
	w := &Workspace{store: s, record: r}
	s.tenants[r.Tenant][r.Name] = w
	return w
}

func (s *Store) find(tenant, name string) *Workspace {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tenants[tenant][name]
}

// List returns a tenant's workspaces by name.
func (s *Store) List(tenant string) []*Workspace {
	s.reread(tenant, "*")
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.tenants[tenant]), func(a, b *Workspace) int { return cmp.Compare(a.record.Name, b.record.Name) })
}

// Get finds a workspace. Default is made if it is missing.
func (s *Store) Get(tenant, name string) (*Workspace, error) {
	if s.options.IsOff {
		return nil, errOff
	}
	s.reread(tenant, name)
	if w := s.find(tenant, name); w != nil {
		return w, nil
	}
	if name != Default {
		return nil, errMissing(name)
	}
	return s.ensure(record{Tenant: tenant, Name: name})
}

func errMissing(name string) error {
	return refusal.New(fs.ErrNotExist, "there is no workspace %.80q; POST /v1/workspaces makes one", name)
}

// Create makes an empty workspace. A quota of zero is the store's.
func (s *Store) Create(tenant, name string, quotaBytes int64) (*Workspace, error) {
	most := s.options.QuotaBytes
	s.reread(tenant, name)
	switch {
	case s.options.IsOff:
		return nil, errOff
	case !validName.MatchString(name):
		return nil, refusal.New(ErrInvalid, "a workspace's name has up to 64 letters, digits, '_', '.' and '-', and starts with a letter or digit; %.80q does not", name)
	case quotaBytes < 0:
		return nil, refusal.New(ErrInvalid, "a quota can't be negative")
	case most > 0 && quotaBytes > most:
		return nil, refusal.New(ErrInvalid, "this gateway allows a workspace at most %d bytes", most)
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	if s.find(tenant, name) != nil {
		return nil, refusal.New(fs.ErrExist, "there is already a workspace %q", name)
	}
	return s.createLocked(record{Tenant: tenant, Name: name, QuotaBytes: quotaBytes})
}

// Adopt makes a folder of the user's own a workspace, without a quota. The name
// follows from the path, so the same folder is always the same workspace.
func (s *Store) Adopt(tenant, folder string) (*Workspace, error) {
	stem := strings.Trim(notInName.ReplaceAllString(filepath.Base(folder), "-"), "-")
	name := cmp.Or(stem[:min(len(stem), 40)], "folder") + "-" + digest(folder)[:10]
	w, err := s.ensure(record{Tenant: tenant, Name: name, Folder: folder})
	if err == nil && w.record.Folder != folder {
		return nil, refusal.New(fs.ErrExist, "the name %q, which %s would get, belongs to another workspace", name, folder)
	}
	return w, err
}

func (s *Store) ensure(r record) (*Workspace, error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	if w := s.find(r.Tenant, r.Name); w != nil {
		return w, nil
	}
	return s.createLocked(r)
}

// createLocked builds the workspace in the trash, so a crash leaves none half-made.
func (s *Store) createLocked(r record) (*Workspace, error) {
	if len(s.List(r.Tenant)) >= maxPerTenant {
		return nil, refusal.New(ErrQuota, "the tenant is at its limit of %d workspaces", maxPerTenant)
	}
	r.Version, r.Created = formatVersion, time.Now().UTC()
	data, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	draft, home := s.trashPath(), s.home(r)
	defer os.RemoveAll(draft)
	if err := cmp.Or(os.MkdirAll(filepath.Join(draft, "files"), 0o755), os.MkdirAll(filepath.Dir(home), 0o700)); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(draft, recordFile), os.O_CREATE|os.O_WRONLY|os.O_SYNC, 0o600)
	if err != nil {
		return nil, err
	}
	_, err = file.Write(data)
	if err = cmp.Or(err, file.Close()); err == nil {
		err = os.Rename(draft, home)
	}
	if errors.Is(err, fs.ErrExist) {
		return nil, refusal.New(fs.ErrExist, "another node has just made the workspace %q", r.Name)
	}
	if err != nil {
		return nil, err
	}
	return s.add(r), nil
}

// Delete removes a workspace and its files. An adopted folder is only forgotten.
func (s *Store) Delete(tenant, name string) error {
	s.reread(tenant, name)
	trash, err := s.discard(tenant, name)
	if err != nil {
		return err
	}
	return removeAll(trash)
}

func (s *Store) discard(tenant, name string) (trash string, err error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	w, trash := s.find(tenant, name), s.trashPath()
	if w == nil {
		return "", errMissing(name)
	}
	if err := os.Rename(s.home(w.record), trash); err != nil {
		return "", err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.tenants[tenant], name)
	return trash, nil
}

// Path is a workspace's folder on the host.
func (s *Store) Path(tenant, name string) (string, error) {
	w, err := s.Get(tenant, name)
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(w.folder()); err != nil {
		return "", w.errGone()
	}
	return w.folder(), nil
}

func (s *Store) home(r record) string { return filepath.Join(s.dir, digest(r.Tenant)[:32], r.Name) }
func (s *Store) trashPath() string    { return filepath.Join(s.dir, trashFolder, rand.Text()) }

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

func (w *Workspace) folder() string {
	return cmp.Or(w.record.Folder, filepath.Join(w.store.home(w.record), "files"))
}

func (w *Workspace) errGone() error {
	return refusal.New(fs.ErrNotExist, "the folder of the workspace %q has been moved or removed", w.record.Name)
}

// Info describes the workspace as last measured, and has it measured again if
// that is due.
func (w *Workspace) Info() Info {
	w.measureSoon()
	return Info{w.record.Name, w.record.Created, w.quota(), w.meter.used.Load(), w.record.Folder != ""}
}

// removeAll also removes folders that code has closed to their owner.
func removeAll(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	_ = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = root.Chmod(name, 0o700)
		}
		return nil // the removal says what is still in the way
	})
	return os.RemoveAll(dir)
}
