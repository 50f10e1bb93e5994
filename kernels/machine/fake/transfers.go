package fake

import (
	"context"
	"strings"

	"github.com/cellblock/cellblock/internal/blob"
)

// Transfers move a host's snapshots to and from the world's other hosts. They fail when the bucket does.
type Transfers struct {
	Host   *Host
	Bucket blob.Store
}

// Upload stores a snapshot under a key.
func (t Transfers) Upload(ctx context.Context, id, key string) (sizes map[string]int64, err error) {
	saved, err := t.Host.snapshot(id)
	if err != nil {
		return nil, err
	}
	t.Host.world.uploaded.Store(id, saved)
	return map[string]int64{id: saved.description.Bytes}, t.Bucket.Put(ctx, key, strings.NewReader(id))
}

// LayersOf gives none, since fake machines have no layers.
func (Transfers) LayersOf(context.Context, string) ([]string, error) { return nil, nil }

// Delete removes what is under a key.
func (t Transfers) Delete(ctx context.Context, key string) error { return t.Bucket.Delete(ctx, key) }

// Download brings a snapshot here, if it isn't.
func (t Transfers) Download(ctx context.Context, id, key string) error {
	if _, err := t.Host.snapshot(id); err == nil {
		return nil
	}
	content, err := t.Bucket.Open(ctx, key)
	if err != nil {
		return err
	}
	saved, _ := t.Host.world.uploaded.Load(id) // only Upload makes such a blob
	t.Host.add(saved.(*snapshot))
	return content.Close()
}

// PullImage has nothing to do, since fake machines need no image.
func (Transfers) PullImage(context.Context, string) error { return nil }
