package workspace

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/cellblock/cellblock/internal/refusal"
)

// MaxEntries bounds a listing, and the copy of a folder.
const MaxEntries = 100_000

// Files are a workspace's, named by clean relative paths with "." for the top.
// No link leads out of the workspace, and nothing but files and folders is read.
type Files struct {
	w    *Workspace
	root *os.Root
}

// Open gives access to the workspace's files, until they are closed.
func (w *Workspace) Open() (*Files, error) {
	root, err := os.OpenRoot(w.folder())
	if err != nil {
		return nil, w.errGone()
	}
	return &Files{w, root}, nil
}

// Files opens a workspace by its name.
func (s *Store) Files(tenant, name string) (*Files, error) {
	w, err := s.Get(tenant, name)
	if err != nil {
		return nil, err
	}
	return w.Open()
}

// Close ends the access.
func (f *Files) Close() error { return f.root.Close() }

// explain words an error by the path that the caller gave, never by the host's.
func explain(name string, err error) error {
	var number syscall.Errno
	switch {
	case err == nil || refusal.Is(err):
		return err
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR):
		return refusal.New(fs.ErrNotExist, "there is no file or folder %.300q", name)
	case refusal.IsDiskFull(err):
		return refusal.New(ErrQuota, "the gateway's disk has no room for %.300q", name)
	case errors.As(err, &number):
		kind := error(number)
		if slices.Contains([]syscall.Errno{syscall.ENAMETOOLONG, syscall.EINVAL, syscall.ELOOP, syscall.EISDIR, syscall.ENXIO}, number) {
			kind = ErrInvalid
		}
		return refusal.New(kind, "%.300q: %v", name, number)
	}
	// os.Root's one error of its own has no exported name.
	return refusal.New(fs.ErrPermission, "%.300q is behind a link that is absolute or leads out of the workspace", name)
}

func checkKind(name string, info fs.FileInfo) error {
	if !info.IsDir() && !info.Mode().IsRegular() {
		return refusal.New(ErrInvalid, "%.300q is neither a file nor a folder", name)
	}
	return nil
}

// Stat describes a file or folder, through any links.
func (f *Files) Stat(name string) (fs.FileInfo, error) {
	info, err := f.root.Stat(name)
	if err != nil {
		return nil, explain(name, err)
	}
	return info, checkKind(name, info)
}

// Read opens a regular file.
func (f *Files) Read(name string) (*os.File, fs.FileInfo, error) {
	return f.openRegular(name, os.O_RDONLY)
}

// openRegular checks what it has opened, since a name can become a FIFO at any time.
func (f *Files) openRegular(name string, flags int) (*os.File, fs.FileInfo, error) {
	file, err := f.root.OpenFile(name, flags|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, nil, explain(name, err)
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = cmp.Or(checkKind(name, info), refusal.New(ErrInvalid, "%.300q is a folder", name))
	}
	if err != nil {
		_ = file.Close()
		return nil, nil, explain(name, err)
	}
	return file, info, nil
}

// An Entry is a file or folder in a listing.
type Entry struct {
	Name string
	Info fs.FileInfo
}

// List returns a folder's entries by name, without those that can't be opened by it.
func (f *Files) List(name string) (entries []Entry, err error) {
	folder, err := f.root.OpenFile(name, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, explain(name, err)
	}
	defer folder.Close()
	names, err := folder.Readdirnames(MaxEntries + 1)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, explain(name, err)
	}
	if len(names) > MaxEntries {
		return nil, refusal.New(ErrInvalid, "%.300q has over %d entries, which is too many to list", name, MaxEntries)
	}
	slices.Sort(names)
	for _, entry := range names {
		if info, err := f.Stat(path.Join(name, entry)); err == nil && utf8.ValidString(entry) && !strings.HasPrefix(entry, draftPrefix) {
			entries = append(entries, Entry{entry, info})
		}
	}
	return entries, nil
}

// MakeFolder makes a folder, or fails with fs.ErrExist.
func (f *Files) MakeFolder(name string) error {
	if err := f.checkFree(name); err != nil {
		return err
	}
	if err := f.w.reserve(entryBytes); err != nil {
		return err
	}
	if err := f.root.Mkdir(name, 0o777); err != nil {
		return explain(name, err)
	}
	if parent, err := f.root.Stat(path.Dir(name)); err == nil {
		uid, gid := ownerOf(parent)
		_ = f.root.Lchown(name, uid, gid) // only root can, and only root needs to
	}
	return nil
}

func ownerOf(info fs.FileInfo) (uid, gid int) {
	stat := info.Sys().(*syscall.Stat_t)
	return int(stat.Uid), int(stat.Gid)
}

func (f *Files) checkFree(name string) error {
	if _, err := f.root.Lstat(name); err == nil {
		return refusal.New(fs.ErrExist, "%.300q already exists", name)
	}
	return nil
}

// Rename moves a file or folder, or fails with fs.ErrExist.
func (f *Files) Rename(from, to string) error {
	if from == "." || strings.HasPrefix(to, from+"/") {
		return refusal.New(ErrInvalid, "a folder can't be moved into itself")
	}
	f.w.naming.Lock()
	defer f.w.naming.Unlock()
	if _, err := f.root.Lstat(from); err != nil {
		return explain(from, err)
	}
	if err := f.checkFree(to); err != nil {
		return err
	}
	return explain(to, f.root.Rename(from, to))
}

// Remove deletes a file, a link, or a folder with all that it holds.
func (f *Files) Remove(name string) error {
	if name == "." {
		return refusal.New(ErrInvalid, "the workspace's top folder can't be deleted")
	}
	if _, err := f.root.Lstat(name); err != nil {
		return explain(name, err)
	}
	defer f.w.noteRemoval()
	return explain(name, f.root.RemoveAll(name))
}

// Copy copies a file or folder. A copy that fails leaves nothing.
func (f *Files) Copy(from, to string, mode WriteMode) error {
	if from == "." || strings.HasPrefix(to, from+"/") {
		return refusal.New(ErrInvalid, "a folder can't be copied into itself")
	}
	info, err := f.Stat(from)
	if err != nil {
		return err
	}
	return f.copy(from, to, info, mode, new(MaxEntries))
}

func (f *Files) copy(from, to string, info fs.FileInfo, mode WriteMode, budget *int) error {
	if *budget--; *budget < 0 || strings.Count(to, "/") > maxDepth {
		return refusal.New(ErrInvalid, "the folder has over %d entries or %d levels, which is too much to copy", MaxEntries, maxDepth)
	}
	if !info.IsDir() {
		file, info, err := f.Read(from)
		if err != nil {
			return err
		}
		defer file.Close()
		return f.write(to, file, info.Size(), mode, info.Mode().Perm())
	}
	entries, err := f.List(from)
	if err == nil {
		err = f.MakeFolder(to)
	}
	if err != nil {
		return err
	}
	for _, entry := range entries {
		source, target := path.Join(from, entry.Name), path.Join(to, entry.Name)
		if link, linkErr := f.root.Readlink(source); linkErr == nil {
			err = explain(target, f.root.Symlink(link, target))
		} else {
			err = f.copy(source, target, entry.Info, Create, budget)
		}
		if err != nil {
			_ = f.Remove(to) // the first failure is the one to report
			return err
		}
	}
	return nil
}
