package images

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/images/definition"
	"github.com/cellblock/cellblock/images/internal/install"
	"github.com/cellblock/cellblock/images/internal/oci"
	"github.com/cellblock/cellblock/images/internal/progress"
	"github.com/cellblock/cellblock/images/rootfs"
)

// A base is what an image starts from.
type base struct {
	id string // changes with its content
	// load fills the tree and describes it. Only Cellblock's own images come with a kernel.
	load func(context.Context, *rootfs.Tree) (Image, error)
}

func (b builder) findBase(ctx context.Context, def definition.Definition) (base, error) {
	if oci.IsReference(def.Base) {
		image, err := oci.Open(ctx, def.Base)
		if err != nil {
			return base{}, err
		}
		return base{image.ID, func(ctx context.Context, tree *rootfs.Tree) (Image, error) {
			return Image{Env: image.Env}, image.Unpack(ctx, tree, b.display)
		}}, nil
	}
	name := strings.ToLower(def.Base)
	if name == definition.Debian {
		j, err := b.newJob(bootstrap{b.options.Libexec})
		return base{j.key, func(ctx context.Context, tree *rootfs.Tree) (Image, error) {
			m, err := b.cached(ctx, j)
			if err != nil {
				return Image{}, err
			}
			return m.Image, tree.LoadEROFS(m.RootFS)
		}}, err
	}
	m, err := b.namedBase(ctx, name, def.Name)
	return base{m.ID, func(_ context.Context, tree *rootfs.Tree) (Image, error) {
		return m.Image, tree.LoadEROFS(m.RootFS)
	}}, err
}

// namedBase prefers the store's image to a shipped definition. An image is never built on its
// own last build, which would make each build differ.
func (b builder) namedBase(ctx context.Context, name, building string) (manifest, error) {
	if name != building {
		if m, err := b.store.manifestByName(name); !errors.Is(err, ErrNotFound) {
			return m, err
		}
	}
	if !slices.Contains(Shipped(), name) {
		return manifest{}, fmt.Errorf("it is not debian, another built image, or one of %s; an image in a registry needs a tag or a slash, as in %s:latest",
			strings.Join(Shipped(), ", "), name)
	}
	b.options.Rebuild = false
	j, err := b.shippedJob(ctx, name)
	if err != nil {
		return manifest{}, err
	}
	return b.cached(ctx, j)
}

// cached provides a base without naming it in the store, where it would be offered as a kernel.
func (b builder) cached(ctx context.Context, j job) (manifest, error) {
	cache, err := openCache()
	if err != nil {
		if cache, err = Open(b.store.path("cache")); err != nil {
			return manifest{}, err
		}
	}
	return j.provide(ctx, cache, j.def.imageName()+"-"+j.key, j.fillByBuilding)
}

// bootstrap makes the base named debian, which has no kernel.
type bootstrap struct{ libexec string }

func (bootstrap) imageName() string    { return definition.Debian }
func (bootstrap) key() (string, error) { return recipeKey(definition.Debian, install.Suite), nil }

func (b bootstrap) build(ctx context.Context, d *draft, display *progress.Display) (Image, error) {
	w, err := newWorkshop(d, b.libexec, display)
	if err != nil {
		return Image{}, err
	}
	defer w.Tree.Close()
	if err := w.Bootstrap(ctx); err != nil {
		return Image{}, err
	}
	if err := w.Seal(); err != nil {
		return Image{}, err
	}
	return Image{Name: definition.Debian, Env: w.Env, Lock: w.Lock()}, addRootFS(ctx, d, w)
}
