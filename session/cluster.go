package session

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"
)

// A Directory is a Store in which a cluster's nodes look up each other's sessions.
type Directory interface {
	// Record returns one record, or none.
	Record(ctx context.Context, id string) ([][]byte, error)
	// Group returns the records whose updates named a group.
	Group(ctx context.Context, group string) ([][]byte, error)
}

var errNoDirectory = errors.New("this store serves only one node")

// EpochOf is the first epoch under a fencing number. No earlier owner can count
// up to it, so the store refuses all that those write.
func EpochOf(fence uint64) uint64 { return fence << 32 }

// Fence rises with each change of owner in a cluster, and is 0 outside one.
func (r Record) Fence() uint64 { return r.Epoch >> 32 }

// SharedRoot is where a cluster's bucket has each SharedPrefix.
const SharedRoot = "sessions/v1/"

// SharedPrefix holds what other nodes need of a session, and is deleted with it.
func SharedPrefix(id string) string { return SharedRoot + id + "/" }

func (r Record) group() string {
	switch {
	case r.Fence() == 0:
		return ""
	case r.Publication != nil:
		return "publications:" + r.Tenant
	case r.Expiry != nil:
		return expiryGroup(r.Tenant, r.Expiry.Workspace, r.Expiry.Path)
	}
	return "sessions:" + r.Tenant
}

func expiryGroup(tenant, workspace, path string) string {
	return fmt.Sprintf("expiries:%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", tenant, workspace, path)))
}

// Record reads any node's record of a session.
func (b *Book) Record(ctx context.Context, id string) (Record, error) {
	records, err := b.lookUp(ctx, func(d Directory) ([][]byte, error) { return d.Record(ctx, id) })
	if err == nil && len(records) == 0 {
		err = ErrNotFound
	}
	if err != nil {
		return Record{}, err
	}
	return records[0], nil
}

// Sessions reads the records of a tenant's sessions on all nodes.
func (b *Book) Sessions(ctx context.Context, tenant string) ([]Record, error) {
	return b.lookUp(ctx, func(d Directory) ([][]byte, error) { return d.Group(ctx, "sessions:"+tenant) })
}

// Publications reads those that a tenant has made on any node.
func (b *Book) Publications(ctx context.Context, tenant string) ([]Record, error) {
	return b.lookUp(ctx, func(d Directory) ([][]byte, error) { return d.Group(ctx, "publications:"+tenant) })
}

// Expiries reads the notes that any node has left for a notebook.
func (b *Book) Expiries(ctx context.Context, tenant string, notebook Notebook) ([]Record, error) {
	return b.lookUp(ctx, func(d Directory) ([][]byte, error) {
		return d.Group(ctx, expiryGroup(tenant, notebook.Workspace, notebook.Path))
	})
}

// lookUp doesn't wait for the store: whoever changes what others look for does that.
func (b *Book) lookUp(ctx context.Context, read func(Directory) ([][]byte, error)) ([]Record, error) {
	directory, isShared := b.store.(Directory)
	if !isShared {
		return nil, errNoDirectory
	}
	records, err := decodeAll[Record](ctx, func() ([][]byte, error) { return read(directory) })
	return records, cmp.Or(err, b.lengthenAll(ctx, records))
}

// Recheck has the book see at once whether the store has forgotten changes.
func (b *Book) Recheck() { b.feeder.doubt() }

// IsSteady reports whether the store has all that this book gave it, and was last found
// to have gone back at least that long ago. Until then other nodes may be refilling it.
func (b *Book) IsSteady(ctx context.Context, since time.Duration) bool {
	isSound, err := b.feeder.check(ctx)
	return err == nil && isSound && time.Since(b.feeder.seen().rewound) >= since
}
