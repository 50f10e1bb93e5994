package images

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/images/internal/downloads"
)

var (
	// ErrNotFound means that no such image or resource exists.
	ErrNotFound = errors.New("not found")
	// ErrDamaged means that an image's files are not what its build left.
	ErrDamaged = errors.New("damaged image")
)

// A store's folder:
//
//	content/ID/manifest.json
//	content/ID/rootfs.erofs
//	content/ID/resources/logo-*
//	names/NAME.json    points to an ID
//	staging/NAME/      an image on its way in
//	scratch/NAME/      what its build needs meanwhile
//	downloads/         what builds fetched, for the next ones
//	steps/             what the steps of Dockerfiles made, by owner
//	locks/NAME         held by whoever changes NAME
const (
	contentDir   = "content"
	namesDir     = "names"
	stagingDir   = "staging"
	scratchDir   = "scratch"
	downloadsDir = "downloads"
	stepsDir     = "steps"
	locksDir     = "locks"
	manifestFile = "manifest.json"
	rootFSFile   = "rootfs.erofs"
	resourcesDir = "resources"
	nameSuffix   = ".json"
)

// Store is a folder of images. It keeps nothing in memory, so any number of goroutines and
// processes can share one, and each sees the others' builds at once.
type Store struct{ dir string }

// Open opens the store in dir, making it if need be.
func Open(dir string) (*Store, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	for _, sub := range []string{contentDir, namesDir, stagingDir, locksDir} {
		if err := os.MkdirAll(filepath.Join(dir, sub), 0o755); err != nil {
			return nil, fmt.Errorf("open the image store: %w", err)
		}
	}
	return &Store{dir: dir}, nil
}

// Get returns the image that name points to now. As in Jupyter, case does not matter.
func (s *Store) Get(name string) (Image, error) {
	m, err := s.manifestByName(strings.ToLower(name))
	return m.Image, err
}

// ByID returns an image whether or not a name still points to it.
func (s *Store) ByID(id string) (Image, error) {
	m, err := s.manifestByID(id)
	return m.Image, err
}

// List returns the named images, sorted by name. It leaves out a damaged one, so that the
// rest stay usable; Get says what is wrong with it.
func (s *Store) List() ([]Image, error) {
	entries, err := os.ReadDir(s.path(namesDir))
	if err != nil {
		return nil, err
	}
	var list []Image
	for _, entry := range entries {
		name, ok := strings.CutSuffix(entry.Name(), nameSuffix)
		if !ok {
			continue
		}
		m, err := s.manifestByName(name)
		if needsBuild(err) {
			continue
		}
		if err != nil {
			return nil, err
		}
		list = append(list, m.Image)
	}
	slices.SortFunc(list, func(a, b Image) int { return strings.Compare(a.Name, b.Name) })
	return list, nil
}

// Resource returns the content of one of i.Resources.
func (s *Store) Resource(i Image, file string) ([]byte, error) {
	if !idPattern.MatchString(i.ID) || !slices.Contains(i.Resources, file) {
		return nil, fmt.Errorf("resource %q of image %q: %w", file, i.Name, ErrNotFound)
	}
	return os.ReadFile(s.path(contentDir, i.ID, resourcesDir, file))
}

func (s *Store) manifestByName(name string) (manifest, error) {
	if !namePattern.MatchString(name) {
		return manifest{}, fmt.Errorf("image %q: %w", name, ErrNotFound)
	}
	var pointer nameFile
	_, err := readVersioned(s.path(namesDir, name+nameSuffix), &pointer)
	if errors.Is(err, fs.ErrNotExist) {
		err = ErrNotFound
	}
	if err != nil {
		return manifest{}, fmt.Errorf("image %q: %w", name, err)
	}
	return s.manifestByID(pointer.ID)
}

// manifestByID checks the manifest's hash and the files' sizes. Hashing the files too would
// add seconds to every start.
func (s *Store) manifestByID(id string) (manifest, error) {
	if !idPattern.MatchString(id) {
		return manifest{}, fmt.Errorf("image %q: %w", id, ErrNotFound)
	}
	var m manifest
	path := s.path(contentDir, id, manifestFile)
	content, err := readVersioned(path, &m)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return manifest{}, fmt.Errorf("image %s: %w", id, ErrNotFound)
	case err != nil:
		return manifest{}, err
	case contentID(content) != id:
		return manifest{}, fmt.Errorf("%w: %s was changed", ErrDamaged, path)
	}
	for file, want := range m.Files {
		path := s.path(contentDir, id, file)
		info, err := os.Stat(path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return manifest{}, fmt.Errorf("%w: %s is missing", ErrDamaged, path)
		case err != nil:
			return manifest{}, err
		case info.Size() != want.Bytes:
			return manifest{}, fmt.Errorf("%w: %s has %d bytes, not %d", ErrDamaged, path, info.Size(), want.Bytes)
		}
	}
	m.ID, m.RootFS = id, s.path(contentDir, id, rootFSFile)
	m.TracksVariables = m.TracksVariables || m.Extension
	return m, nil
}

// needsBuild tells whether a failed look-up is one that a build cures.
func needsBuild(err error) bool { return errors.Is(err, ErrNotFound) || errors.Is(err, ErrDamaged) }

const maxDownloadBytes = 4 << 30

func (s *Store) downloads() downloads.Cache {
	return downloads.Cache{Dir: s.path(downloadsDir), MaxBytes: maxDownloadBytes}
}

func (s *Store) path(parts ...string) string {
	return filepath.Join(s.dir, filepath.Join(parts...))
}
