package tenants

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/cellblock/cellblock/internal/blob"
)

// In a cluster the file of tokens is in the bucket, and each node has a copy.
const sharedKey = "cluster/v1/" + fileName

// Follow brings a data folder's copy of the tokens up to date.
func Follow(ctx context.Context, bucket *blob.Bucket, dir string) error {
	shared, version, err := bucket.Read(ctx, sharedKey)
	if err != nil || version == "" {
		return err
	}
	if own, _ := os.ReadFile(filepath.Join(dir, fileName)); bytes.Equal(own, shared) { // a missing one differs
		return nil
	}
	return replace(dir, fileName, shared)
}

// InBucket calls use with a folder that holds a cluster's tokens, and stores what
// it changes. use is called again if someone else was quicker.
func InBucket(ctx context.Context, bucket *blob.Bucket, use func(dir string) error) error {
	dir, err := os.MkdirTemp("", "cellblock-tokens-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, fileName)
	_, err = bucket.Edit(ctx, sharedKey, func(old []byte) ([]byte, error) {
		if len(old) == 0 {
			old = []byte(`{"version": 1, "tokens": []}`)
		}
		if err := os.WriteFile(path, old, 0o600); err != nil {
			return nil, err
		}
		useErr := use(dir)
		changed, err := os.ReadFile(path)
		return changed, errors.Join(useErr, err)
	})
	return err
}
