// Package held carries over a checkpoint the files that processes hold in host
// folders: open, mapped, or as their working directory. By itself gVisor can't save
// one that the host has replaced, can't restore one that is gone, and takes
// whatever has the name for the file. Here a restore opens only the same file,
// cuts off the rest, and says so in the log.
package held

import (
	stdcontext "context"
	"slices"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/gofer"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/state"

	"github.com/cellblock/cellblock/sandbox/sentry"
)

// Install must come before the Sentry starts.
func Install() {
	state.Register((*herald)(nil))
	state.Register((*folder)(nil))
	// The guest binds host folders into place before any other code runs.
	sentry.Wrap(unix.SYS_MOUNT, func(next kernel.SyscallFn) kernel.SyscallFn {
		return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
			result, control, err := next(t, number, args)
			if err == nil {
				addHerald(t, t.Kernel())
			}
			return result, control, err
		}
	})
}

// A herald is a file system that is never mounted. gVisor puts a question to it before it
// prepares any other for a checkpoint, and that is when each folder takes its gofer's place.
type herald struct {
	vfs.FilesystemImpl // nil
	vfs.LandlockDetachingFilesystemImpl
	kernel  *kernel.Kernel
	folders []*folder
}

func addHerald(ctx context.Context, k *kernel.Kernel) {
	all, h := k.VFS().GetFilesystems(), &herald{kernel: k}
	for _, fs := range all {
		defer fs.DecRef(ctx)
		if place, isHostFolder := placeOf(fs); isHostFolder {
			h.folders = append(h.folders, &folder{goferImpl: fs.Impl().(goferImpl), fs: fs, place: place})
		}
	}
	if len(h.folders) > 0 && !slices.ContainsFunc(all, func(fs *vfs.Filesystem) bool { _, is := fs.Impl().(*herald); return is }) {
		new(vfs.Filesystem).Init(k.VFS(), &gofer.FilesystemType{}, h)
	}
}

func (h *herald) LandlockDetachDeletedOnSave() bool {
	var reached []*vfs.Dentry
	for file := range sentry.OpenFiles(h.kernel) {
		reached = append(append(reached, file.Dentry()), watchedBy(file)...)
	}
	for _, f := range h.folders {
		f.findStrays(reached)
		setImpl(f.fs, f)
	}
	return false
}

func (*herald) Sync(context.Context) error { return nil }

func (*herald) StateTypeName() string { return "cellblock/held.herald" }
func (*herald) StateFields() []string { return []string{"kernel", "folders"} }

func (h *herald) StateSave(to state.Sink) {
	to.Save(0, &h.kernel)
	to.Save(1, &h.folders)
}

func (h *herald) StateLoad(_ stdcontext.Context, from state.Source) {
	from.Load(0, &h.kernel)
	from.Load(1, &h.folders)
}

func (*folder) StateTypeName() string { return "cellblock/held.folder" }
func (*folder) StateFields() []string {
	return []string{"gofer", "fs", "place", "loose", "told", "strays"}
}

func (f *folder) fields() []any {
	return []any{&f.goferImpl, &f.fs, &f.place, &f.loose, &f.told, &f.strays}
}

func (f *folder) StateSave(to state.Sink) {
	for slot, field := range f.fields() {
		to.Save(slot, field)
	}
}

func (f *folder) StateLoad(_ stdcontext.Context, from state.Source) {
	for slot, field := range f.fields() {
		from.Load(slot, field)
	}
}
