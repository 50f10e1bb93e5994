// Package rootfs holds a root file system as a tree in memory, fills it from layers, folders
// and EROFS files, and writes it as EROFS. No entry ever becomes a file on the host, so none
// can escape, and owners come out right without privilege. It is the server's own, not a
// public API.
package rootfs

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
)

const (
	maxNameBytes = 255
	maxPathBytes = 4095
	maxLinkHops  = 40
	// keptModeBits leave out setuid and setgid.
	keptModeBits = 0o1777
)

// Attributes are what an entry has besides its content.
type Attributes struct {
	Mode     uint32 // permissions and the sticky bit; setuid and setgid are dropped
	UID, GID uint32
	Modified int64 // Unix seconds, which Python's byte code is checked against
}

// A node is a folder, a regular file or a symbolic link. Hard links share one.
type node struct {
	Attributes
	children map[string]*node  // of a folder
	target   string            // of a link
	data     *io.SectionReader // of a regular file
}

func newFolder(a Attributes) *node { return &node{Attributes: a, children: map[string]*node{}} }

func (n *node) isFolder() bool  { return n.children != nil }
func (n *node) isLink() bool    { return n.target != "" }
func (n *node) names() []string { return slices.Sorted(maps.Keys(n.children)) }

// Tree is a root file system. Names are relative to its root, with or without a leading slash.
type Tree struct {
	root    *node
	spool   *os.File // holds file contents; unlinked, so that nothing is left after a kill
	spooled int64
	budget  *Budget
	sources []io.Closer

	base     *os.File // what LoadEROFS read
	extended string   // the file that Save has filled with a copy of base
}

// New returns an empty tree that keeps file contents in scratchDir.
func New(scratchDir string) (*Tree, error) { return NewWithin(scratchDir, NewBudget(0)) }

// NewWithin is New for a tree that shares a budget.
func NewWithin(scratchDir string, budget *Budget) (*Tree, error) {
	spool, err := os.CreateTemp(scratchDir, "spool-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(spool.Name()); err != nil {
		return nil, errors.Join(err, spool.Close())
	}
	return &Tree{root: newFolder(Attributes{Mode: 0o755}), spool: spool, budget: budget, sources: []io.Closer{spool}}, nil
}

// Close frees the file contents.
func (t *Tree) Close() {
	for _, source := range t.sources {
		_ = source.Close() // nothing of value is lost
	}
}

// WriteFile adds or replaces a regular file. It replaces a link, and does not write through it.
func (t *Tree) WriteFile(name string, content []byte, a Attributes) error {
	return t.Write(name, bytes.NewReader(content), a)
}

// Mkdir makes a folder or sets its attributes.
func (t *Tree) Mkdir(name string, a Attributes) error { return t.put(name, newFolder(a)) }

// Remove deletes an entry and all beneath it, if it exists.
func (t *Tree) Remove(name string) {
	dir, base := path.Split(path.Clean("/" + name))
	if parent, err := t.resolve(dir, false); err == nil {
		delete(parent.children, base)
	}
}

// RemoveFiles leaves only the folders beneath a folder, if it exists.
func (t *Tree) RemoveFiles(dir string) {
	var empty func(*node)
	empty = func(n *node) {
		maps.DeleteFunc(n.children, func(_ string, child *node) bool { return !child.isFolder() })
		for _, child := range n.children {
			empty(child)
		}
	}
	if n, err := t.resolve(dir, false); err == nil {
		empty(n)
	}
}

func (t *Tree) store(content io.Reader) (*io.SectionReader, error) {
	size, err := io.Copy(t.spool, io.LimitReader(content, t.budget.maxBytes-t.budget.bytes+1))
	data := io.NewSectionReader(t.spool, t.spooled, size)
	t.spooled += size
	t.budget.bytes += size
	return data, cmp.Or(t.budget.check(t.budget.bytes), err)
}

// put sets an entry, making its parents. A folder over a folder keeps the children.
func (t *Tree) put(name string, n *node) error {
	name = path.Clean("/" + name)
	n.Mode &= keptModeBits
	if name == "/" {
		return nil // the root is always root's, and open to all
	}
	dir, base := path.Split(name)
	parent, err := t.resolve(dir, true)
	if err == nil {
		if old := parent.children[base]; old != nil && old.isFolder() && n.isFolder() {
			old.Attributes = n.Attributes
			return nil
		}
		err = t.attach(parent, base, n)
	}
	if err != nil {
		return &fs.PathError{Op: "add", Path: name, Err: err}
	}
	return nil
}

func (t *Tree) attach(parent *node, name string, n *node) error {
	switch err := t.budget.addEntry(name, n.target); {
	case !parent.isFolder():
		return syscall.ENOTDIR
	case err != nil:
		return err
	case strings.Contains(name, "\x00"):
		return syscall.EINVAL
	case len(name) > maxNameBytes || len(n.target) > maxPathBytes:
		return syscall.ENAMETOOLONG
	}
	parent.children[strings.Clone(name)] = n // or it would keep its whole path in memory
	return nil
}

// resolve follows a path as the sandbox would: links are followed, and neither they nor ".."
// lead above the root. With create, it makes the folders that are missing.
func (t *Tree) resolve(name string, create bool) (*node, error) {
	trail, rest := []*node{t.root}, strings.Split(name, "/")
	for hops := 0; len(rest) > 0; {
		part, here := rest[0], trail[len(trail)-1]
		rest = rest[1:]
		switch {
		case part == "" || part == ".":
			continue
		case !here.isFolder():
			return nil, syscall.ENOTDIR
		case part == "..":
			trail = trail[:max(len(trail)-1, 1)]
			continue
		case len(trail) > maxPathBytes/2:
			return nil, syscall.ENAMETOOLONG
		}
		next := here.children[part]
		if next == nil {
			if !create {
				return nil, fs.ErrNotExist
			}
			next = newFolder(Attributes{Mode: 0o755})
			if err := t.attach(here, part, next); err != nil {
				return nil, err
			}
		}
		if !next.isLink() {
			trail = append(trail, next)
			continue
		}
		if hops++; hops > maxLinkHops {
			return nil, syscall.ELOOP
		}
		if path.IsAbs(next.target) {
			trail = trail[:1]
		}
		rest = append(strings.Split(next.target, "/"), rest...)
	}
	return trail[len(trail)-1], nil
}

// entry is resolve that does not follow a link in the last place.
func (t *Tree) entry(name string) (*node, error) {
	dir, base := path.Split(path.Clean("/" + name))
	parent, err := t.resolve(dir, false)
	if err != nil || base == "" {
		return parent, err
	}
	if n := parent.children[base]; n != nil {
		return n, nil
	}
	return nil, fs.ErrNotExist
}

// Own gives a folder and all beneath it to one user and group.
func (t *Tree) Own(name string, id uint32) {
	var own func(*node)
	own = func(n *node) {
		n.UID, n.GID = id, id
		for _, child := range n.children {
			own(child)
		}
	}
	if n, err := t.entry(name); err == nil {
		own(n)
	}
}

// MakeReachable lets everyone enter the folders that lead to name.
func (t *Tree) MakeReachable(name string) {
	for dir := path.Clean("/" + name); dir != "/"; dir = path.Dir(dir) {
		if n, err := t.resolve(dir, false); err == nil && n.isFolder() {
			n.Mode |= 0o055
		}
	}
}
