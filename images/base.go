package images

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/images/definition"
	"github.com/cellblock/cellblock/images/internal/debian"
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
	if suite := suites[name]; suite != "" {
		j, err := b.newJob(bootstrap{name, suite, b.options.Libexec})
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
		return manifest{}, fmt.Errorf("it is not debian, debian-testing, another built image, or one of %s; an image in a registry needs a tag or a slash, as in %s:latest",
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

// suites are Debian's releases, by the names of their bases.
var suites = map[string]string{definition.Debian: debian.Stable, definition.DebianTesting: debian.Testing}

// bootstrap makes one of Debian's bases, which have no kernel.
type bootstrap struct{ name, suite, libexec string }

func (b bootstrap) imageName() string    { return b.name }
func (b bootstrap) key() (string, error) { return recipeKey(b.name, b.suite), nil }

func (b bootstrap) build(ctx context.Context, d *draft, display *progress.Display) (Image, error) {
	w, err := newInstaller(d, b.libexec, display)
	if err != nil {
		return Image{}, err
	}
	defer w.Tree.Close()
	if err := w.Bootstrap(ctx, b.suite); err != nil {
		return Image{}, err
	}
	if err := w.Seal(); err != nil {
		return Image{}, err
	}
	return Image{Name: b.name, Env: w.Env, Lock: w.Lock(ctx)}, addRootFS(ctx, d, w)
}
