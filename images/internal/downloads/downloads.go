// Package downloads keeps what builds fetch for the builds after them. It is the server's own,
// not a public API.
//
// Debian's packages are shared by all images, since the host verifies them and no sandbox can
// write to them. What pip, conda and npm fetch has been within reach of a build's own code, so
// only the same image gets it back, and on the host it is one archive that is never unpacked.
package downloads

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/cellblock/cellblock/images/internal/filelock"
	"github.com/cellblock/cellblock/images/rootfs"
)

// version names the layout's folder. Nothing in it is needed, so a new layout starts afresh.
const version = "v1"

// Cache is a folder of downloads.
type Cache struct {
	Dir      string
	MaxBytes int64
}

func (c Cache) content() string             { return filepath.Join(c.Dir, version) }
func (c Cache) archive(image string) string { return filepath.Join(c.content(), image+".tar") }

func (c Cache) lock(ctx context.Context, onWait func()) (io.Closer, error) {
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return nil, err
	}
	return filelock.Lock(ctx, filepath.Join(c.Dir, "lock"), onWait)
}

// Use gives the folder to one caller at a time, and then brings it back within its bound.
func (c Cache) Use(ctx context.Context, onWait func(), use func(dir string) error) error {
	lock, err := c.lock(ctx, onWait)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := os.MkdirAll(c.content(), 0o700); err != nil {
		return err
	}
	return errors.Join(use(c.content()), c.trim())
}

// trim deletes the archives that were used longest ago. Package lists are few, and stay.
func (c Cache) trim() error {
	type file struct {
		fs.FileInfo
		path string
	}
	var archives []file
	var total int64
	err := filepath.Walk(c.content(), func(path string, info fs.FileInfo, err error) error {
		if ending := filepath.Ext(path); err == nil && (ending == ".deb" || ending == ".tar") {
			archives, total = append(archives, file{info, path}), total+info.Size()
		}
		return err
	})
	slices.SortFunc(archives, func(a, b file) int { return a.ModTime().Compare(b.ModTime()) })
	for ; total > c.MaxBytes; archives = archives[1:] {
		err, total = errors.Join(err, os.Remove(archives[0].path)), total-archives[0].Size()
	}
	return err
}

// Keep replaces an image's own downloads with the files in its tree's folder dir.
func (c Cache) Keep(ctx context.Context, image string, tree *rootfs.Tree, dir string) error {
	return c.Use(ctx, func() {}, func(content string) error {
		file, err := os.Create(filepath.Join(content, "partial"))
		if err != nil {
			return err
		}
		defer os.Remove(file.Name())
		if err := errors.Join(pack(file, tree, dir, c.MaxBytes), file.Close()); err != nil {
			return err
		}
		return os.Rename(file.Name(), c.archive(image))
	})
}

// pack leaves out links, and the files for which there is no more room.
func pack(to io.Writer, tree *rootfs.Tree, dir string, room int64) error {
	const overhead = 4 << 10 // of headers and padding, at most
	buffer := bufio.NewWriterSize(struct{ io.Writer }{to}, 1<<20)
	archive := tar.NewWriter(buffer)
	err := fs.WalkDir(tree, dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		if err != nil || info.Size()+overhead > room {
			return err
		}
		room -= info.Size() + overhead
		content, err := tree.Open(name)
		if err == nil {
			err = archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: info.Size(), ModTime: info.ModTime()})
		}
		if err == nil {
			_, err = io.Copy(archive, content)
		}
		return err
	})
	return errors.Join(err, archive.Close(), buffer.Flush())
}

// Lend puts what Keep took back in its place. A damaged archive adds nothing.
func (c Cache) Lend(ctx context.Context, image string, tree *rootfs.Tree) error {
	file, err := os.Open(c.archive(image))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	return tree.ApplyLayer(ctx, bufio.NewReader(file))
}

// Forget deletes an image's own downloads.
func (c Cache) Forget(image string) error { return os.RemoveAll(c.archive(image)) }

// Clear deletes everything, once no build is downloading.
func (c Cache) Clear(ctx context.Context) error {
	lock, err := c.lock(ctx, func() {})
	if err != nil {
		return fmt.Errorf("clear the downloads: %w", err)
	}
	defer lock.Close()
	return os.RemoveAll(c.content())
}
