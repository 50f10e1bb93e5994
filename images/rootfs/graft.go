package rootfs

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"syscall"
)

// A Graft copies from one tree to another. The copies share their contents with the source, which must
// stay open.
type Graft struct {
	From, To *Tree
	// Adjust, if set, changes the attributes of each copy.
	Adjust func(*Attributes)
	// Parents are those of the folders that are made on the way.
	Parents Attributes

	copies map[*node]*node // so that hard links stay so
}

// Copy puts a file at to, or merges what a folder holds into it. A link is followed only at from itself.
func (g *Graft) Copy(ctx context.Context, from, to string) error {
	n, err := g.From.resolve(from, false)
	if err != nil {
		return &fs.PathError{Op: "copy", Path: from, Err: err}
	}
	g.copies = map[*node]*node{}
	if err := g.To.MkdirAll(path.Dir(to), g.Parents); err != nil {
		return err
	}
	if n == g.From.root { // it has no attributes of its own to pass on
		if err := g.To.MkdirAll(to, g.Parents); err != nil {
			return err
		}
	}
	return g.copy(ctx, n, to)
}

func (g *Graft) copy(ctx context.Context, n *node, to string) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// A folder is merged with a folder or a link to one, and a link replaces anything but a folder itself.
	find := func(name string) (*node, error) { return g.To.resolve(name, false) }
	if n.isLink() {
		find = g.To.entry
	}
	switch old, err := find(to); {
	case len(to) > maxPathBytes:
		return &fs.PathError{Op: "add", Path: to[:200], Err: syscall.ENAMETOOLONG}
	case err == nil && old.isFolder() != n.isFolder():
		return fmt.Errorf("%s can't be replaced, since one of the two is a folder and the other is not", to)
	case err != nil || !old.isFolder():
		if err := g.To.put(to, g.copyOf(n)); err != nil {
			return err
		}
	}
	for _, name := range n.names() {
		if err := g.copy(ctx, n.children[name], path.Join(to, name)); err != nil {
			return err
		}
	}
	return nil
}

func (g *Graft) copyOf(n *node) *node {
	if g.copies[n] == nil {
		copied := *n
		if n.isFolder() {
			copied.children = map[string]*node{}
		}
		if g.Adjust != nil {
			g.Adjust(&copied.Attributes)
		}
		g.copies[n] = &copied
	}
	return g.copies[n]
}

// CopyAll fills an empty tree with all of another, which must stay open.
func (t *Tree) CopyAll(ctx context.Context, source *Tree) error {
	t.base = source.base
	return (&Graft{From: source, To: t}).Copy(ctx, "/", "/")
}

// MkdirAll makes the folders of a path that are missing.
func (t *Tree) MkdirAll(name string, a Attributes) error {
	dir := "/"
	for part := range strings.SplitSeq(path.Clean("/"+name), "/") {
		dir = path.Join(dir, part)
		if n, err := t.resolve(dir, false); err == nil && !n.isFolder() {
			return &fs.PathError{Op: "make the folder", Path: dir, Err: syscall.ENOTDIR}
		} else if err != nil {
			if err := t.Mkdir(dir, a); err != nil {
				return err
			}
		}
	}
	return nil
}

// Remember returns a function that puts back what a name has now, or removes it if it has nothing. That
// undoes a replacement or a removal, but no change within a folder.
func (t *Tree) Remember(name string) (restore func()) {
	n, _ := t.entry(name)
	return func() {
		if t.Remove(name); n != nil {
			_ = t.put(name, n) // it was there before
		}
	}
}

// Hash writes what a copy of name would have, but for its times and owners.
func (t *Tree) Hash(ctx context.Context, to io.Writer, name string) error {
	n, err := t.resolve(name, false)
	if err != nil {
		return &fs.PathError{Op: "read", Path: name, Err: err}
	}
	return hashNode(contextWriter{ctx, to}, n, make([]byte, 32<<10))
}

func hashNode(to io.Writer, n *node, buffer []byte) error {
	kind, _ := n.kind()
	_, _ = fmt.Fprintf(to, "%o %d %q\n", uint32(kind)|n.Mode, n.content().Size(), n.names()) // a hash takes all
	if _, err := io.CopyBuffer(to, n.content(), buffer); err != nil {
		return err
	}
	for _, name := range n.names() {
		if err := hashNode(to, n.children[name], buffer); err != nil {
			return err
		}
	}
	return nil
}

// Write adds or replaces a regular file.
func (t *Tree) Write(name string, content io.Reader, a Attributes) error {
	data, err := t.store(content)
	if err != nil {
		return err
	}
	return t.put(name, &node{Attributes: a, data: data})
}
