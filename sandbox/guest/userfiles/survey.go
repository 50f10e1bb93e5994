package userfiles

import (
	"errors"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/moby/sys/mountinfo"

	"github.com/cellblock/cellblock/sandbox/link"
)

// survey visits all that is beneath the roots, each folder before its contents. It leaves
// out other mounts, such as host folders, and the guest's own files.
func survey(roots []link.Path, visit func(root, path string, info fs.FileInfo) error) error {
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return err
	}
	apart := []string{"/.cellblock", "/run/cellblock"}
	if !isRoot() { // the guest made these, and only root can make them again
		apart = append(apart, "/usr/bin/sudo", "/usr/local/bin/sudo")
	}
	for _, mount := range mounts {
		apart = append(apart, mount.Mountpoint)
	}
	for _, root := range roots {
		if err := filepath.WalkDir(string(root), func(path string, entry fs.DirEntry, err error) error {
			if errors.Is(err, fs.ErrPermission) && entry != nil && isAnothers(entry) {
				return fs.SkipDir // the image's, and the same in every sandbox
			} else if err != nil {
				return unlessMissing(err)
			}
			if path != string(root) && (slices.Contains(apart, path) || slices.Contains(roots, link.Path(path))) {
				if entry.IsDir() {
					return fs.SkipDir
				}
				return nil
			}
			info, err := entry.Info()
			if err != nil {
				return unlessMissing(err)
			}
			return visit(string(root), path, info)
		}); err != nil {
			return err
		}
	}
	return nil
}

func isAnothers(entry fs.DirEntry) bool {
	info, err := entry.Info()
	return err == nil && int(rawStat(info).Uid) != os.Getuid()
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func rawStat(info fs.FileInfo) *syscall.Stat_t { return info.Sys().(*syscall.Stat_t) }

// isFromImage needs no clock, which may differ between nodes. Images keep whole seconds,
// and any change inside sets the time to the nanosecond.
func isFromImage(info fs.FileInfo) bool {
	raw := rawStat(info)
	return raw.Ctim.Nsec == 0 && raw.Ctim == raw.Mtim
}

// A Stamp changes whenever its file does.
type Stamp struct {
	size    int64
	changed syscall.Timespec
}

// Stamps gives what differs from the image beneath the roots. If something can't be read,
// it ends with an empty path.
func Stamps(roots []link.Path) iter.Seq2[string, Stamp] {
	return func(yield func(string, Stamp) bool) {
		if err := survey(roots, func(_, path string, info fs.FileInfo) error {
			if !isFromImage(info) && !yield(path, Stamp{info.Size(), rawStat(info).Ctim}) {
				return errEnough
			}
			return nil
		}); err != nil && !errors.Is(err, errEnough) {
			yield("", Stamp{})
		}
	}
}

var errEnough = errors.New("no more is wanted")
