package workspace

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/cellblock/cellblock/internal/refusal"
)

const (
	// A file is written beside its place under this prefix, and then renamed.
	draftPrefix = ".~cellblock-"
	maxLinks    = 8
)

// A WriteMode says what happens to a file that is already there.
type WriteMode int

// The modes of writing. Create fails with fs.ErrExist.
const (
	Replace WriteMode = iota
	Create
)

// A draft is a file that does not have its name yet.
type draft struct{ temporary, target string }

// Write saves a file whole or not at all.
func (f *Files) Write(name string, data []byte, mode WriteMode) error {
	return f.write(name, bytes.NewReader(data), int64(len(data)), mode, 0o666)
}

func (f *Files) write(name string, from io.Reader, size int64, mode WriteMode, permissions fs.FileMode) error {
	if mode == Create {
		if err := f.checkFree(name); err != nil {
			return err
		}
	}
	d, replaced, err := f.begin(name, permissions)
	if err != nil {
		return explain(name, err)
	}
	if err = f.w.reserve(max(size, entryBytes) - replaced); err == nil {
		_, err = f.extend(d, io.LimitReader(from, size), true)
	}
	if err == nil {
		err = f.finish(d, mode)
	}
	if err != nil {
		_ = f.root.Remove(d.temporary)
	}
	return explain(name, err)
}

// begin makes an empty draft with the mode and owner of the file that it will
// replace, and says what that file counts for.
func (f *Files) begin(name string, permissions fs.FileMode) (d draft, replaced int64, err error) {
	old, err := f.Stat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return d, 0, err
	case old.IsDir():
		return d, 0, refusal.New(ErrInvalid, "%.300q is a folder", name)
	case old.Mode()&0o200 == 0:
		return d, 0, refusal.New(fs.ErrPermission, "%.300q is read-only", name)
	}
	d.target = f.behindLinks(name)
	folder, _ := path.Split(d.target)
	like, err := f.root.Stat(folder + ".")
	if err != nil {
		return d, 0, explain(path.Dir(name), err)
	}
	d.temporary = folder + draftPrefix + rand.Text()
	file, err := f.root.OpenFile(d.temporary, os.O_CREATE|os.O_EXCL|os.O_WRONLY, permissions|0o600)
	if err != nil {
		return d, 0, err
	}
	if old != nil {
		like, replaced = old, max(old.Size(), entryBytes)
		_ = file.Chmod(old.Mode().Perm()) // some file systems have no modes
	}
	_ = file.Chown(ownerOf(like)) // only root can, and only root needs to
	return d, replaced, file.Close()
}

// behindLinks finds the file that a name stands for, so that saving keeps a link.
func (f *Files) behindLinks(name string) string {
	for range maxLinks {
		target, err := f.root.Readlink(name)
		if err != nil || path.IsAbs(target) {
			break
		}
		folder, _ := path.Split(name)
		name = folder + target // not cleaned, since the folder may be a link too
	}
	return name
}

func (f *Files) extend(d draft, from io.Reader, isLast bool) (fs.FileInfo, error) {
	file, _, err := f.openRegular(d.temporary, os.O_WRONLY|os.O_APPEND)
	if err != nil {
		return nil, err
	}
	if _, err = io.Copy(file, from); err == nil && isLast {
		err = file.Sync()
	}
	info, statErr := file.Stat()
	return info, cmp.Or(err, statErr, file.Close())
}

func (f *Files) finish(d draft, mode WriteMode) error {
	f.w.naming.Lock()
	defer f.w.naming.Unlock()
	if mode == Create {
		if err := f.checkFree(d.target); err != nil {
			return err
		}
	}
	return f.root.Rename(d.temporary, d.target)
}
