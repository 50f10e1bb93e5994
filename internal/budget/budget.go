// Package budget bounds the memory that clients' transfers hold, and for how long.
// It is the server's own package, with no promise of stability.
package budget

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cellblock/cellblock/internal/refusal"
)

const (
	// FreeBytes is the largest transfer that is never counted, and so never refused.
	FreeBytes = 64 << 10
	// modestBytes is the largest that may pass its tenant's share, so that a few huge
	// transfers don't stop ordinary ones.
	modestBytes = 4 << 20
	// patience is how long a transfer waits for room, and how long one that goes on
	// without room may stall.
	patience = 5 * time.Second
)

// ErrFull means that there is no room just now.
var ErrFull = errors.New("no room for the transfer")

// A Budget is the bytes that all transfers of a gateway may hold. A tenant may hold
// as much as it leaves free, so there is always room for the next tenant.
type Budget struct {
	total int64
	stall time.Duration

	mu       sync.Mutex // guards the rest, and every Hold
	held     int64
	byTenant map[string]int64
	// stuck is the part of held whose transfers wait for more.
	stuck int64
	freed chan struct{} // made by one who waits
}

// New makes a budget whose transfers are cut off once they have stalled for stall.
func New(total int64, stall time.Duration) *Budget {
	return &Budget{total: total, stall: stall, byTenant: map[string]int64{}}
}

// Stall is how long a transfer may make no progress.
func (b *Budget) Stall() time.Duration { return b.stall }

// Held is the bytes that are counted now.
func (b *Budget) Held() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.held
}

// A Hold is one transfer's part of a Budget. It is safe for concurrent use.
type Hold struct {
	budget *Budget
	ctx    context.Context
	tenant string

	size, counted int64
	unwatch       func() bool
}

// Open makes an empty hold. The end of ctx gives back all that it has.
func (b *Budget) Open(ctx context.Context, tenant string) *Hold {
	return &Hold{budget: b, ctx: ctx, tenant: tenant}
}

type holdKey struct{}

// With gives a context whose work is counted in a new hold.
func (b *Budget) With(ctx context.Context, tenant string) (context.Context, *Hold) {
	hold := b.Open(ctx, tenant)
	return context.WithValue(ctx, holdKey{}, hold), hold
}

// Of is the hold that With made. Work that no client asked for has nil, on which
// Take, Give and Release do nothing.
func Of(ctx context.Context) *Hold {
	hold, _ := ctx.Value(holdKey{}).(*Hold)
	return hold
}

// Take adds to the hold, before the memory is taken. It waits a little for room,
// and then fails with ErrFull.
func (h *Hold) Take(bytes int64) error {
	if h == nil {
		return nil
	}
	b := h.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	var timeout <-chan time.Time
	for hasTime := true; !h.growLocked(bytes); {
		if err := h.ctx.Err(); err != nil {
			return err
		}
		// If all others wait too, only giving up makes room.
		if !hasTime || b.stuck+h.counted >= b.held {
			return h.fullLocked()
		}
		if timeout == nil {
			timeout = time.After(patience)
		}
		hasTime = h.awaitLocked(timeout)
	}
	return nil
}

// awaitLocked unlocks until some room is freed, and reports false at the timeout.
func (h *Hold) awaitLocked(timeout <-chan time.Time) (hasTime bool) {
	b := h.budget
	if b.freed == nil {
		b.freed = make(chan struct{})
	}
	freed, own := b.freed, h.counted
	b.stuck += own
	b.mu.Unlock()
	select {
	case <-freed:
		hasTime = true
	case <-timeout:
	case <-h.ctx.Done():
	}
	b.mu.Lock()
	b.stuck -= own
	return hasTime
}

// Cover brings the hold up to the size of what is in memory already, and so doesn't
// wait. It returns what it added.
func (h *Hold) Cover(size int64) (added int64, err error) {
	h.budget.mu.Lock()
	defer h.budget.mu.Unlock()
	if added = max(0, size-h.size); !h.growLocked(added) {
		return 0, h.fullLocked()
	}
	return added, nil
}

// Give takes bytes off the hold.
func (h *Hold) Give(bytes int64) {
	if h == nil {
		return
	}
	h.budget.mu.Lock()
	defer h.budget.mu.Unlock()
	h.resizeLocked(h.size - min(max(bytes, 0), h.size))
}

// Release empties the hold.
func (h *Hold) Release() { h.Give(1 << 62) }

// cost is what a transfer counts for. The cap lets one of any size through, alone.
func (b *Budget) cost(size int64) int64 {
	if size <= FreeBytes {
		return 0
	}
	return min(size, b.total/3)
}

func (h *Hold) growLocked(bytes int64) bool {
	b, size := h.budget, h.size+bytes
	if more := b.cost(size) - h.counted; more > 0 {
		share := b.total - b.held - more
		if size <= modestBytes {
			share *= 2
		}
		if b.byTenant[h.tenant]+more > share || h.ctx.Err() != nil {
			return false
		}
	}
	h.resizeLocked(size)
	return true
}

func (h *Hold) resizeLocked(size int64) {
	b := h.budget
	change := b.cost(size) - h.counted
	if h.size = size; change == 0 {
		return
	}
	h.counted += change
	b.held += change
	if b.byTenant[h.tenant] += change; b.byTenant[h.tenant] == 0 {
		delete(b.byTenant, h.tenant)
	}
	switch h.counted {
	case 0:
		h.unwatch()
	case change: // it had none
		h.unwatch = context.AfterFunc(h.ctx, h.Release)
	}
	if change < 0 && b.freed != nil {
		close(b.freed)
		b.freed = nil
	}
}

func (h *Hold) fullLocked() error {
	return refusal.New(ErrFull, "the gateway has no room for this transfer now: the tenant's other transfers hold %d MiB of the %d MiB "+
		"that all tenants share (--transfer-memory); try again when some have ended", (h.budget.byTenant[h.tenant]-h.counted)>>20, h.budget.total>>20)
}
