package blob

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"

	"github.com/minio/minio-go/v7"
)

// maxSmallBytes bounds a blob that is read whole.
const maxSmallBytes = 64 << 20

// ErrChanged means that a blob is no longer at the version that was read.
var ErrChanged = errors.New("another writer has changed the blob")

// A Version stands for a blob's content. It is empty for a missing blob.
type Version string

// Read returns a small blob. A missing one is empty, and no error.
func (b *Bucket) Read(ctx context.Context, key string) ([]byte, Version, error) {
	content, version, err := b.open(ctx, key)
	if errors.Is(err, ErrNotFound) {
		return nil, "", nil
	} else if err != nil {
		return nil, "", err
	}
	defer content.Close()
	data, err := io.ReadAll(io.LimitReader(content, maxSmallBytes))
	return data, version, b.explain(key, err)
}

// Swap replaces a small blob, if it is still at a version. After any error, even
// ErrChanged, the write may have been made: only another Read can tell.
func (b *Bucket) Swap(ctx context.Context, key string, from Version, data []byte) error {
	if err := checkKey(key); err != nil {
		return err
	}
	options := minio.PutObjectOptions{DisableMultipart: true}
	if from == "" {
		options.SetMatchETagExcept("*")
	} else {
		options.SetMatchETag(string(from))
	}
	_, err := b.client.PutObject(ctx, b.name, b.prefix+key, bytes.NewReader(data), int64(len(data)), options)
	if err = b.explain(key, err); errors.Is(err, ErrNotFound) {
		return ErrChanged
	}
	return err
}

// Edit changes a small blob without losing another writer's change, and returns
// what it then holds. edit may be called again.
func (b *Bucket) Edit(ctx context.Context, key string, edit func(old []byte) ([]byte, error)) ([]byte, error) {
	for {
		old, version, err := b.Read(ctx, key)
		if err != nil {
			return nil, err
		}
		data, err := edit(old)
		if err != nil || bytes.Equal(data, old) {
			return data, err
		}
		if err := b.Swap(ctx, key, version, data); !errors.Is(err, ErrChanged) {
			return data, err
		}
	}
}

// Agree returns what a small blob holds, which is proposal if no one was earlier.
func (b *Bucket) Agree(ctx context.Context, key string, proposal []byte) ([]byte, error) {
	return b.Edit(ctx, key, func(old []byte) ([]byte, error) {
		if len(old) > 0 {
			return old, nil
		}
		return proposal, nil
	})
}

// CheckSwaps fails for a server that ignores the conditions on a write, as some do.
func (b *Bucket) CheckSwaps(ctx context.Context) error {
	key := "probes/" + rand.Text()
	if err := b.Swap(ctx, key, "", []byte("1")); err != nil {
		return err
	}
	defer func() { _ = b.Delete(ctx, key) }() // it is one byte
	for _, stale := range []Version{"", "00000000000000000000000000000000"} {
		if err := b.Swap(ctx, key, stale, []byte("2")); err == nil {
			return errors.New("the S3 server ignores If-Match or If-None-Match on a write, so it can't decide who owns a session")
		} else if !errors.Is(err, ErrChanged) {
			return err
		}
	}
	return nil
}
