package images

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"

	"github.com/cellblock/cellblock/images/internal/filelock"
	"github.com/cellblock/cellblock/images/rootfs"
	"github.com/cellblock/cellblock/internal/durable"
)

// A draft is an image on its way into a store. Nobody sees it before publish, and it holds
// its name's lock until close.
type draft struct {
	store *Store
	name  string
	lock  io.Closer
	files map[string]digest
}

// openDraft waits for the name's lock, calling onWait once if another has it.
func (s *Store) openDraft(ctx context.Context, name string, onWait func()) (*draft, error) {
	lock, err := filelock.Lock(ctx, s.path(locksDir, name), onWait)
	if err != nil {
		return nil, err
	}
	d := &draft{store: s, name: name, lock: lock, files: map[string]digest{}}
	// A holder that was killed may have left files.
	if err := errors.Join(d.clear(), os.MkdirAll(d.path(resourcesDir), 0o755)); err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

func (d *draft) path(file string) string { return d.store.path(stagingDir, d.name, file) }

// scratch makes an empty folder that lasts no longer than the draft.
func (d *draft) scratch() (string, error) {
	parent := d.store.path(scratchDir, d.name)
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return "", err
	}
	return os.MkdirTemp(parent, "")
}

func (d *draft) clear() error {
	return errors.Join(os.RemoveAll(d.path("")), os.RemoveAll(d.store.path(scratchDir, d.name)))
}

// close drops whatever was not published.
func (d *draft) close() {
	_ = d.clear() // the next draft of this name tries again
	_ = d.lock.Close()
}

// add stores a file, hashing it on the way.
func (d *draft) add(ctx context.Context, file string, content io.Reader) error {
	hash := sha256.New()
	size, err := writeReadOnly(d.path(file), io.TeeReader(rootfs.Interruptible(ctx, content), hash))
	d.files[file] = digest{Bytes: size, SHA256: hex.EncodeToString(hash.Sum(nil))}
	return err
}

// adopt takes a scratch file as the image's.
func (d *draft) adopt(ctx context.Context, file, from string) error {
	opened, err := os.Open(from)
	if err != nil {
		return err
	}
	defer opened.Close()
	synced := make(chan error, 1)
	go func() { synced <- opened.Sync() }()
	hash := sha256.New()
	size, err := io.CopyBuffer(hash, rootfs.Interruptible(ctx, opened), make([]byte, 256<<10))
	d.files[file] = digest{Bytes: size, SHA256: hex.EncodeToString(hash.Sum(nil))}
	return errors.Join(err, <-synced, opened.Chmod(0o444), os.Rename(from, d.path(file)))
}

// publish makes an image of the added files and points the name at it.
func (d *draft) publish(m manifest) (manifest, error) {
	id, err := d.describe(m)
	if err != nil {
		return manifest{}, err
	}
	return d.commit(id, d.name)
}

// describe adds the manifest, and gives the image's id.
func (d *draft) describe(m manifest) (id string, err error) {
	m.Version, m.Files = m.version(), d.files
	content, err := json.MarshalIndent(m, "", "  ")
	if len(content) > maxManifestBytes {
		return "", fmt.Errorf("the image's variables, kernelspec and list of packages are over the limit of %d MiB", maxManifestBytes>>20)
	}
	if err == nil {
		_, err = writeReadOnly(d.path(manifestFile), bytes.NewReader(content))
	}
	return contentID(content), err
}

// publishCopy brings in an image of another store.
func (d *draft) publishCopy(ctx context.Context, from *Store, m manifest) (manifest, error) {
	if err := d.copyFrom(ctx, from, m); err != nil {
		return manifest{}, err
	}
	return d.commit(m.ID, d.name)
}

// copyFrom uses hard links where the two stores share a file system.
func (d *draft) copyFrom(ctx context.Context, from *Store, m manifest) error {
	for _, file := range append(slices.Collect(maps.Keys(m.Files)), manifestFile) {
		if err := linkOrCopy(ctx, from.path(contentDir, m.ID, file), d.path(file)); err != nil {
			return err
		}
	}
	return nil
}

// commit moves the content into place durably, and only then the name, if one is given.
func (d *draft) commit(id, name string) (manifest, error) {
	s := d.store
	lock, err := s.lockContent(context.Background())
	if err != nil {
		return manifest{}, err
	}
	defer lock.Close()
	if _, err := s.manifestByID(id); needsBuild(err) {
		target := s.path(contentDir, id)
		if err := errors.Join(durable.Sync(d.path(resourcesDir)), durable.Sync(d.path("")), os.RemoveAll(target)); err != nil {
			return manifest{}, err
		}
		if err := os.Rename(d.path(""), target); err != nil {
			return manifest{}, err
		}
		if err := durable.Sync(s.path(contentDir)); err != nil {
			return manifest{}, err
		}
	}
	if name == "" {
		return s.manifestByID(id)
	}
	if err := d.point(name, id); err != nil {
		return manifest{}, err
	}
	return s.manifestByID(id)
}

// point makes a name stand for an image. Its file is written in the draft's folder, which
// the next holder of the name clears after a crash.
func (d *draft) point(name, id string) error {
	pointer, err := json.Marshal(nameFile{Version: formatVersion, ID: id})
	if err := errors.Join(err, os.MkdirAll(d.path(""), 0o755)); err != nil {
		return err
	}
	names := d.store.path(namesDir)
	file, err := renameio.NewPendingFile(filepath.Join(names, name+nameSuffix), renameio.WithTempDir(d.path("")), renameio.WithStaticPermissions(0o444))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	if _, err := file.Write(pointer); err != nil {
		return err
	}
	return durable.Commit(file, names)
}

// lockContent keeps Prune from taking new content, which has no name yet, for unused.
func (s *Store) lockContent(ctx context.Context) (io.Closer, error) {
	return filelock.Lock(ctx, s.path(locksDir, ".content"), func() {})
}

func linkOrCopy(ctx context.Context, from, to string) error {
	if os.Link(from, to) == nil {
		return nil
	}
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	_, err = writeReadOnly(to, rootfs.Interruptible(ctx, source))
	return err
}

// writeReadOnly makes a new, durable file. It is readable by all whatever the umask, because
// a sandbox in a user namespace opens it under another id.
func writeReadOnly(path string, content io.Reader) (int64, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o444)
	if err != nil {
		return 0, err
	}
	size, err := io.Copy(file, content)
	if err == nil {
		err = errors.Join(file.Chmod(0o444), file.Sync())
	}
	return size, errors.Join(err, file.Close())
}
