package images

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/cellblock/cellblock/internal/durable"
)

// Remove takes a name away. The image's files stay until Prune.
func (s *Store) Remove(ctx context.Context, name string) error {
	name = strings.ToLower(name)
	pointer := s.path(namesDir, name+nameSuffix)
	if _, err := os.Lstat(pointer); !namePattern.MatchString(name) || errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("image %q: %w", name, ErrNotFound)
	}
	d, err := s.openDraft(ctx, name, func() {})
	if err != nil {
		return err
	}
	defer d.close()
	if err := os.Remove(pointer); err != nil {
		return err
	}
	return errors.Join(durable.Sync(s.path(namesDir)), s.downloads().Forget(name))
}

// ClearDownloads deletes what the operator's builds have fetched or cached, here and in the user's cache.
func (s *Store) ClearDownloads(ctx context.Context) error {
	err := errors.Join(s.downloads().Clear(ctx), s.steps(operator, 0).Clear())
	if cache, openErr := openCache(); openErr == nil {
		err = errors.Join(err, cache.downloads().Clear(ctx))
	}
	return err
}

// Prune deletes the images that have no name and whose ids inUse does not return, and what killed
// builds left. It returns the ids of the nameless images that it deleted and that it kept.
// Tenants' images are left to the gateway, which knows their names.
func (s *Store) Prune(ctx context.Context, inUse func() (map[string]bool, error)) (deleted, kept []string, err error) {
	s.sweepDrafts(ctx)
	lock, err := s.lockContent(ctx)
	if err != nil {
		return nil, nil, err
	}
	defer lock.Close()
	named, err := s.namedIDs()
	if err != nil {
		return nil, nil, err
	}
	used, err := inUse()
	if err != nil {
		return nil, nil, err
	}
	entries, err := os.ReadDir(s.path(contentDir))
	for _, entry := range entries {
		switch id := entry.Name(); {
		case named[id] || !idPattern.MatchString(id) || s.ownerOf(id) != "":
		case used[id]:
			kept = append(kept, id)
		default:
			if err := os.RemoveAll(s.path(contentDir, id)); err != nil {
				return deleted, kept, err
			}
			deleted = append(deleted, id)
		}
	}
	return deleted, kept, err
}

// ownerOf reads only the manifest, so that it knows a damaged image too.
func (s *Store) ownerOf(id string) string {
	var m struct{ Owner string }
	_, _ = readVersioned(s.path(contentDir, id, manifestFile), &m) // without it, the image is no one's
	return m.Owner
}

func (s *Store) namedIDs() (map[string]bool, error) {
	entries, err := os.ReadDir(s.path(namesDir))
	named := map[string]bool{}
	for _, entry := range entries {
		var pointer nameFile
		if _, err := readVersioned(s.path(namesDir, entry.Name()), &pointer); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		named[pointer.ID] = true
	}
	return named, err
}

// sweepDrafts clears the folders of each name that nobody is building.
func (s *Store) sweepDrafts(ctx context.Context) {
	for _, dir := range []string{stagingDir, scratchDir} {
		entries, _ := os.ReadDir(s.path(dir)) // the next build of a name clears its own in any case
		for _, entry := range entries {
			ctx, giveUp := context.WithCancel(ctx)
			if d, err := s.openDraft(ctx, entry.Name(), giveUp); err == nil {
				d.close()
			}
			giveUp()
		}
	}
}

// IDOfRootFS returns the id of the image whose file is at path, or "".
func IDOfRootFS(path string) string {
	if id := filepath.Base(filepath.Dir(path)); idPattern.MatchString(id) {
		return id
	}
	return ""
}
