package userfiles

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/link"
)

const maxMembers = 1_000_000

// A member is one entry of an archive. A file with a target is a hard link.
type member struct {
	name, target string
	mode         fs.FileMode
	modified     time.Time
	content      io.Reader
}

// A stage is a fresh folder that an archive is unpacked in. Each entry's parents
// are folders that the stage made itself, so none is written through a link.
type stage struct {
	root    *os.Root
	count   int
	sizes   map[string]int64  // of all but folders, as they were made
	folders map[string]member // their modes and times are set last; a zero mode marks an implied one
}

func newStage(dir string) (*stage, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	return &stage{root: root, sizes: map[string]int64{}, folders: map[string]member{}}, err
}

func (s *stage) add(m member) error {
	if !filepath.IsLocal(m.name) {
		return Refuse(link.CauseInvalid, "the archive's entry %.200q would be outside the folder", m.name)
	}
	if m.name = filepath.Clean(m.name); m.name == "." {
		return nil
	}
	if s.count++; s.count > maxMembers {
		return Refuse(link.CauseInvalid, "the archive has over %d entries", maxMembers)
	}
	if m.mode.IsDir() {
		err := s.makeFolder(m.name)
		s.folders[m.name] = member{mode: m.mode, modified: m.modified}
		return err
	}
	if _, isFolder := s.folders[m.name]; isFolder {
		return Refuse(link.CauseInvalid, "the archive has %.200q both as a folder and as a file", m.name)
	}
	if err := s.makeFolder(filepath.Dir(m.name)); err != nil {
		return err
	}
	size, err := s.create(m)
	if errors.Is(err, fs.ErrExist) { // a later entry replaces an earlier one
		if err = s.root.Remove(m.name); err == nil {
			size, err = s.create(m)
		}
	}
	if err == nil {
		s.sizes[m.name] = size
		setTime(filepath.Join(s.root.Name(), m.name), m.modified)
	}
	return err
}

func (s *stage) makeFolder(name string) error {
	if _, made := s.folders[name]; made || name == "." {
		return nil
	}
	if err := s.makeFolder(filepath.Dir(name)); err != nil {
		return err
	}
	s.folders[name] = member{}
	err := s.root.Mkdir(name, 0o755)
	if errors.Is(err, fs.ErrExist) {
		return Refuse(link.CauseInvalid, "the archive has entries beneath %.200q, which is a link or a file", name)
	}
	return err
}

func (s *stage) create(m member) (size int64, err error) {
	switch {
	case m.mode.Type() == fs.ModeSymlink:
		return int64(len(m.target)), s.root.Symlink(m.target, m.name)
	case m.target != "":
		original, err := s.root.Lstat(m.target)
		if err != nil {
			return 0, Refuse(link.CauseInvalid, "the archive's entry %.200q is a hard link to a file outside it", m.name)
		}
		return original.Size(), s.root.Link(m.target, m.name)
	}
	file, err := s.root.OpenFile(m.name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return 0, err
	}
	size, err = copyLarge(file, m.content)
	return size, errors.Join(err, file.Chmod(m.mode.Perm()), file.Close())
}

// setTime does its best: an archive's odd time should not cost its files.
func setTime(path string, modified time.Time) {
	if at, err := unix.TimeToTimespec(modified); err == nil {
		_ = unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW)
	}
}

func (s *stage) isWhole() bool {
	for name, size := range s.sizes {
		if info, err := s.root.Lstat(name); err != nil || info.Size() != size {
			return false
		}
	}
	for name := range s.folders {
		if _, err := s.root.Lstat(name); err != nil {
			return false
		}
	}
	return true
}

// moveInto merges the stage with target, unless any of it is in the way.
func (s *stage) moveInto(target string) error {
	if !s.isWhole() {
		return errDisturbed
	}
	mayWrite := func(_, to string) error {
		if err := unix.Access(filepath.Dir(to), unix.W_OK); err != nil {
			return &fs.PathError{Op: "write", Path: filepath.Dir(to), Err: err}
		}
		return nil
	}
	for _, step := range []func(from, to string) error{mayWrite, os.Rename} {
		if err := merge(s.root.Name(), target, step); err != nil {
			return err
		}
	}
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(s.folders))) {
		if folder := s.folders[name]; folder.mode != 0 {
			setTime(filepath.Join(target, name), folder.modified)
			_ = os.Chmod(filepath.Join(target, name), folder.mode.Perm()) // it may be the image's
		}
	}
	return nil
}

func merge(fromDir, toDir string, move func(from, to string) error) error {
	entries, err := os.ReadDir(fromDir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		from, to := filepath.Join(fromDir, entry.Name()), filepath.Join(toDir, entry.Name())
		old, err := os.Lstat(to)
		switch {
		case err == nil && old.IsDir() != entry.IsDir():
			err = Refuse(link.CauseConflict, "the archive has a %s where %.200q is a %s", typeOf(entry.Type()), to, typeOf(old.Mode()))
		case err == nil && old.IsDir():
			err = merge(from, to, move)
		default:
			err = move(from, to)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
