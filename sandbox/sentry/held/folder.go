package held

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

const maxPathBytes = 512 // of a line, which must reach the log in one write

type goferImpl interface {
	vfs.FilesystemImpl
	vfs.FilesystemImplSaveRestoreExtension
	vfs.LandlockDetachingFilesystemImpl
}

// A folder stands in for a host folder's file system from the start of a checkpoint until the
// sandbox goes on or is restored. No task runs meanwhile.
type folder struct {
	goferImpl
	fs    *vfs.Filesystem
	place string // where user code sees it
	// loose are in use, and their names no longer lead to them. The first told have been cut off.
	loose []*vfs.Dentry
	told  int
	// strays have lost their names too, and need nothing of the host: open FIFOs, and what inotify watched.
	strays []*vfs.Dentry
}

func (f *folder) findStrays(reached []*vfs.Dentry) {
	for _, start := range reached {
		if !isIn(start, f.goferImpl) {
			continue
		}
		for d := dentryOf(start); d != (dentry{}); d = d.parent() {
			if d.IsDead() && (d.isSynthetic() || d.references() < 0) {
				f.strays = append(f.strays, d.Dentry)
			}
		}
	}
}

// PrepareSave passes loose dentries off as live. Being out of the tree, they are saved and not opened again.
func (f *folder) PrepareSave(ctx context.Context, opts vfs.PrepareSaveOptions) error {
	f.loose = slices.DeleteFunc(f.loose[:f.told], func(d *vfs.Dentry) bool { return dentryOf(d).references() < 0 })
	f.told = len(f.loose)
	for _, d := range remoteDentries(f.goferImpl) {
		if d.IsDead() && !d.isRecreated() && d.isConnected() {
			f.loose = append(f.loose, d.Dentry)
		}
	}
	f.setLooseDead(false)
	opts.ValidateMetadata = true // has each file's size and time read afresh
	return f.goferImpl.PrepareSave(ctx, opts)
}

func (f *folder) BeforeResume(ctx context.Context) {
	setImpl(f.fs, f.goferImpl)
	f.setLooseDead(true)
	f.goferImpl.BeforeResume(ctx)
}

func (f *folder) setLooseDead(isDead bool) {
	for _, d := range slices.Concat(f.loose, f.strays) {
		dentryOf(d).setDead(isDead)
	}
	if isDead {
		f.strays = nil
	}
}

// A restoration is one folder's.
type restoration struct {
	*folder
	opts vfs.CompleteRestoreOptions
	// isCopy marks another folder than the checkpoint had, where no file has its old inode.
	isCopy  bool
	changes map[dentry]abi.Change
}

func (f *folder) CompleteRestore(ctx context.Context, opts vfs.CompleteRestoreOptions) error {
	setImpl(f.fs, f.goferImpl)
	f.setLooseDead(true)
	root := rootOf(f.goferImpl)
	before := root.identity()
	r := restoration{folder: f, opts: opts, changes: map[dentry]abi.Change{}}
	if err := restoreRootAlone(ctx, f.goferImpl, opts, func() error {
		r.isCopy = !before.isInode(root.identity())
		return r.restoreChildren(ctx, root)
	}); err != nil {
		return err
	}
	for _, d := range remoteDentries(f.goferImpl) {
		if d.isRecreated() && !d.isConnected() && !slices.Contains(f.loose, d.Dentry) { // deleted by one name, and then cut off by its other
			f.loose = append(f.loose, d.Dentry)
		}
	}
	cut := f.loose[:0]
	for i, loose := range f.loose {
		d := dentryOf(loose)
		if d.setDead(true); d.isConnected() { // by another of its names
			continue
		}
		if cut = append(cut, loose); i >= f.told {
			r.changes[d] = map[uint32]abi.Change{unix.S_IFREG: abi.FileLost, unix.S_IFDIR: abi.FolderLost}[d.kind()]
		}
	}
	f.loose, f.told = cut, len(cut)
	r.report()
	for _, d := range cut {
		dentryOf(d).cutOff(f.goferImpl)
	}
	return nil
}

func (r *restoration) restoreChildren(ctx context.Context, parent dentry) error {
	for _, d := range parent.children() {
		err := r.restore(ctx, d)
		if errors.Is(err, errAnother) || slices.ContainsFunc(lasting, func(errno error) bool { return errors.Is(err, errno) }) {
			r.loosen(d)
		} else if err != nil {
			return fmt.Errorf("open %q again: %w", r.pathOf(d), err)
		} else if err := r.restoreChildren(ctx, d); err != nil {
			return err
		}
	}
	return nil
}

var (
	errAnother = errors.New("another file has the name")
	// lasting errors cost a file. Others fail the restore, which can be tried again.
	lasting = []error{unix.ENOENT, unix.ENOTDIR, unix.EACCES, unix.EPERM}
)

func (r *restoration) restore(ctx context.Context, d dentry) error {
	before := d.identity()
	return d.reconnect(ctx, &r.opts, func(now identity) error {
		change := compare(before, now, r.isCopy)
		if change == abi.FileLost {
			return errAnother
		}
		r.changes[d] = change
		return nil
	})
}

func (r *restoration) loosen(d dentry) {
	d.leaveTree()
	r.loose = append(r.loose, d.Dentry)
	for _, child := range d.children() {
		r.loosen(child)
	}
}

// report leaves out folders that are held only by what is in them.
func (r *restoration) report() {
	inside := map[dentry]int64{}
	for _, d := range remoteDentries(r.goferImpl) {
		inside[d.parent()]++
	}
	named := map[string]abi.Change{}
	for d, change := range r.changes {
		// A file that is lost matters more than the one that took its name.
		if at := r.pathOf(d); change != "" && d.references() > inside[d] && named[at] != abi.FileLost {
			named[at] = change
		}
	}
	for _, at := range slices.Sorted(maps.Keys(named))[:min(len(named), abi.MaxChanges)] {
		log.Warningf("%s%s %q", abi.ChangeLine, named[at], at[:min(len(at), maxPathBytes)])
	}
	log.Warningf("%s%s %q", abi.ChangeLine, abi.Checked, r.place)
}

func (r *restoration) pathOf(d dentry) string {
	if d.parent() == (dentry{}) {
		return r.place
	}
	return path.Join(r.pathOf(d.parent()), *d.name())
}
