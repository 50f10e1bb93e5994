package workspace

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/cellblock/cellblock/internal/refusal"
)

const (
	maxTrashNameBytes = 200
	maxTrashTries     = 10_000
)

// Discard is Remove, but what is in a user's own folder goes to the desktop's
// trash, laid out as freedesktop.org says. It is never copied, so that takes a
// trash on the same file system.
func (f *Files) Discard(name string) error {
	folder := f.w.record.Folder
	if folder == "" || name == "." {
		return f.Remove(name)
	}
	if _, err := f.root.Lstat(name); err != nil {
		return explain(name, err)
	}
	parent, err := f.root.OpenFile(path.Dir(name), os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return explain(name, err)
	}
	defer parent.Close()
	defer f.w.noteRemoval()
	for _, t := range trashesOf(folder) {
		if err = t.take(parent, filepath.Join(folder, name)); err == nil {
			return nil
		}
	}
	var number syscall.Errno
	_ = errors.As(err, &number) // the rest of the error has the host's paths
	return refusal.New(fs.ErrPermission, "%.300q was not deleted, since no trash can take it (%v); rm in a terminal deletes for good", name, cmp.Or(number, syscall.EPERM))
}

// A trash is a folder in top. Code may be able to change it, so no link is followed out of top.
type trash struct{ top, name string }

// trashesOf lists the user's own, that of the folder's disk, and one in the folder itself.
func trashesOf(folder string) (trashes []trash) {
	data := os.Getenv("XDG_DATA_HOME")
	if home, err := os.UserHomeDir(); err == nil && !filepath.IsAbs(data) {
		data = filepath.Join(home, ".local", "share")
	}
	if filepath.IsAbs(data) && os.MkdirAll(data, 0o700) == nil {
		trashes = append(trashes, trash{data, "Trash"})
	}
	top := folder
	for top != "/" && deviceOf(filepath.Dir(top)) == deviceOf(folder) {
		top = filepath.Dir(top)
	}
	name := ".Trash-" + strconv.Itoa(os.Geteuid())
	return append(trashes, trash{top, name}, trash{folder, name})
}

func deviceOf(folder string) uint64 {
	var stat syscall.Stat_t
	_ = syscall.Stat(folder, &stat) // zero is no device's
	return stat.Dev
}

// take moves an entry of parent, whose whole path is original, into the trash.
func (t trash) take(parent *os.File, original string) error {
	root, err := os.OpenRoot(t.top)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := cmp.Or(root.MkdirAll(t.name+"/files", 0o700), root.MkdirAll(t.name+"/info", 0o700)); err != nil {
		return err
	}
	info, err := root.Lstat(t.name)
	if err != nil {
		return err
	}
	if uid, _ := ownerOf(info); uid != os.Geteuid() || !info.IsDir() {
		return syscall.EPERM
	}
	files, err := root.OpenFile(t.name+"/files", os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer files.Close()
	name, err := t.claim(root, original)
	if err != nil {
		return err
	}
	if err = syscall.Renameat(int(parent.Fd()), filepath.Base(original), int(files.Fd()), name); err != nil {
		_ = root.Remove(t.notePath(name)) // the first failure is the one to report
	}
	return err
}

func (t trash) notePath(name string) string { return t.name + "/info/" + name + ".trashinfo" }

// claim takes a free name in the trash, by writing the note that lets a file manager restore it.
func (t trash) claim(root *os.Root, original string) (string, error) {
	stem := filepath.Base(original)
	stem = strings.ToValidUTF8(stem[max(0, len(stem)-maxTrashNameBytes):], "")
	if t.name != "Trash" { // a disk may be mounted elsewhere next time
		original, _ = filepath.Rel(t.top, original)
	}
	for number := range maxTrashTries {
		name := stem
		if number > 0 {
			name = fmt.Sprintf("%s.%d%s", strings.TrimSuffix(stem, path.Ext(stem)), number+1, path.Ext(stem))
		}
		if _, err := root.Lstat(t.name + "/files/" + name); err == nil {
			continue
		}
		note, err := root.OpenFile(t.notePath(name), os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
		if errors.Is(err, fs.ErrExist) {
			continue
		} else if err != nil {
			return "", err
		}
		_, err = fmt.Fprintf(note, "[Trash Info]\nPath=%s\nDeletionDate=%s\n", (&url.URL{Path: original}).EscapedPath(), time.Now().Format("2006-01-02T15:04:05"))
		return name, cmp.Or(err, note.Close())
	}
	return "", syscall.EEXIST
}
