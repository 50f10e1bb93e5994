package userfiles

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/cellblock/cellblock/sandbox/link"
)

// lastTime is the last second that JSON can hold.
const lastTime = 253402300799

func typeOf(mode fs.FileMode) string {
	switch mode.Type() {
	case 0:
		return link.TypeFile
	case fs.ModeDir:
		return link.TypeDirectory
	case fs.ModeSymlink:
		return link.TypeSymlink
	}
	return link.TypeOther
}

func describe(path string, info fs.FileInfo) link.Entry {
	entry := link.Entry{
		Path: link.Path(path), Type: typeOf(info.Mode()), Size: info.Size(), Mode: uint32(info.Mode().Perm()),
		Modified: time.Unix(min(max(info.ModTime().Unix(), 0), lastTime), int64(info.ModTime().Nanosecond())).UTC(),
	}
	if raw, ok := info.Sys().(*syscall.Stat_t); ok {
		entry.UID, entry.GID = raw.Uid, raw.Gid
		entry.Owner, entry.Group = users.nameOf(raw.Uid), groups.nameOf(raw.Gid)
	}
	if entry.Type == link.TypeSymlink {
		target, _ := os.Readlink(path)
		entry.Target = link.Path(target)
		if info, err := os.Stat(path); err == nil {
			resolved, _ := filepath.EvalSymlinks(path) // some in /proc lead to no path
			entry.TargetType, entry.Resolved = typeOf(info.Mode()), link.Path(resolved)
			entry.Metadata = metadataOf(resolved) // as an upload to the link would set it
		}
	} else {
		entry.Metadata = metadataOf(path)
	}
	return entry
}

func stat(path string) (link.Entry, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return link.Entry{}, err
	}
	return describe(path, info), nil
}

// statFolder describes a folder that can be read, through any links.
func statFolder(path string) (link.Entry, error) {
	info, err := os.Stat(path)
	if err != nil {
		return link.Entry{}, err
	}
	if !info.IsDir() {
		return link.Entry{}, Refuse(link.CauseConflict, "it is not a folder")
	}
	folder, err := os.Open(path + "/")
	if err != nil {
		return link.Entry{}, err
	}
	return describe(path, info), folder.Close()
}

func (w *Worker) beginFolder(path string) error {
	folder, err := statFolder(path)
	if err != nil {
		return err
	}
	return w.begin(folder)
}

// walk visits all that is beneath root, by name, and follows no link but root.
// A folder that can't be read is visited again with the error.
func walk(root string, visit func(path, name string, entry fs.DirEntry, err error) error) error {
	root = strings.TrimSuffix(root, "/") + "/"
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case path == root:
			return err
		case !strings.HasPrefix(entry.Name(), stagePrefix) && path != "/tmp/.cellblock":
			return visit(path, path[len(root):], entry, err)
		case entry.IsDir():
			return fs.SkipDir
		}
		return nil
	})
}

func (w *Worker) list(root string, depth, limit int) error {
	if err := w.beginFolder(root); err != nil {
		return err
	}
	return w.send(func(body io.Writer) error {
		return walk(root, func(path, name string, found fs.DirEntry, err error) error {
			if err != nil {
				return nil // the folder itself is listed already
			}
			entry, err := stat(path)
			if err != nil {
				return nil // it has just gone
			}
			if limit--; limit < 0 {
				return fs.SkipAll
			}
			if err = link.WriteJSON(body, entry); err == nil && found.IsDir() && strings.Count(name, "/")+1 >= depth {
				return fs.SkipDir
			}
			return err
		})
	})
}

func move(from, to string, mayReplace bool) error {
	if _, err := os.Lstat(from); err != nil || from == to {
		return err
	}
	if _, err := os.Lstat(to); err == nil && !mayReplace {
		return &fs.PathError{Op: "move", Path: to, Err: syscall.EEXIST}
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	return os.Rename(from, to)
}

func (w *Worker) remove(path string, withContents bool) error {
	for _, kept := range []string{w.resolve(""), w.Home, "/tmp"} {
		if strings.HasPrefix(kept+"/", strings.TrimSuffix(path, "/")+"/") {
			return Refuse(link.CauseDenied, "the session needs this folder; remove what is in it")
		}
	}
	if _, err := os.Lstat(path); err != nil {
		return err
	}
	if withContents {
		return os.RemoveAll(path)
	}
	return os.Remove(path)
}
