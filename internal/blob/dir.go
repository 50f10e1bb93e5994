package blob

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/cellblock/cellblock/internal/durable"
)

// A Dir is a Store in a local folder that one process uses.
type Dir struct{ root, drafts string }

// OpenDir makes the folder if need be, and removes half-written blobs.
func OpenDir(root string) (*Dir, error) {
	d := &Dir{root: filepath.Clean(root), drafts: filepath.Join(root, ".drafts")}
	if err := errors.Join(os.RemoveAll(d.drafts), os.MkdirAll(d.drafts, 0o700)); err != nil {
		return nil, fmt.Errorf("open the blob folder: %w", err)
	}
	return d, nil
}

func (d *Dir) path(ctx context.Context, key string) (string, error) {
	if err := checkKey(key); err != nil {
		return "", err
	}
	return filepath.Join(d.root, key), ctx.Err()
}

// Put implements Store.
func (d *Dir) Put(ctx context.Context, key string, content io.Reader) error {
	path, err := d.path(ctx, key)
	if err != nil {
		return err
	}
	draft, err := renameio.NewPendingFile(path, renameio.WithTempDir(d.drafts))
	if err != nil {
		return err
	}
	defer func() { _ = draft.Cleanup() }()
	if _, err := io.Copy(draft, content); err != nil {
		return err
	}
	return d.publish(path, draft.CloseAtomicallyReplace)
}

// publish has move put a draft at path, and makes every folder above it durable.
func (d *Dir) publish(path string, move func() error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	err := move()
	for err == nil && path != d.root {
		path = filepath.Dir(path)
		err = durable.Sync(path)
	}
	return err
}

// Open implements Store.
func (d *Dir) Open(ctx context.Context, key string) (io.ReadCloser, error) {
	path, err := d.path(ctx, key)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %s", ErrNotFound, key)
	} else if err != nil {
		return nil, err
	}
	return file, nil
}

// Copy implements Store. Files are never changed in place, so a link will do.
func (d *Dir) Copy(ctx context.Context, from, to string) error {
	source, sourceErr := d.path(ctx, from)
	target, targetErr := d.path(ctx, to)
	if err := errors.Join(sourceErr, targetErr); err != nil {
		return err
	}
	if draft := filepath.Join(d.drafts, rand.Text()); os.Link(source, draft) == nil {
		defer os.Remove(draft) // renaming onto another link of the same file leaves it behind too
		return d.publish(target, func() error { return os.Rename(draft, target) })
	}
	content, err := d.Open(ctx, from)
	if err != nil {
		return err
	}
	return errors.Join(d.Put(ctx, to, content), content.Close())
}

// Delete implements Store.
func (d *Dir) Delete(ctx context.Context, key string) error {
	path, err := d.path(ctx, key)
	if err != nil {
		return err
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// DeletePrefix implements Store.
func (d *Dir) DeletePrefix(ctx context.Context, prefix string) error {
	folder, err := folderOf(prefix)
	if err != nil {
		return err
	}
	path, err := d.path(ctx, folder)
	if err != nil {
		return err
	}
	return os.RemoveAll(path)
}
