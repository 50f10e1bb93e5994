package rootfs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
)

const maxListingBytes = 256 << 20

var errMalformed = errors.New("it is damaged, or not an image of Cellblock's")

type compactInode struct {
	Format, Xattrs, Mode, Links uint16
	Size, _, FirstBlock, _      uint32
	UID, GID                    uint16
	_                           uint32
}

// LoadEROFS replaces the tree with an image's file system, which stays open until Close.
func (t *Tree) LoadEROFS(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return t.LoadFile(file)
}

// LoadFile is LoadEROFS for an open file, which Close closes.
func (t *Tree) LoadFile(file *os.File) error {
	t.sources = append(t.sources, file)
	l := loader{tree: t, file: file, seen: map[uint64]*node{}}
	root, err := l.loadRoot()
	if err != nil {
		return fmt.Errorf("read %s: %w", file.Name(), err)
	}
	t.root, t.base = root, file
	return nil
}

type loader struct {
	tree  *Tree
	file  *os.File
	super superBlock
	seen  map[uint64]*node
}

func (l *loader) decode(offset int64, record any) error {
	return binary.Read(io.NewSectionReader(l.file, offset, blockSize), binary.LittleEndian, record)
}

func (l *loader) loadRoot() (*node, error) {
	if l.decode(superBlockOffset, &l.super) != nil || l.super.Magic != erofsMagic || l.super.BlockBits != blockBits {
		return nil, errMalformed
	}
	root, err := l.load(uint64(l.super.RootNumber))
	if err == nil && !root.isFolder() {
		err = errMalformed
	}
	return root, err
}

// load reads an inode and all beneath it. Images have no devices, pipes or sockets.
func (l *loader) load(number uint64) (*node, error) {
	if n := l.seen[number]; n != nil {
		if n.isFolder() {
			return nil, errMalformed
		}
		return n, nil
	}
	inode, content, err := l.readInode(number)
	if err != nil {
		return nil, err
	}
	n := &node{Attributes: Attributes{uint32(inode.Mode) & keptModeBits, inode.UID, inode.GID, int64(inode.Modified)}}
	l.seen[number] = n
	kind := inode.Mode & syscall.S_IFMT
	if kind == syscall.S_IFREG {
		if inode.Format>>1 == layoutPlain {
			n.data = io.NewSectionReader(l.file, int64(inode.FirstBlock)*blockSize, int64(inode.Size))
		} else {
			n.data, err = l.tree.store(content)
		}
		return n, err
	}
	text, err := io.ReadAll(io.LimitReader(content, maxListingBytes))
	if kind == syscall.S_IFDIR && err == nil {
		n.children = map[string]*node{}
		for ; len(text) > 0 && err == nil; text = text[min(len(text), blockSize):] {
			err = l.loadChildren(n, text[:min(len(text), blockSize)])
		}
	} else if n.target = string(text); kind != syscall.S_IFLNK {
		err = errMalformed
	}
	return n, err
}

func (l *loader) readInode(number uint64) (inode extendedInode, content io.Reader, err error) {
	offset := int64(l.super.FirstMetaBlock)*blockSize + int64(number)*slotSize
	var short compactInode
	if err := l.decode(offset, &short); err != nil {
		return inode, nil, err
	}
	end := offset + slotSize
	if short.Format&formatExtended != 0 {
		end, err = offset+inodeSize, l.decode(offset, &inode)
	} else {
		inode = extendedInode{
			Format: short.Format, Xattrs: short.Xattrs, Mode: short.Mode, Size: uint64(short.Size),
			FirstBlock: short.FirstBlock, UID: uint32(short.UID), GID: uint32(short.GID), Modified: l.super.BuildTime,
		}
	}
	size, inline := int64(inode.Size), int64(0)
	if layout := inode.Format >> 1; layout == layoutInline {
		inline = size % blockSize
	} else if layout != layoutPlain || inode.Xattrs != 0 {
		err = errMalformed
	}
	return inode, io.MultiReader(
		io.NewSectionReader(l.file, int64(inode.FirstBlock)*blockSize, size-inline),
		io.NewSectionReader(l.file, end, inline)), err
}

func (l *loader) loadChildren(folder *node, block []byte) error {
	var first dirent
	if _, err := binary.Decode(block, binary.LittleEndian, &first); err != nil {
		return errMalformed
	}
	entries := make([]dirent, first.NameOffset/direntSize)
	if _, err := binary.Decode(block, binary.LittleEndian, entries); err != nil {
		return errMalformed
	}
	for i, entry := range entries {
		end := len(block)
		if i+1 < len(entries) {
			end = int(entries[i+1].NameOffset)
		}
		if int(entry.NameOffset) >= end || end > len(block) {
			return errMalformed
		}
		name, _, _ := strings.Cut(string(block[entry.NameOffset:end]), "\x00")
		if name == "." || name == ".." {
			continue
		}
		child, err := l.load(entry.Number)
		if err != nil {
			return err
		}
		if err := l.tree.attach(folder, name, child); err != nil {
			return err
		}
	}
	return nil
}
