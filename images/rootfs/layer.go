package rootfs

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path"
	"strings"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

// An addition is an entry of a layer: a node, or else a hard link to another name.
type addition struct {
	name, sameAs string
	node         *node
}

// ApplyLayer lays a tar archive over the tree. It knows the whiteouts of OCI and of overlayfs.
// Devices and pipes are left out.
func (t *Tree) ApplyLayer(ctx context.Context, layer io.Reader) error {
	return t.apply(ctx, layer, true)
}

// Unpack is ApplyLayer for an ordinary archive, in which no name is a whiteout.
func (t *Tree) Unpack(ctx context.Context, archive io.Reader) error {
	return t.apply(ctx, archive, false)
}

func (t *Tree) apply(ctx context.Context, layer io.Reader, isLayer bool) error {
	// A whiteout hides only what earlier layers have, wherever it stands in its own.
	var additions []addition
	devices := map[string]bool{}
	archive := tar.NewReader(Interruptible(ctx, layer)) // one Next can skip any amount
	waiting := *t.budget                                // bounds the headers, which are held until the end
	for ctx.Err() == nil {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return t.add(ctx, additions)
		}
		if err != nil {
			return fmt.Errorf("read the archive: %w", err)
		}
		// Each may be a part of a PAX header of 1 MiB, and would keep all of that in memory.
		header.Name, header.Linkname = strings.Clone(header.Name), strings.Clone(header.Linkname)
		// overlayfs makes its whiteouts hard links to one device.
		if header.Typeflag == tar.TypeLink && devices[path.Clean("/"+header.Linkname)] {
			header.Typeflag = tar.TypeChar
		}
		if isDevice(header) {
			devices[path.Clean("/"+header.Name)] = true
		}
		added, err := t.readEntry(header, Interruptible(ctx, archive), isLayer) // a sparse file's holes read nothing of layer
		if err != nil {
			return fmt.Errorf("the entry %.200q: %w", header.Name, err)
		}
		if added != nil {
			additions = append(additions, *added)
		}
		if err := waiting.addEntry(header.Name, header.Linkname); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

func (t *Tree) readEntry(h *tar.Header, content io.Reader, isLayer bool) (*addition, error) {
	name := path.Clean(strings.TrimLeft(h.Name, "/"))
	switch {
	case name == ".." || strings.HasPrefix(name, "../"):
		return nil, errors.New("it leads out of the root")
	case len(name) > maxPathBytes || len(h.Linkname) > maxPathBytes:
		return nil, errors.New("its name is too long")
	case h.Uid < 0 || h.Uid >= math.MaxUint32 || h.Gid < 0 || h.Gid >= math.MaxUint32:
		return nil, errors.New("its owner is out of range")
	}
	dir, base := path.Split(name)
	if base == opaqueMarker && isLayer {
		clear(t.realChildren(dir))
		return nil, nil
	}
	if hidden, ok := strings.CutPrefix(base, whiteoutPrefix); ok && isLayer {
		delete(t.realChildren(dir), hidden)
		return nil, nil
	}
	n := &node{Attributes: Attributes{
		Mode: uint32(h.Mode), UID: uint32(h.Uid), GID: uint32(h.Gid), Modified: max(h.ModTime.Unix(), 0),
	}}
	var err error
	switch h.Typeflag {
	case tar.TypeDir:
		n.children = map[string]*node{}
		if h.PAXRecords["SCHILY.xattr.trusted.overlay.opaque"] == "y" || h.PAXRecords["SCHILY.xattr.user.overlay.opaque"] == "y" {
			clear(t.realChildren(name))
		}
	case tar.TypeReg, tar.TypeGNUSparse:
		n.data, err = t.store(content)
	case tar.TypeSymlink:
		if n.target = h.Linkname; n.target == "" {
			err = errors.New("it is a link to nothing")
		}
	case tar.TypeLink:
		return &addition{name: name, sameAs: h.Linkname}, nil
	default:
		if isDevice(h) {
			delete(t.realChildren(dir), base)
		}
		return nil, nil
	}
	return &addition{name: name, node: n}, err
}

func isDevice(h *tar.Header) bool {
	return h.Typeflag == tar.TypeChar || h.Typeflag == tar.TypeBlock || h.Typeflag == tar.TypeFifo
}

// realChildren follows no link: a layer that puts a folder in a link's place must not empty
// the link's target.
func (t *Tree) realChildren(dir string) map[string]*node {
	children := t.root.children
	for part := range strings.SplitSeq(dir, "/") {
		if part == "" || part == "." {
			continue
		}
		next := children[part]
		if next == nil {
			return nil
		}
		children = next.children
	}
	return children
}

func (t *Tree) add(ctx context.Context, additions []addition) error {
	for _, a := range additions {
		if ctx.Err() != nil { // links can make each path slow to follow
			return context.Cause(ctx)
		}
		if a.node == nil {
			original, err := t.entry(a.sameAs)
			if err != nil || original.isFolder() {
				return fmt.Errorf("the hard link %.200q leads to %.200q, which is no file of the image", a.name, a.sameAs)
			}
			a.node = original
		}
		if err := t.put(a.name, a.node); err != nil {
			return err
		}
	}
	return nil
}

// Copy adds the file or folder at from in source as to. All of it becomes root's, and readable
// by everyone. Links beneath a folder stay links. Where there is a folder, or a link to one, a
// folder is merged with it and a file is refused. A link replaces anything but a folder itself.
func (t *Tree) Copy(ctx context.Context, source fs.FS, from, to string) error {
	return fs.WalkDir(source, from, func(name string, entry fs.DirEntry, err error) error {
		if err = errors.Join(err, context.Cause(ctx)); err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		n := &node{Attributes: Attributes{Mode: 0o755, Modified: max(info.ModTime().Unix(), 0)}}
		switch {
		case info.IsDir():
			n.children = map[string]*node{}
		case info.Mode()&fs.ModeSymlink != 0:
			n.target, err = fs.ReadLink(source, name)
		case info.Mode().IsRegular():
			if info.Mode()&0o100 == 0 {
				n.Mode = 0o644
			}
			n.data, err = t.storeFile(source, name)
		default:
			return nil
		}
		if err != nil {
			return err
		}
		place := path.Join(to, strings.TrimPrefix(name, from))
		if old, err := t.entry(place); err == nil && old.isFolder() && n.isLink() {
			return fmt.Errorf("%s is a folder in the image, and the link %s would replace it", place, name)
		}
		if old, err := t.resolve(place, false); err == nil && old.isFolder() && !n.isLink() {
			if n.isFolder() {
				return nil
			}
			return fmt.Errorf("%s is a folder in the image; to copy the file into it, give %s", place, path.Join(place, path.Base(name)))
		}
		return t.put(place, n)
	})
}

func (t *Tree) storeFile(source fs.FS, name string) (*io.SectionReader, error) {
	file, err := source.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return t.store(file)
}
