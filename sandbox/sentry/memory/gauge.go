// Package memory keeps a sandbox under its memory limit, at which the host would kill
// all of it. A process that has an RLIMIT_RSS is refused what doesn't fit. When memory
// runs out all the same, one process is killed.
//
// It has no state that a checkpoint must save.
package memory

import (
	"reflect"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
	"gvisor.dev/gvisor/pkg/sentry/usage"

	"github.com/cellblock/cellblock/sandbox/sentry/layers"
)

const (
	// The host also charges a sandbox for its gofer, for each thread, and for page tables.
	goferBytes      = 10 << 20
	threadBytes     = 128 << 10
	pageTablesShare = 200

	releasePatience = 2 * time.Second
)

// A gauge estimates what the host charges the sandbox. The Sentry can't read its cgroup.
type gauge struct {
	k        *kernel.Kernel
	levels   levels
	overhead atomic.Uint64
	victims  victims
}

var (
	starting sync.Once
	only     gauge
)

// gaugeOf starts the gauge at the first system call, since a restore brings a new kernel.
func gaugeOf(t *kernel.Task) *gauge {
	starting.Do(func() {
		only.k, only.levels = t.Kernel(), levels{limit: usage.MaximumTotalMemoryBytes}
		only.measureOverhead()
		go only.watch()
	})
	return &only
}

func (g *gauge) measureOverhead() {
	heap := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(heap)
	threads := uint64(g.k.RootPIDNamespace().NumTasks())
	g.overhead.Store(heap[0].Value.Uint64() - heap[1].Value.Uint64() + goferBytes + threads*threadBytes)
}

// pages is the bytes that programs, and files in memory, have touched. What is in layers counts as
// it did before it moved there.
func (g *gauge) pages() uint64 {
	bytes, _ := g.k.MemoryFile().TotalUsage() // fstat of a descriptor that stays open
	return bytes + layers.Bytes()
}

func (g *gauge) used() uint64 {
	pages := g.pages()
	return pages + pages/pageTablesShare + g.overhead.Load()
}

// exceeds reports whether more than level is used, not counting what was freed and is
// still on its way back to the host.
func (g *gauge) exceeds(level uint64) bool {
	for began := time.Now(); ; time.Sleep(time.Millisecond) {
		isSettled := !isReleasing(g.k.MemoryFile()) || time.Since(began) > releasePatience
		if g.used() <= level {
			return false
		}
		layers.Recount()
		if isOver := g.used() > level; !isOver || isSettled {
			return isOver
		}
	}
}

// isReleasing reads a flag that gVisor doesn't export. A stale value only costs one more look.
func isReleasing(file *pgalloc.MemoryFile) bool {
	return reflect.ValueOf(file).Elem().FieldByName("haveWaste").Bool()
}
