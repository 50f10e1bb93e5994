package memory

import (
	"time"

	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

const (
	// cellRoom lets a cell run, and delete something, after one that filled the memory.
	cellRoom = 3 << 20
	// threadRoom makes the main thread the first to be refused. It runs the cell, while
	// the others may be sending its output.
	threadRoom = 3 << 20
	// warningRoom is more than refusals let any thread have.
	warningRoom = threadRoom + 1<<20
	// tracebackBytes is what IPython may take to parse the libraries in a traceback.
	tracebackBytes = 80 << 20
	// smallBytes covers the pieces in which allocators grow their heaps.
	smallBytes = 2 << 20

	// fillRate is more bytes than a core can bring in each second.
	fillRate      = 4 << 30
	shortestSleep = 2 * time.Millisecond
)

// levels are the amounts in use at which something happens.
type levels struct{ limit uint64 }

// kill leaves what can be taken before the watcher has looked and acted.
func (l levels) kill() uint64 { return l.limit - 16<<20 - l.limit/32 }

// usual leaves a kernel the room to show a traceback and to answer.
func (l levels) usual() uint64 { return l.kill() - 20<<20 - l.limit/128 }

// heldBack is the RLIMIT_RSS for a cell that begins with used bytes in use.
func (l levels) heldBack(used uint64) uint64 {
	return min(max(l.usual(), used+cellRoom), l.kill()-2*threadRoom)
}

func (l levels) fullness(used uint64) uintptr {
	switch {
	case used+tracebackBytes > l.kill():
		return abi.NearlyFull
	case used > l.limit/2:
		return abi.HalfFull
	}
	return 0
}

// ceiling is the most that may be in use once a request is granted. A process that holds
// nothing back could not survive a small refusal, and so gets none.
func (l levels) ceiling(rlimit, size uint64, isMainThread bool) (level uint64, applies bool) {
	switch {
	case rlimit >= l.kill():
		return l.kill() - threadRoom, size > smallBytes
	case isMainThread:
		return rlimit, true
	}
	return rlimit + threadRoom, true
}

// sleep is how long the limit can't be reached in.
func (l levels) sleep(used uint64, cores uint) time.Duration {
	room := l.limit - min(used, l.limit)
	return max(shortestSleep, time.Duration(float64(room)/float64(fillRate*cores)*float64(time.Second)))
}
