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
	draft, err := os.CreateTemp(d.drafts, "")
	if err != nil {
		return err
	}
	_, err = io.Copy(draft, content)
	if err = errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return errors.Join(err, os.Remove(draft.Name()))
	}
	return d.publish(draft.Name(), path)
}

// publish moves a draft to its place, and makes every folder above it durable.
func (d *Dir) publish(draft, path string) error {
	// Renaming onto another link of the same file leaves the draft behind too.
	defer func() { _ = os.Remove(draft) }()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if err := os.Rename(draft, path); err != nil {
		return err
	}
	for path != d.root {
		path = filepath.Dir(path)
		folder, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(folder.Sync(), folder.Close()); err != nil {
			return err
		}
	}
	return nil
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
		return d.publish(draft, target)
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
