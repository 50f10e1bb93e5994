package session

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// MaxGraftBytes bounds what a Graft holds in memory. The blobs of large outputs don't count.
const MaxGraftBytes = 32 << 20

// ErrGraftTooLarge means that the executions would not fit in one change.
var ErrGraftTooLarge = errors.New("the executions are too large to be added at once")

// A Graft is what a fork has run since it began, numbered to go on its parent's history.
// Nothing is in that history until Executions are appended, so they arrive all or none.
type Graft struct {
	Executions []ExecutionChange
	// Timeline is the parent's afterwards: the fork's, with the parent's own executions since undone.
	Timeline Timeline
	// Erased lists those of Executions that are stubs.
	Erased []uint64
	// Bytes is their size with their blobs.
	Bytes int64

	// The histories are the same up to common, and the parent's goes on for shift more.
	common, shift uint64
	forkErased    []uint64
	blobs         []string
}

// Number gives the place in the parent's history of one of the fork's executions.
func (g *Graft) Number(inFork uint64) uint64 {
	if inFork <= g.common {
		return inFork
	}
	return inFork + g.shift
}

// IsErased is about one of the fork's executions, by its number there.
func (g *Graft) IsErased(inFork uint64) bool { return slices.Contains(g.forkErased, inFork) }

// PrepareGraft reads a fork's own executions, which must have ended, and gives the parent
// copies of their blobs. A graft that is not appended must be given to DropGraft.
func (b *Book) PrepareGraft(ctx context.Context, fork, parent Record) (*Graft, error) {
	g := &Graft{common: fork.Parent.Execution, shift: parent.Timeline.Last - fork.Parent.Execution, forkErased: slices.Clone(fork.Erased)}
	g.Timeline = g.join(fork.Timeline)
	held := int64(0)
	admit := func(size int64) error {
		if held += size; held > MaxGraftBytes {
			return ErrGraftTooLarge
		}
		return nil
	}
	err := b.WaitStored(ctx)
	for number := g.common + 1; err == nil && number <= fork.Timeline.Last; number++ {
		err = whileBlobsChange(func() error {
			p, err := b.whole(ctx, fork.ID, number, admit)
			if err == nil {
				err = admit(p.Head.Blob.size())
			}
			if err == nil { // a head's blob has its number, so it is written anew
				err = inflate(ctx, b, fork.ID, p.Head.Blob, p.Head)
			}
			if err != nil {
				return err
			}
			return b.addToGraft(ctx, g, p.ExecutionChange, fork.ID, parent.ID)
		})
	}
	if err != nil {
		b.DropGraft(ctx, g)
		return nil, err
	}
	g.Bytes += held
	return g, nil
}

func (b *Book) addToGraft(ctx context.Context, g *Graft, e ExecutionChange, forkID, parentID string) error {
	head, inFork := e.Head, e.Number
	if head.Status == StatusRunning {
		return fmt.Errorf("execution %d: %w", inFork, ErrRunning)
	}
	e.Number, head.Number = g.Number(inFork), g.Number(inFork)
	// The parent's copies of the common executions never had the fork's updates.
	head.Updated = slices.DeleteFunc(head.Updated, func(number uint64) bool { return number <= g.common })
	for i, number := range head.Updated {
		head.Updated[i] = g.Number(number)
	}
	if head.Erased || g.IsErased(inFork) { // an erasure may be under way, so that only one of them says so
		head.Code, head.Error, head.Erased = "", nil, true
		e = ExecutionChange{Number: e.Number, Head: head}
		g.Erased, g.forkErased = append(g.Erased, e.Number), append(g.forkErased, inFork)
	}
	for _, slot := range slices.Sorted(maps.Keys(e.Slots)) {
		ref := e.Slots[slot].Blob
		if ref == nil {
			continue
		}
		from := blobKey(forkID, ref.ID)
		ref.ID = fmt.Sprintf("%d-%s", e.Number, rand.Text())
		to := blobKey(parentID, ref.ID)
		g.blobs, g.Bytes = append(g.blobs, to), g.Bytes+ref.Size
		if err := b.blobs.Copy(ctx, from, to); err != nil {
			return err
		}
	}
	g.Executions = append(g.Executions, e)
	return nil
}

// join goes by the fork for the common executions too, since either may have rolled back among them.
func (g *Graft) join(fork Timeline) Timeline {
	joined := Timeline{Last: fork.Last + g.shift}
	add := func(span Span) {
		switch last := len(joined.Undone) - 1; {
		case span.From > span.To:
		case last >= 0 && joined.Undone[last].To+1 == span.From:
			joined.Undone[last].To = span.To
		default:
			joined.Undone = append(joined.Undone, span)
		}
	}
	for _, span := range fork.Undone {
		add(Span{span.From, min(span.To, g.common)})
	}
	add(Span{g.common + 1, g.common + g.shift})
	for _, span := range fork.Undone {
		add(Span{max(span.From, g.common+1) + g.shift, span.To + g.shift})
	}
	return joined
}

// DropGraft deletes a graft's blobs, even if ctx has ended. Any that stay go with their session.
func (b *Book) DropGraft(ctx context.Context, g *Graft) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	for _, key := range g.blobs {
		if err := b.blobs.Delete(ctx, key); err != nil {
			b.log.Warn("unused blobs stay until their session is deleted", "error", err)
			return
		}
	}
}
