package sandbox

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"gvisor.dev/gvisor/pkg/erofs"

	"github.com/cellblock/cellblock/sandbox/link"
)

const (
	maxWritablePaths = 4096
	maxImageDepth    = 256
)

// SharedMemory is the one place whose files count as memory.
const SharedMemory = "/dev/shm"

// madeAtStart are the user's places that an image need not have.
var madeAtStart = []string{workspace, "/home/user", SharedMemory}

// PrivatePaths lists the places beneath which user code can change the sandbox's own files.
// Host folders are not among them.
func (s *Sandbox) PrivatePaths() ([]link.Path, error) {
	image := s.host.RootFS(s.record.Spec)
	found, isKnown := s.host.writable.Load(image)
	if !isKnown {
		paths, err := writableIn(image)
		if err != nil {
			return nil, fmt.Errorf("find what the user can write to in the image: %w", err)
		}
		found, _ = s.host.writable.LoadOrStore(image, paths)
	}
	var private []link.Path
	for _, place := range slices.Concat(madeAtStart, found.([]string)) {
		if !slices.Contains(s.record.Spec.Options.slots(), place) {
			private = append(private, link.Path(place))
		}
	}
	return private, nil
}

// writableIn reads the image here, which is far quicker than walking it in a sandbox.
func writableIn(file string) (paths []string, err error) {
	opened, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	image, err := erofs.OpenImage(opened)
	if err != nil {
		_ = opened.Close()
		return nil, err
	}
	defer image.Close()
	var visit func(name string, number uint64) error
	visit = func(name string, number uint64) error {
		inode, err := image.Inode(number)
		switch {
		case err != nil:
			return err
		case slices.Contains(madeAtStart, name) || slices.Contains([]string{"/proc", "/sys", "/dev", "/data"}, name):
		case !inode.IsDir() && !inode.IsRegular():
		case inode.UID() == userID || inode.Mode()&0o002 != 0 || (inode.GID() == userID && inode.Mode()&0o020 != 0):
			paths = append(paths, name)
		case inode.IsDir() && inode.Mode()&0o011 != 0 && strings.Count(name, "/") < maxImageDepth:
			return inode.IterDirents(func(child string, _ uint8, number uint64) error {
				if child == "." || child == ".." {
					return nil
				}
				return visit(path.Join(name, child), number)
			})
		}
		return nil
	}
	if err = visit("/", image.RootNid()); len(paths) > maxWritablePaths {
		paths = []string{"/"}
	}
	return paths, err
}
