package sessiontest

import (
	"bytes"
	"context"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/cellblock/cellblock/internal/blob"
)

// Blobs is a blob.Store. Its zero value is empty.
type Blobs struct {
	mu   sync.Mutex
	data map[string][]byte
}

// Put implements blob.Store.
func (b *Blobs) Put(_ context.Context, key string, content io.Reader) error {
	data, err := io.ReadAll(content)
	if err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.data == nil {
		b.data = map[string][]byte{}
	}
	b.data[key] = data
	return nil
}

// Open implements blob.Store.
func (b *Blobs) Open(_ context.Context, key string) (io.ReadCloser, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	data, found := b.data[key]
	if !found {
		return nil, blob.ErrNotFound
	}
	return io.NopCloser(bytes.NewReader(data)), nil
}

// Copy implements blob.Store.
func (b *Blobs) Copy(ctx context.Context, from, to string) error {
	content, err := b.Open(ctx, from)
	if err != nil {
		return err
	}
	return b.Put(ctx, to, content)
}

// Delete implements blob.Store.
func (b *Blobs) Delete(_ context.Context, key string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.data, key)
	return nil
}

// DeletePrefix implements blob.Store.
func (b *Blobs) DeletePrefix(_ context.Context, prefix string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.data, func(key string, _ []byte) bool { return strings.HasPrefix(key, prefix) })
	return nil
}

// Keys lists the blobs in order.
func (b *Blobs) Keys() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Sorted(maps.Keys(b.data))
}
