// Package shelf keeps small JSON documents and blobs where every node finds them: in a cluster's bucket,
// or else in a folder. It is the server's own package.
package shelf

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/cellblock/cellblock/internal/blob"
)

const (
	patience = 30 * time.Second
	maxBytes = 16 << 20
)

// A Shelf is safe for concurrent use.
type Shelf struct {
	blob.Store
	// Bucket is nil outside a cluster.
	Bucket *blob.Bucket

	editing sync.Mutex // in place of a bucket's swaps
}

// Open uses dir if bucket is nil.
func Open(dir string, bucket *blob.Bucket) (*Shelf, error) {
	if bucket != nil {
		return &Shelf{Store: bucket, Bucket: bucket}, nil
	}
	folder, err := blob.OpenDir(dir)
	return &Shelf{Store: folder}, err
}

// A Document is a value with the version of its format.
type Document[T any] struct {
	Shelf   *Shelf
	Key     string
	Version int
}

type stored[T any] struct {
	Version int `json:"version"`
	Value   T   `json:"value"`
}

func (d Document[T]) decode(data []byte) (value T, err error) {
	if len(data) == 0 {
		return value, nil
	}
	var raw stored[json.RawMessage]
	if err = json.Unmarshal(data, &raw); err == nil && raw.Version > d.Version {
		err = fmt.Errorf("it has version %d, which needs a newer Cellblock", raw.Version)
	} else if err == nil {
		err = json.Unmarshal(raw.Value, &value)
	}
	if err != nil {
		return value, fmt.Errorf("read %s: %w", d.Key, err)
	}
	return value, nil
}

func (d Document[T]) read(ctx context.Context) ([]byte, error) {
	content, err := d.Shelf.Open(ctx, d.Key)
	if errors.Is(err, blob.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer content.Close()
	return io.ReadAll(io.LimitReader(content, maxBytes))
}

// Read gives the zero value for a document that is missing.
func (d Document[T]) Read(ctx context.Context) (value T, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	data, err := d.read(ctx)
	if err != nil {
		return value, err
	}
	return d.decode(data)
}

// Write is for a document that has one writer.
func (d Document[T]) Write(ctx context.Context, value T) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	data, err := json.Marshal(stored[T]{d.Version, value})
	if err != nil {
		return err
	}
	return d.Shelf.Put(ctx, d.Key, bytes.NewReader(data))
}

// Edit changes the document without losing another writer's change. edit may be called again, even after
// its change was stored.
func (d Document[T]) Edit(ctx context.Context, edit func(*T) error) (value T, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	change := func(old []byte) (_ []byte, err error) {
		if value, err = d.decode(old); err == nil {
			err = edit(&value)
		}
		if err != nil {
			return nil, err
		}
		return json.Marshal(stored[T]{d.Version, value})
	}
	if d.Shelf.Bucket != nil {
		_, err = d.Shelf.Bucket.Edit(ctx, d.Key, change)
		return value, err
	}
	d.Shelf.editing.Lock()
	defer d.Shelf.editing.Unlock()
	old, err := d.read(ctx)
	if err != nil {
		return value, err
	}
	data, err := change(old)
	if err != nil || bytes.Equal(old, data) {
		return value, err
	}
	return value, d.Shelf.Put(ctx, d.Key, bytes.NewReader(data))
}
