package gvisor

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox"
)

// recountAfter is the CPU time after which a sandbox may have let go of some of its layers' pages.
const recountAfter = 20 * time.Millisecond

// A tally is how much of its own layers a sandbox used, when its other usage was as given.
type tally struct {
	bytes int64
	at    sandbox.Usage
}

// layerBytes never waits for the sandbox. Until a new count has come, memory that has grown is taken to be a
// copy of layers' pages, so that data which is changed in place doesn't count twice.
func (b *box) layerBytes(now sandbox.Usage) int64 {
	last := b.tally.Load()
	if last.bytes > 0 && (now.CPU-last.at.CPU >= recountAfter || now.MemoryBytes < last.at.MemoryBytes-1<<20) {
		select {
		case b.folding <- struct{}{}:
			go b.recount()
		default: // a fold counts too
		}
	}
	return max(0, last.bytes-max(0, now.MemoryBytes-last.at.MemoryBytes))
}

// recount is given the folding lock.
func (b *box) recount() {
	defer func() { <-b.folding }()
	ctx, cancel := context.WithTimeout(b.p.ctx, machine.AnswerTimeout)
	defer cancel()
	if live, err := b.CountLayers(ctx); err == nil {
		b.noteLive(live)
	}
}

func (b *box) noteLive(live map[string]uint64) {
	limit := b.Spec().Limits.MemoryBytes
	var own int64
	for _, l := range b.p.cfg.Store.Layers(slices.Collect(maps.Keys(live))) {
		if !l.IsCommon {
			own += int64(min(live[l.ID], uint64(limit)))
		}
	}
	usage, _ := b.Sandbox.Usage() // on failure the next look counts again
	b.tally.Store(&tally{min(own, limit), usage})
}
