package gvisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox/sentry/abi"
	"github.com/cellblock/cellblock/sandbox/snapshot"
)

const (
	sliceTime = 100 * time.Millisecond
	// briefSliceBytes take about sliceTime, and wholeSliceBytes are what a bucket copies in one request.
	briefSliceBytes = 48 << 20
	wholeSliceBytes = 1 << 30

	// A layer is rewritten when less than one part in sparseShare of it is in use, so that costs a third of what was freed.
	sparseShare = 4
	// maxSmallLayers pile up before they are merged.
	maxSmallLayers  = 32
	smallLayerBytes = briefSliceBytes / 2
	// layersShare of its memory limit bounds a sandbox's layers, which sparseShare keeps below that.
	layersShare = sparseShare + 2
)

var (
	// A session's memory: large changes move, and the few pages that every cell writes stay writable.
	sessionFold = abi.Fold{LeastLayerBytes: 16 << 20, MostKeptBytes: 96 << 20, LeastRunPages: 16}
	// Every cell writes reference counts all over the template's pages, and would copy them again.
	routineFold = abi.Fold{LeastLayerBytes: 16 << 20, MostKeptBytes: 96 << 20, LeastRunPages: 16, SparesCopied: true}
	// An idle session gives back every page that it has not changed, at the price of faults in its next cell.
	idleFold = abi.Fold{MovesNothing: true, LeastRunPages: 1, Trims: true}
	// A template's layer is for its clones to give pages back to. They start with their own, since loading
	// those in one go takes half as long as the faults of a first cell.
	templateFold = abi.Fold{IsCopy: true}
)

// layers are those of one sandbox. Its box's folding lock guards the fields but mapped.
type layers struct {
	mapped *snapshot.Mapped
	// stored are those that a snapshot can name, and lost those that the sandbox alone still has.
	stored []snapshot.Layer
	lost   []string
	// rewrite is for the next fold.
	rewrite []string
	// unfoldedBytes is as of the last.
	unfoldedBytes uint64
}

// Prepare implements machine.Machine.
func (b *box) Prepare(ctx context.Context) (hasMore bool, err error) {
	if hasMore, err = b.foldAlone(ctx, routineFold); hasMore || err != nil {
		return hasMore, err
	}
	// gVisor flushes the disk while the sandbox stands still for its checkpoint, so that must have little left.
	select {
	case <-b.layers.mapped.Flush():
		return false, nil
	case <-time.After(sliceTime):
		return true, nil
	}
}

// Shrink implements machine.Machine.
func (b *box) Shrink(ctx context.Context) error {
	// A template takes three slices. A process that keeps copying pages must not keep this going.
	for range 8 {
		if hasMore, err := b.foldAlone(ctx, idleFold); err != nil || !hasMore {
			return err
		}
	}
	return nil
}

func (b *box) foldAlone(ctx context.Context, f abi.Fold) (hasMore bool, err error) {
	unlock, err := b.lockFolding(ctx)
	if err != nil {
		return false, err
	}
	defer unlock()
	f.SliceBytes = briefSliceBytes
	hasMore, err = b.fold(ctx, f)
	return hasMore, Classify(err)
}

// foldAll leaves in b.layers.stored what a checkpoint taken now needs. What a busy process goes on changing stays for that checkpoint.
func (b *box) foldAll(ctx context.Context, f abi.Fold) (err error) {
	f.SliceBytes = wholeSliceBytes
	hasMore := true
	for rounds := 2*b.Spec().Limits.MemoryBytes/wholeSliceBytes + 4; hasMore && rounds > 0; rounds-- {
		if hasMore, err = b.fold(ctx, f); err != nil {
			return err
		}
	}
	if len(b.layers.lost) > 0 {
		return fmt.Errorf("%w: the layer %.40q is missing, and the sandbox could not write it anew", snapshot.ErrDamaged, b.layers.lost[0])
	}
	return nil
}

func (b *box) fold(ctx context.Context, f abi.Fold) (hasMore bool, err error) {
	if !b.Spec().HasLayers {
		return false, nil
	}
	l := &b.layers
	if !f.MovesNothing {
		f.Rewrite = l.rewrite
	}
	folded, err := b.Fold(ctx, f, func(size int64, pages io.Reader) (string, *os.File, error) {
		total := size
		for _, stored := range l.stored {
			total += stored.Size
		}
		if total > layersShare*b.Spec().Limits.MemoryBytes+wholeSliceBytes {
			return "", nil, errors.New("the sandbox has more layers than its memory could fill")
		}
		isRoutine := f.SparesCopied // as routineFold alone does
		if isRoutine {
			if err := b.p.checkRoutineRoom(uint64(size)); err != nil {
				return "", nil, err
			}
		}
		id, file, err := l.mapped.Write(ctx, size, pages, f.IsCopy, isRoutine)
		if err == nil {
			l.stored = append(l.stored, snapshot.Layer{ID: id, Size: size, IsCommon: f.IsCopy, IsTenants: f.IsCopy && l.mapped.IsTenants})
		}
		return id, file, err
	})
	if err != nil {
		return false, err
	}
	ids := slices.Sorted(maps.Keys(folded.Live))
	l.stored = l.mapped.Set(ids)
	l.lost = slices.DeleteFunc(ids, func(id string) bool {
		return slices.ContainsFunc(l.stored, func(stored snapshot.Layer) bool { return stored.ID == id })
	})
	l.rewrite = append(chooseRewrites(l.stored, folded.Live), l.lost...)
	l.unfoldedBytes = folded.UnfoldedBytes
	b.noteLive(folded.Live)
	return folded.HasMore || len(l.rewrite) > 0 && !f.MovesNothing, nil
}

func (p *Provider) checkRoutineRoom(bytes uint64) error {
	if free, total := p.cfg.Store.Disk(); total > 0 && bytes > uint64(max(0, free-machine.RoutineHeadroom(total))) {
		return fmt.Errorf("%w, or nearly: it has no %d MiB to spare", snapshot.ErrDiskFull, bytes>>20)
	}
	return nil
}

// chooseRewrites names the layers that are mostly dead, and the small ones once there are too many. A template's costs nothing to keep.
func chooseRewrites(all []snapshot.Layer, live map[string]uint64) (ids []string) {
	var small []snapshot.Layer
	for _, l := range all {
		switch {
		case l.IsCommon:
		case live[l.ID] < uint64(l.Size/sparseShare):
			ids = append(ids, l.ID)
		case l.Size < smallLayerBytes:
			small = append(small, l)
		}
	}
	if len(small) > maxSmallLayers {
		slices.SortFunc(small, func(a, b snapshot.Layer) int { return cmp.Compare(live[a.ID], live[b.ID]) })
		for _, l := range small[:len(small)/2] {
			ids = append(ids, l.ID)
		}
	}
	return ids
}
