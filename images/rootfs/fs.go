package rootfs

import (
	"io"
	"io/fs"
	"path"
	"strings"
	"syscall"
	"time"
)

// Open makes the tree an fs.FS. A file's Sys is its Attributes, and it is an io.ReaderAt.
func (t *Tree) Open(name string) (fs.File, error) {
	n, err := t.resolve(name, false)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	if n.isFolder() {
		return &openFolder{info: info{path.Base(name), n}, unread: n.names()}, nil
	}
	return openFile{info{path.Base(name), n}, n.content()}, nil
}

// Lstat describes an entry without following it.
func (t *Tree) Lstat(name string) (fs.FileInfo, error) {
	n, err := t.entry(name)
	if err != nil {
		return nil, &fs.PathError{Op: "lstat", Path: name, Err: err}
	}
	return info{path.Base(name), n}, nil
}

// ReadLink returns a symbolic link's target.
func (t *Tree) ReadLink(name string) (string, error) {
	n, err := t.entry(name)
	if err == nil && !n.isLink() {
		err = syscall.EINVAL
	}
	if err != nil {
		return "", &fs.PathError{Op: "readlink", Path: name, Err: err}
	}
	return n.target, nil
}

// Has reports whether a name leads to something.
func (t *Tree) Has(name string) bool {
	_, err := t.resolve(name, false)
	return err == nil
}

// content reads a regular file's data or a link's target from the start.
func (n *node) content() *io.SectionReader {
	if n.data == nil {
		return io.NewSectionReader(strings.NewReader(n.target), 0, int64(len(n.target)))
	}
	return io.NewSectionReader(n.data, 0, n.data.Size())
}

type info struct {
	name string
	node *node
}

func (i info) Name() string       { return i.name }
func (i info) Size() int64        { return i.node.content().Size() }
func (i info) ModTime() time.Time { return time.Unix(i.node.Modified, 0) }
func (i info) IsDir() bool        { return i.node.isFolder() }
func (i info) Sys() any           { return i.node.Attributes }

func (i info) Mode() fs.FileMode {
	mode := fs.FileMode(i.node.Mode).Perm()
	switch {
	case i.node.isFolder():
		return mode | fs.ModeDir
	case i.node.isLink():
		return mode | fs.ModeSymlink
	}
	return mode
}

type openFile struct {
	info info
	*io.SectionReader
}

func (f openFile) Stat() (fs.FileInfo, error) { return f.info, nil }
func (f openFile) Close() error               { return nil }

type openFolder struct {
	info   info
	unread []string
}

func (f *openFolder) Stat() (fs.FileInfo, error) { return f.info, nil }
func (f *openFolder) Close() error               { return nil }
func (f *openFolder) Read([]byte) (int, error)   { return 0, syscall.EISDIR }

func (f *openFolder) ReadDir(limit int) ([]fs.DirEntry, error) {
	if limit > 0 && len(f.unread) == 0 {
		return nil, io.EOF
	}
	if limit <= 0 || limit > len(f.unread) {
		limit = len(f.unread)
	}
	var entries []fs.DirEntry
	for _, name := range f.unread[:limit] {
		entries = append(entries, fs.FileInfoToDirEntry(info{name, f.info.node.children[name]}))
	}
	f.unread = f.unread[limit:]
	return entries, nil
}
