package userfiles

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/sandbox/link"
)

// A mirror makes one sandbox's files those of another. It is each item as JSON, an item
// without a path, and then the content of the items that have some, in pieces. A piece is
// behind a byte that says whether it is there or all zeros. Both ends may be guests from
// different releases, so this is a stored format.
const (
	pieceBytes         = 64 << 10
	zeroPiece, inPiece = 0, 1
)

var zeroBytes = make([]byte, pieceBytes)

type item struct {
	Root     link.Path   `json:"root"`
	Path     link.Path   `json:"path"`
	Mode     fs.FileMode `json:"mode"`
	Size     int64       `json:"size,omitempty"`
	Modified int64       `json:"modified"` // in nanoseconds
	Inode    uint64      `json:"inode"`
	// Target is a symbolic link's, or an earlier name of a regular file.
	Target link.Path `json:"target,omitempty"`
	// FromImage marks what the other sandbox has too.
	FromImage  bool        `json:"from_image,omitempty"`
	Attributes []attribute `json:"attributes,omitempty"`
	// Owner is the uid and the gid, in root's mirror.
	Owner *[2]int `json:"owner,omitempty"`
}

func (i item) hasContent() bool { return i.Mode.IsRegular() && !i.FromImage && i.Target == "" }

// passOverImage spares root's mirror a walk through the whole image. A change anywhere beneath a
// folder copies the folder up, and it is then no longer the image's.
func (i item) passOverImage() error {
	if i.Owner != nil && i.FromImage && i.Mode.IsDir() && i.Path != i.Root {
		return fs.SkipDir
	}
	return nil
}

func isRoot() bool { return os.Getuid() == 0 }

func (i item) hasAttributes() bool { return i.hasContent() || (i.Mode.IsDir() && !i.FromImage) }

// grantOwner gives the owner the rights that a mirror needs, and reports whether it had to.
func grantOwner(path string, mode fs.FileMode) bool {
	needed := fs.FileMode(0o600)
	if mode.IsDir() {
		needed = 0o700
	}
	return !isRoot() && (mode.IsDir() || mode.IsRegular()) && mode&needed != needed && os.Chmod(path, mode|needed) == nil
}

// mirrorOut expects that nothing else runs.
func mirrorOut(roots []link.Path, body io.Writer) error {
	var files, opened []item
	defer func() {
		for _, i := range slices.Backward(opened) {
			_ = os.Chmod(string(i.Path), i.Mode) // the sandbox is about to end, unless the mirror failed
		}
	}()
	out, names := bufio.NewWriterSize(body, link.ChunkBytes), map[[2]uint64]link.Path{}
	if err := survey(roots, func(root, path string, info fs.FileInfo) (err error) {
		if strings.Contains(path, "/"+stagePrefix) {
			return nil // an upload that was cut short
		}
		raw := rawStat(info)
		i := item{
			Root: link.Path(root), Path: link.Path(path), Mode: info.Mode(), Size: info.Size(),
			Modified: info.ModTime().UnixNano(), Inode: raw.Ino, FromImage: isFromImage(info),
		}
		if isRoot() {
			i.Owner = &[2]int{int(raw.Uid), int(raw.Gid)}
		}
		switch inode := [2]uint64{raw.Dev, raw.Ino}; {
		case i.Mode&fs.ModeSymlink != 0:
			target, err := os.Readlink(path)
			if i.Target = link.Path(target); err != nil {
				return err
			}
		case i.Mode.IsRegular() && raw.Nlink > 1 && !i.FromImage:
			if i.Target = names[inode]; i.Target == "" {
				names[inode] = i.Path
			}
		}
		if i.hasContent() {
			files = append(files, i)
		}
		if isClosed := i.Mode&0o400 == 0 || (i.Mode.IsDir() && i.Mode&0o100 == 0); isClosed && grantOwner(path, i.Mode) {
			opened = append(opened, i)
		}
		if i.hasAttributes() {
			i.Attributes = attributesOf(path, userSpace, maxMirroredBytes)
		}
		return cmp.Or(link.WriteJSON(out, i), i.passOverImage())
	}); err != nil {
		return err
	}
	if err := link.WriteJSON(out, item{}); err != nil {
		return err
	}
	piece := make([]byte, 1+pieceBytes)
	for _, i := range files {
		if err := sendPieces(out, i, piece); err != nil {
			return err
		}
	}
	return out.Flush()
}

func sendPieces(out io.Writer, i item, piece []byte) error {
	file, err := os.Open(string(i.Path))
	if err != nil {
		return err
	}
	defer closeQuietly(file)
	content := io.MultiReader(file, zeros{})
	for left := i.Size; left > 0; left -= pieceBytes {
		sent := piece[:1+min(left, pieceBytes)]
		if _, err := io.ReadFull(content, sent[1:]); err != nil {
			return err
		}
		if sent[0] = inPiece; bytes.HasPrefix(zeroBytes, sent[1:]) {
			sent[0], sent = zeroPiece, sent[:1]
		}
		if _, err := out.Write(sent); err != nil {
			return err
		}
	}
	return nil
}

// zeros fill up a file that shrank after its size was written.
type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}
