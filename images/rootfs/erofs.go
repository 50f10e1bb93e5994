package rootfs

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"syscall"
)

// This is the part of EROFS that gVisor can map: no compression, no extended attributes.
// mkfs.erofs would need the files on the host, under their real owners.
const (
	erofsMagic       = 0xE0F5E1E2
	blockBits        = 12
	blockSize        = 1 << blockBits
	superBlockOffset = 1024
	slotSize         = 32 // an inode's number is its offset in slots
	inodeSize        = 64
	direntSize       = 12
	firstInodeOffset = 2048

	formatExtended = 1
	layoutPlain    = 0
	layoutInline   = 2
)

type superBlock struct {
	Magic          uint32
	_              [8]byte
	BlockBits      uint8
	_              uint8
	RootNumber     uint16
	Inodes         uint64
	BuildTime      uint64
	_              uint32
	Blocks         uint32
	FirstMetaBlock uint32
	_              [84]byte
}

type extendedInode struct {
	Format, Xattrs, Mode, _      uint16
	Size                         uint64
	FirstBlock, Serial, UID, GID uint32
	Modified                     uint64
	_, Links                     uint32
	_                            [16]byte
}

type dirent struct {
	Number     uint64
	NameOffset uint16
	Type, _    uint8
}

// A placed node has its position in the file.
type placed struct {
	*node
	parent *node
	number uint64
	links  uint32
}

// WriteEROFS writes the tree as an EROFS file. Equal trees give equal bytes.
func (t *Tree) WriteEROFS(to io.Writer) error { return t.layOut(0).write(to) }

// A layout is an EROFS file, or the part of one that follows a copy of the tree's base.
type layout struct {
	super    superBlock
	metadata []byte
	contents []*io.SectionReader
	// bytes is how much it writes, and reusedBytes how much of the base it points to.
	bytes, reusedBytes int64
}

// layOut begins at a block, before which the base lies unless that is 0.
func (t *Tree) layOut(first uint32) *layout {
	order, places := t.place()
	metadataBytes := int64(firstInodeOffset + inodeSize*len(order))
	l := &layout{metadata: make([]byte, metadataBytes+padding(metadataBytes))}
	block := int64(first) + int64(len(l.metadata)/blockSize)
	for i, p := range order {
		content := p.content()
		if p.isFolder() {
			listing := p.listing(places)
			content = io.NewSectionReader(bytes.NewReader(listing), 0, int64(len(listing)))
		}
		size := content.Size()
		kind, _ := p.kind()
		inode := extendedInode{
			Format: formatExtended, Mode: kind | uint16(p.Mode), Size: uint64(size), Serial: uint32(i + 1),
			UID: p.UID, GID: p.GID, Modified: uint64(p.Modified), Links: p.links,
		}
		if offset, isInBase := t.offsetInBase(p.node); isInBase && first > 0 {
			inode.FirstBlock, l.reusedBytes = uint32(offset/blockSize), l.reusedBytes+size
		} else if size > 0 {
			inode.FirstBlock, l.contents = uint32(block), append(l.contents, content)
			block += (size + padding(size)) / blockSize
		}
		encode(l.metadata[p.number*slotSize:], inode)
	}
	l.bytes = (block - int64(first)) * blockSize
	l.super = superBlock{
		Magic: erofsMagic, BlockBits: blockBits, RootNumber: uint16(order[0].number), Inodes: uint64(len(order)),
		Blocks: uint32(block), FirstMetaBlock: first,
	}
	encode(l.metadata[superBlockOffset:], l.super)
	return l
}

func (l *layout) write(to io.Writer) error {
	// The struct hides a file's ReadFrom, by which every small file would bypass the buffer.
	out := bufio.NewWriterSize(struct{ io.Writer }{to}, 1<<20)
	_, _ = out.Write(l.metadata) // out keeps its first error
	var zeros [blockSize]byte
	for _, content := range l.contents {
		if _, err := io.CopyN(out, content, content.Size()); err != nil {
			return err
		}
		_, _ = out.Write(zeros[:padding(content.Size())])
	}
	return out.Flush()
}

// place numbers the nodes, the root first, and counts their links.
func (t *Tree) place() ([]*placed, map[*node]*placed) {
	var order []*placed
	places := map[*node]*placed{}
	var visit func(n, parent *node)
	visit = func(n, parent *node) {
		if places[n] == nil {
			places[n] = &placed{node: n, parent: parent, number: uint64(firstInodeOffset+inodeSize*len(order)) / slotSize}
			order = append(order, places[n])
		}
		places[n].links++
		for _, name := range n.names() {
			visit(n.children[name], n)
		}
		if n.isFolder() {
			places[n].links++ // its "."
			if n != parent {
				places[parent].links++ // its ".."
			}
		}
	}
	visit(t.root, t.root)
	return order, places
}

// listing encodes a folder: in each block, sorted entries and then their names.
func (p *placed) listing(places map[*node]*placed) []byte {
	names := append(p.names(), ".", "..")
	slices.Sort(names)
	var listing []byte
	for len(names) > 0 {
		listing = append(listing, make([]byte, padding(int64(len(listing))))...)
		count := 0
		for used := 0; count < len(names) && used+direntSize+len(names[count]) <= blockSize; count++ {
			used += direntSize + len(names[count])
		}
		block := make([]byte, count*direntSize)
		for i, name := range names[:count] {
			child := p.children[name]
			switch name {
			case ".":
				child = p.node
			case "..":
				child = p.parent
			}
			_, fileType := child.kind()
			encode(block[i*direntSize:], dirent{Number: places[child].number, NameOffset: uint16(len(block)), Type: fileType})
			block = append(block, name...)
		}
		listing, names = append(listing, block...), names[count:]
	}
	return listing
}

// kind gives a node's type as its inode and as its folder spell it.
func (n *node) kind() (mode uint16, fileType uint8) {
	switch {
	case n.isFolder():
		return syscall.S_IFDIR, 2
	case n.isLink():
		return syscall.S_IFLNK, 7
	}
	return syscall.S_IFREG, 1
}

func padding(size int64) int64 { return -size & (blockSize - 1) }

func encode(into []byte, record any) {
	_, _ = binary.Encode(into, binary.LittleEndian, record) // fixed sizes, with room made for them
}
