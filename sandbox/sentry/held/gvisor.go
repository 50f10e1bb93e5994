package held

// This file has all that reaches past gVisor's exported names, into its gofer client.
// A new gVisor that moves one of them fails any test that saves a workspace.

import (
	"crypto/rand"
	"reflect"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/atomicbitops"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/lisafs"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/gofer"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/cellblock/cellblock/sandbox/sentry"
)

//go:linkname restoreInode gvisor.dev/gvisor/pkg/sentry/fsimpl/gofer.(*lisafsInode).restoreInode
func restoreInode(inode unsafe.Pointer, ctx context.Context, found *lisafs.Inode, opts *vfs.CompleteRestoreOptions, dentry unsafe.Pointer) error

//go:linkname unlist gvisor.dev/gvisor/pkg/sentry/fsimpl/gofer.(*dentryList).Remove
func unlist(list, element unsafe.Pointer)

func setImpl(fs *vfs.Filesystem, impl vfs.FilesystemImpl) {
	*sentry.Field[vfs.FilesystemImpl](fs, "impl") = impl
}

// placeOf knows a host folder by where it is staged: /.cellblock/host/____/PLACE.
func placeOf(fs *vfs.Filesystem) (place string, isHostFolder bool) {
	if _, isGofer := fs.Impl().(goferImpl); !isGofer || fs.FilesystemType().Name() != gofer.Name {
		return "", false
	}
	place, isHostFolder = strings.CutPrefix(*sentry.Field[string](fs.Impl(), "iopts", "UniqueID", "Path"), "/.cellblock/host/_")
	return strings.TrimLeft(place, "_"), isHostFolder
}

// A dentry is the gofer client's.
type dentry struct{ *vfs.Dentry }

func dentryOf(d *vfs.Dentry) dentry { return dentry{d} }

func dentryAt(pointer reflect.Value) dentry {
	if pointer.IsNil() {
		return dentry{}
	}
	return dentry{sentry.Field[vfs.Dentry](pointer.Interface(), "vfsd")}
}

func rootOf(fs goferImpl) dentry { return dentryAt(sentry.Value(fs, "root")) }

func isIn(d *vfs.Dentry, fs goferImpl) bool {
	return reflect.TypeOf(d.Impl()) == reflect.TypeOf(rootOf(fs).Impl()) && dentryOf(d).value("inode", "fs").Interface() == fs
}

func watchedBy(file *vfs.FileDescription) (targets []*vfs.Dentry) {
	if inotify, is := file.Impl().(*vfs.Inotify); is {
		for _, watch := range *sentry.Field[map[int32]*vfs.Watch](inotify, "watches") {
			targets = append(targets, *sentry.Field[*vfs.Dentry](watch, "target"))
		}
	}
	return targets
}

// remoteDentries are all that stand for something of the host's, in the tree or not.
func remoteDentries(fs goferImpl) (all []dentry) {
	for element := sentry.Value(fs, "syncableDentries", "head"); !element.IsNil(); element = sentry.Value(element.Interface(), "dentryEntry", "next") {
		all = append(all, dentryAt(sentry.Value(element.Interface(), "d")))
	}
	return all
}

func (d dentry) value(names ...string) reflect.Value { return sentry.Value(d.Impl(), names...) }
func (d dentry) name() *string                       { return sentry.Field[string](d.Impl(), "name") }
func (d dentry) setDead(isDead bool)                 { *sentry.Field[bool](d.Dentry, "dead") = isDead }
func (d dentry) isSynthetic() bool                   { return d.value("inode", "impl").IsNil() }
func (d dentry) isConnected() bool                   { return !d.isSynthetic() && d.host("controlFD").Ok() }
func (d dentry) parentPointer() *unsafe.Pointer {
	return sentry.Field[unsafe.Pointer](d.Impl(), "parent", "v")
}

func (d dentry) parent() dentry {
	return dentryAt(reflect.NewAt(reflect.TypeOf(d.Impl()).Elem(), *d.parentPointer()))
}

// references is negative once the dentry is destroyed.
func (d dentry) references() int64 { return sentry.Field[atomicbitops.Int64](d.Impl(), "refs").Load() }

func (d dentry) deleted() *atomicbitops.Uint32 {
	return sentry.Field[atomicbitops.Uint32](d.Impl(), "deleted")
}

func (d dentry) host(handle string) *lisafs.ClientFD {
	return sentry.Field[lisafs.ClientFD](d.Impl(), "inode", "impl", handle)
}

func (d dentry) kind() uint32 {
	return sentry.Field[atomicbitops.Uint32](d.Impl(), "inode", "mode").Load() & unix.S_IFMT
}

// isRecreated is true of what the sandbox itself deleted. gVisor saves that whole, and makes it anew.
func (d dentry) isRecreated() bool {
	return d.deleted().Load() != 0 && (d.kind() == unix.S_IFREG || d.kind() == unix.S_IFDIR)
}

// children leaves out sockets and FIFOs that exist only in the sandbox.
func (d dentry) children() (children []dentry) {
	for _, pointer := range d.value("children").Seq2() {
		if child := dentryAt(pointer); child != (dentry{}) && !child.isSynthetic() {
			children = append(children, child)
		}
	}
	return children
}

func (d dentry) leaveTree() {
	d.parent().value("children").SetMapIndex(reflect.ValueOf(*d.name()), reflect.Value{})
}

func (d dentry) identity() identity {
	inode := d.value("inode").Interface()
	id := identity{
		kind: d.kind(), inode: *sentry.Field[uint64](inode, "inoKey", "ino"),
		size:       sentry.Field[atomicbitops.Uint64](inode, "size").Load(),
		modified:   sentry.Field[atomicbitops.Int64](inode, "mtime").Load(),
		isUnlinked: sentry.Field[atomicbitops.Uint32](inode, "nlink").Load() == 0,
	}
	if sentry.Field[atomicbitops.Bool](inode, "btimeValid").Load() {
		id.born = sentry.Field[atomicbitops.Int64](inode, "btime").Load()
	}
	return id
}

// reconnect opens what has the dentry's name, if accept does.
func (d dentry) reconnect(ctx context.Context, opts *vfs.CompleteRestoreOptions, accept func(identity) error) error {
	parent := d.parent().host("controlFD")
	found, err := parent.Walk(ctx, *d.name())
	if err != nil {
		return err
	}
	stat := &found.Stat
	now := identity{kind: uint32(stat.Mode) & unix.S_IFMT, inode: stat.Ino, size: stat.Size, modified: stat.Mtime.Sec*1e9 + int64(stat.Mtime.Nsec)}
	if stat.Mask&linux.STATX_BTIME != 0 {
		now.born = stat.Btime.Sec*1e9 + int64(stat.Btime.Nsec)
	}
	if err := accept(now); err != nil || d.isConnected() { // hard links share a connection
		parent.Client().CloseFD(ctx, found.ControlFD, true)
		return err
	}
	err = restoreInode(d.value("inode", "impl").Elem().UnsafePointer(), ctx, &found, opts, reflect.ValueOf(d.Impl()).UnsafePointer())
	if err != nil { // it can't be opened as before, so a later open must not find this inode
		d.host("controlFD").Close(ctx, true)
		d.value("inode", "fs", "inodeByKey").SetMapIndex(d.value("inode", "inoKey"), reflect.Value{})
	}
	return err
}

// cutOff makes a folder one that is empty and deleted. Anything else gets handles that the gofer
// answers with EBADF.
func (d dentry) cutOff(fs goferImpl) {
	if d.kind() == unix.S_IFDIR {
		unlist(sentry.Value(fs, "syncableDentries").Addr().UnsafePointer(), d.value("syncableListEntry").Addr().UnsafePointer())
		d.value("inode", "impl").SetZero()
		d.deleted().Store(1)
		return
	}
	for _, handle := range []string{"controlFD", "readFDLisa", "writeFDLisa"} {
		*d.host(handle) = rootOf(fs).host("controlFD").Client().NewFD(lisafs.InvalidFDID)
	}
}

// restoreRootAlone has gVisor restore a file system without its tree, and then calls restoreTree.
func restoreRootAlone(ctx context.Context, fs goferImpl, opts vfs.CompleteRestoreOptions, restoreTree func() error) error {
	root, named := rootOf(fs), map[any]bool{}
	for _, d := range remoteDentries(fs) {
		named[d.value("inode").Interface()] = named[d.value("inode").Interface()] || !d.IsDead()
	}
	// What the sandbox deleted is made anew in the root, since its own folder may be gone.
	deleted, putBack := sentry.Value(fs, "savedDeletedOpenDentries"), []func(){}
	for _, pointer := range deleted.MapKeys() {
		d := dentryAt(pointer)
		if named[d.value("inode").Interface()] { // it lives on under another name
			deleted.SetMapIndex(pointer, reflect.Value{})
			d.value("inode", "savedDeletedData").SetZero()
			continue
		}
		parent, name := *d.parentPointer(), *d.name()
		putBack = append(putBack, func() { *d.parentPointer(), *d.name() = parent, name })
		*d.parentPointer(), *d.name() = reflect.ValueOf(root.Impl()).UnsafePointer(), ".cellblock-"+rand.Text()
	}
	tree, modes := root.value("children"), sentry.Value(fs, "savedDentryRW")
	savedTree, savedModes := reflect.ValueOf(tree.Interface()), reflect.ValueOf(modes.Interface())
	tree.SetZero()
	sentry.Value(fs, "devMinorByHostDev").SetZero() // else it frees the device numbers of mounts in the tree
	if err := fs.CompleteRestore(ctx, opts); err != nil {
		return err
	}
	for _, undo := range putBack {
		undo()
	}
	tree.Set(savedTree)
	modes.Set(savedModes)
	defer modes.SetZero()
	return restoreTree()
}
