package layers

import (
	"bytes"
	stdcontext "context"
	"encoding/gob"
	"errors"
	"fmt"
	"slices"
	"strings"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/host"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/state"
	"gvisor.dev/gvisor/pkg/unet"

	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

// A keeper is a file system that is never mounted, since gVisor tells those of a checkpoint and
// of a restore while no task runs. gVisor itself saves the processes' ranges and our references.
type keeper struct {
	vfs.FilesystemImpl // nil
	kernel             *kernel.Kernel
	// saved is a list of savedLayer. gVisor's own encoding is far slower for so many numbers.
	saved string
}

type savedLayer struct {
	ID      string
	Size    uint64
	IsKept  bool
	Origins []origin
	Extents []savedExtent
}

type savedExtent struct{ Start, End, Offset uint64 }

func (k *keeper) PrepareSave(context.Context, vfs.PrepareSaveOptions) error {
	extents, byLayer := *inForce.Load(), map[*layer][]savedExtent{}
	for _, e := range extents {
		byLayer[e.layer] = append(byLayer[e.layer], savedExtent{e.Start, e.End, e.offset})
	}
	// Once /proc/meminfo has been read, gVisor takes these for pages that it must save.
	for _, e := range extents.joined() {
		only.memory().Decommit(e.FileRange)
	}
	var all []savedLayer
	for _, l := range only.layers {
		all = append(all, savedLayer{l.id, l.size, l.isKept, l.origins, byLayer[l]})
	}
	var encoded bytes.Buffer
	err := gob.NewEncoder(&encoded).Encode(all)
	k.saved = encoded.String()
	return err
}

func (k *keeper) BeforeResume(context.Context) { k.saved = "" }

func (k *keeper) CompleteRestore(ctx context.Context, _ vfs.CompleteRestoreOptions) error {
	var all []savedLayer
	if err := gob.NewDecoder(strings.NewReader(k.saved)).Decode(&all); err != nil {
		return err
	}
	only.kernel, k.saved = k.kernel, ""
	var extents table
	for _, saved := range all {
		l := &layer{id: saved.ID, size: saved.Size, isKept: saved.IsKept, origins: saved.Origins}
		only.layers = append(only.layers, l)
		for _, e := range saved.Extents {
			extents = append(extents, extent{memmap.FileRange{Start: e.Start, End: e.End}, l, e.Offset})
		}
	}
	if err := openLayers(ctx, only.layers); err != nil {
		return err
	}
	extents = table{}.with(extents)
	for _, e := range extents {
		if err := only.memory().show(e); err != nil {
			return err
		}
	}
	inForce.Store(&extents)
	only.recount()
	return nil
}

func openLayers(ctx context.Context, all []*layer) error {
	if len(all) == 0 {
		return nil
	}
	gateway, err := passedSocket(ctx)
	if err != nil {
		return err
	}
	defer gateway.Close()
	for awaited := slices.Clone(all); len(awaited) > 0; {
		id, fd, err := receiveLayer(gateway)
		if err != nil {
			return fmt.Errorf("the layer %s is missing: %w", awaited[0].id, err)
		}
		at := slices.IndexFunc(awaited, func(l *layer) bool { return l.id == id })
		if at < 0 {
			return fmt.Errorf("the layer %s is not one of the checkpoint's", id)
		}
		if err := awaited[at].open(fd); err != nil {
			return err
		}
		awaited = slices.Delete(awaited, at, at+1)
	}
	return nil
}

func passedSocket(ctx context.Context) (*unet.Socket, error) {
	for key, fd := range vfs.RestoreFilesystemFDMapFromContext(ctx) {
		if key == host.MakeResourceID(key.ContainerName, abi.LayersDescriptor) {
			return borrowSocket(fd)
		}
	}
	return nil, errors.New("the checkpoint has layers, and the restore was given none")
}

func (*keeper) Sync(context.Context) error { return nil }

func (*keeper) StateTypeName() string { return "cellblock/layers.keeper" }
func (*keeper) StateFields() []string { return []string{"kernel", "saved"} }

func (k *keeper) StateSave(to state.Sink) {
	to.Save(0, &k.kernel)
	to.Save(1, &k.saved)
}

func (k *keeper) StateLoad(_ stdcontext.Context, from state.Source) {
	from.Load(0, &k.kernel)
	from.Load(1, &k.saved)
}
