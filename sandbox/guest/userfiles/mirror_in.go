package userfiles

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/link"
)

// A fileID is the same in a sandbox and in any that was restored from its checkpoints.
type fileID struct {
	root  link.Path
	inode uint64
}

// A receiver brings the files here into line with a mirror. Restored processes hold some of
// them open or mapped, so a file that was written to is changed in place, one that was
// renamed is moved, and only one that was replaced is made anew.
type receiver struct {
	in     *bufio.Reader
	items  []item
	byPath map[string]item
	byID   map[fileID]item
	// aside has the files that are on their way to another name.
	aside       map[fileID]string
	theirs, own []byte
}

// mirrorIn expects that nothing else runs.
func mirrorIn(roots []link.Path, body io.Reader) error {
	r := &receiver{
		in: bufio.NewReaderSize(body, link.ChunkBytes), byPath: map[string]item{}, byID: map[fileID]item{}, aside: map[fileID]string{},
		theirs: make([]byte, pieceBytes), own: make([]byte, pieceBytes),
	}
	if err := r.readItems(); err != nil {
		return err
	}
	if err := r.clear(roots); err != nil { // first, so that the disk never holds more than the other did
		return err
	}
	for _, i := range r.items {
		if err := r.place(i); err != nil {
			return err
		}
		if i.hasAttributes() {
			matchAttributes(string(i.Path), i.Attributes)
		}
	}
	for _, i := range slices.Backward(r.items) {
		if err := finish(i); err != nil {
			return err
		}
	}
	_, err := io.Copy(io.Discard, r.in) // the body's end says that it was whole
	return err
}

func (r *receiver) readItems() error {
	for {
		var i item
		if err := link.ReadJSON(r.in, &i); err != nil || i.Path == "" {
			return err
		}
		r.items, r.byPath[string(i.Path)] = append(r.items, i), i
		if i.hasContent() {
			r.byID[fileID{i.Root, i.Inode}] = i
		}
	}
}

// clear removes what is not in the mirror under the same name.
func (r *receiver) clear(roots []link.Path) error {
	var unwanted []string
	if err := survey(roots, func(root, path string, info fs.FileInfo) error {
		wanted, isWanted := r.byPath[path]
		isWanted = isWanted && wanted.Mode.Type() == info.Mode().Type()
		id := fileID{link.Path(root), rawStat(info).Ino}
		same, isStillThere := r.byID[id]
		switch {
		case isWanted && wanted.FromImage:
			return wanted.passOverImage()
		case info.IsDir():
			grantOwner(path, info.Mode())
		case info.Mode().IsRegular() && isStillThere && !isFromImage(info):
			grantOwner(path, info.Mode())
			if info.Size() > same.Size {
				if err := os.Truncate(path, same.Size); err != nil {
					return err
				}
			}
			if isWanted = string(same.Path) == path; !isWanted && r.aside[id] == "" {
				r.aside[id] = filepath.Join(root, stagePrefix+rand.Text()[:12])
				return os.Rename(path, r.aside[id])
			}
		case info.Mode().IsRegular() && isWanted && syscall.Access(filepath.Dir(path), unix.W_OK) != nil:
			// The user could only have written to it.
		case info.Mode().IsRegular() || info.Mode()&fs.ModeSymlink != 0:
			isWanted = false
		}
		if !isWanted {
			unwanted = append(unwanted, path)
		}
		return nil
	}); err != nil {
		return err
	}
	for _, path := range slices.Backward(unwanted) {
		if err := unlessMissing(os.Remove(path)); err != nil {
			return err
		}
	}
	return nil
}

func (r *receiver) place(i item) (err error) {
	switch path := string(i.Path); {
	case i.FromImage:
	case i.hasContent():
		return r.fill(i)
	case i.Mode.IsRegular():
		err = os.Link(string(i.Target), path)
	case i.Mode.IsDir():
		err = os.Mkdir(path, 0o700)
	case i.Mode&fs.ModeSymlink != 0:
		err = os.Symlink(string(i.Target), path)
	case i.Mode&fs.ModeNamedPipe != 0:
		err = syscall.Mkfifo(path, 0o600)
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// fill writes only the pieces that differ, which spares running programs and keeps holes.
func (r *receiver) fill(i item) error {
	path := string(i.Path)
	if aside := r.aside[fileID{i.Root, i.Inode}]; aside != "" {
		delete(r.aside, fileID{i.Root, i.Inode})
		// A rename does nothing if both are names of one file.
		if err := errors.Join(os.Rename(aside, path), unlessMissing(os.Remove(aside))); err != nil {
			return err
		}
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if errors.Is(err, syscall.ETXTBSY) { // nor could it be written to in the other sandbox
		file, err = os.Open(path)
	}
	if err != nil {
		return err
	}
	defer closeQuietly(file)
	info, err := file.Stat()
	if err != nil {
		return err
	}
	for at := int64(0); at < i.Size; at += pieceBytes {
		theirs, err := r.readPiece(min(i.Size-at, pieceBytes))
		if err != nil {
			return fmt.Errorf("receive %.300q: %w", path, err)
		}
		own := zeroBytes[:len(theirs)]
		if at < info.Size() {
			own = r.own[:len(theirs)]
			n, _ := file.ReadAt(own, at) // what can't be read is written
			clear(own[n:])
		}
		if !bytes.Equal(own, theirs) {
			if _, err := file.WriteAt(theirs, at); err != nil {
				return err
			}
		}
	}
	if info.Size() == i.Size {
		return nil
	}
	return file.Truncate(i.Size)
}

func (r *receiver) readPiece(size int64) ([]byte, error) {
	if kind, err := r.in.ReadByte(); err != nil || kind == zeroPiece {
		return zeroBytes[:size], err
	}
	_, err := io.ReadFull(r.in, r.theirs[:size])
	return r.theirs[:size], err
}

// finish sets an item's time and mode, where it is the user's.
func finish(i item) error {
	if i.FromImage || i.Mode&fs.ModeSocket != 0 {
		return nil
	}
	path, modified := string(i.Path), unix.NsecToTimespec(i.Modified)
	if i.Owner != nil { // first, since it clears the setuid bit
		if err := os.Lchown(path, i.Owner[0], i.Owner[1]); err != nil && !errors.Is(err, syscall.EPERM) {
			return err
		}
	}
	err := unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)
	if err == nil && i.Mode&fs.ModeSymlink == 0 {
		err = os.Chmod(path, i.Mode)
	}
	if errors.Is(err, syscall.EPERM) {
		return nil
	}
	return err
}
