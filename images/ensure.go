package images

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cellblock/cellblock/images/internal/progress"
)

// A recipe is one way to make an image.
type recipe interface {
	imageName() string
	// key changes whenever the definition would build something else.
	key() (string, error)
	// build adds the image's files to the draft and describes them.
	build(ctx context.Context, d *draft, display *progress.Display) (Image, error)
}

// ensure returns the image of a definition that ships with Cellblock, making it if need be.
func (s *Store) ensure(ctx context.Context, def recipe, display *progress.Display) (Image, error) {
	key, err := def.key()
	if err != nil {
		return Image{}, err
	}
	name := def.imageName()
	existing, existingErr := s.manifestByName(name)
	if existingErr == nil && existing.satisfies(key) {
		return existing.Image, nil
	}

	job := job{def: def, key: key, display: display}
	m, err := job.provide(ctx, s, name, job.fillFromCache)
	switch {
	case err == nil:
		display.Step("Image %s is ready (%s, %d MB)", name, m.ID[:12], m.Files[rootFSFile].Bytes/1e6)
		return m.Image, nil
	case existingErr == nil && ctx.Err() == nil:
		// An upgrade on a machine that can't build must not stop the gateway.
		display.Step("Keeping the older image %s, because the new one failed: %v", name, err)
		return existing.Image, nil
	}
	return Image{}, fmt.Errorf("build image %s: %w", name, err)
}

// satisfies is also true of an image that the user put in a shipped one's place.
func (m manifest) satisfies(key string) bool { return m.Definition == key || !m.Shipped }

// A job gets one definition's image into a store.
type job struct {
	def     recipe
	key     string
	display *progress.Display

	isCustom bool // the definition is the user's
	isAsked  bool // by name or file, so another image of the same name will not do
	rebuild  bool
}

func (j job) accepts(m manifest) bool {
	return !j.rebuild && (m.Definition == j.key || !j.isAsked && m.satisfies(j.key))
}

// provide returns the store's image of that name, first calling fill under the name's lock
// if it is absent, damaged or outdated.
func (j job) provide(ctx context.Context, s *Store, name string, fill func(context.Context, *draft) (manifest, error)) (manifest, error) {
	d, err := s.openDraft(ctx, name, func() { j.display.Step("Waiting for another build of %s", j.def.imageName()) })
	if err != nil {
		return manifest{}, err
	}
	defer d.close()
	m, err := s.manifestByName(name)
	if needsBuild(err) || (err == nil && !j.accepts(m)) {
		return fill(ctx, d)
	}
	return m, err
}

func (j job) fillFromCache(ctx context.Context, d *draft) (manifest, error) {
	cache, err := openCache()
	if err != nil {
		j.display.Step("Building without a cache: %v", err)
		return j.fillByBuilding(ctx, d)
	}
	cached, err := j.provide(ctx, cache, j.def.imageName()+"-"+j.key, j.fillByBuilding)
	if err != nil {
		return manifest{}, err
	}
	return d.publishCopy(ctx, cache, cached)
}

func (j job) fillByBuilding(ctx context.Context, d *draft) (manifest, error) {
	j.display.Step("Building image %s; this can take a few minutes, once", j.def.imageName())
	image, err := j.def.build(ctx, d, j.display)
	if err != nil {
		return manifest{}, err
	}
	return d.publish(manifest{Image: image, Definition: j.key, Shipped: !j.isCustom})
}

// openCache opens the user's cache: a store in which each name ends in its definition's key.
func openCache() (*Store, error) {
	dir := os.Getenv("CELLBLOCK_CACHE_DIR")
	if dir == "" {
		userCache, err := os.UserCacheDir()
		if err != nil {
			return nil, err
		}
		dir = filepath.Join(userCache, "cellblock")
	}
	return Open(filepath.Join(dir, "images"))
}
