package images

import (
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/cellblock/cellblock/images/definition"
	"github.com/cellblock/cellblock/images/internal/install"
	"github.com/cellblock/cellblock/images/internal/progress"
	"github.com/cellblock/cellblock/images/rootfs"
)

//go:embed definitions
var shippedFiles embed.FS

// BuildOptions are the settings of one build.
type BuildOptions struct {
	Libexec  string    // holds gVisor
	Progress io.Writer // may be nil
	// Rebuild ignores the cache, and so picks up newer versions of unpinned packages.
	Rebuild bool
}

// Shipped lists the names of the definitions that come with Cellblock.
func Shipped() []string {
	var names []string
	files, _ := fs.Glob(shippedFiles, "definitions/*.toml") // fails only on a malformed pattern
	for _, file := range files {
		names = append(names, strings.TrimSuffix(path.Base(file), ".toml"))
	}
	return names
}

// Build makes the user's definition an image, unless its name already points to one from the
// same definition, files and base. After a failure the name is as it was.
func (s *Store) Build(ctx context.Context, def definition.Definition, o BuildOptions) (Image, error) {
	b := s.newBuilder(o)
	defer b.display.Close()
	j, err := b.jobFor(ctx, def)
	if err != nil {
		return Image{}, fmt.Errorf("build image %s: %w", def.Name, err)
	}
	j.isCustom = true
	return b.finish(ctx, j, j.fillByBuilding)
}

// BuildShipped is Build for one of Shipped. These go through the user's cache.
func (s *Store) BuildShipped(ctx context.Context, name string, o BuildOptions) (Image, error) {
	if name == Default && !o.Rebuild {
		return s.EnsureDefault(ctx, o)
	}
	b := s.newBuilder(o)
	defer b.display.Close()
	j, err := b.shippedJob(ctx, name)
	if err != nil {
		return Image{}, fmt.Errorf("build image %s: %w", name, err)
	}
	return b.finish(ctx, j, j.fillFromCache)
}

// A builder builds one image, and first its bases if need be.
type builder struct {
	store   *Store
	options BuildOptions
	display *progress.Display
}

func (s *Store) newBuilder(o BuildOptions) builder {
	return builder{store: s, options: o, display: progress.New(o.Progress)}
}

func (b builder) finish(ctx context.Context, j job, fill func(context.Context, *draft) (manifest, error)) (Image, error) {
	name := j.def.imageName()
	m, err := j.provide(ctx, b.store, name, fill)
	if err != nil {
		return Image{}, fmt.Errorf("build image %s: %w", name, err)
	}
	b.display.Step("Image %s is ready (%s, %d MB)", name, m.ID[:12], m.Files[rootFSFile].Bytes/1e6)
	return m.Image, nil
}

func (b builder) newJob(r recipe) (job, error) {
	key, err := r.key()
	return job{def: r, key: key, display: b.display, isAsked: true, rebuild: b.options.Rebuild}, err
}

func (b builder) shippedJob(ctx context.Context, name string) (job, error) {
	if !slices.Contains(Shipped(), name) {
		return job{}, fmt.Errorf("no such definition ships with Cellblock; there are %s", strings.Join(Shipped(), ", "))
	}
	def, err := definition.Read(shippedFiles, "definitions/"+name+".toml")
	if err != nil {
		return job{}, err
	}
	return b.jobFor(ctx, def)
}

func (b builder) jobFor(ctx context.Context, def definition.Definition) (job, error) {
	if err := def.Validate(); err != nil {
		return job{}, err
	}
	base, err := b.findBase(ctx, def)
	if err != nil {
		return job{}, fmt.Errorf("base %s: %w", def.Base, err)
	}
	return b.newJob(layered{def: def, base: base, options: b.options})
}

// layered is an image made of a base and what a definition adds to it.
type layered struct {
	def     definition.Definition
	base    base
	options BuildOptions
}

func (l layered) imageName() string { return l.def.Name }

func (l layered) key() (string, error) {
	own, err := l.def.Key()
	return recipeKey(own, l.base.id), err
}

func recipeKey(parts ...string) string {
	inputs, _ := json.Marshal([]any{formatVersion, install.Revision, runtime.GOARCH, parts}) // can't fail
	return contentID(inputs)
}

func (l layered) build(ctx context.Context, d *draft, display *progress.Display) (Image, error) {
	if err := install.CheckHost(l.def); err != nil {
		return Image{}, err
	}
	w, err := newInstaller(d, l.options.Libexec, display)
	if err != nil {
		return Image{}, err
	}
	defer w.Tree.Close()
	if l.options.Rebuild {
		if err := w.Downloads.Forget(l.def.Name); err != nil {
			return Image{}, err
		}
	}
	base, err := l.base.load(ctx, w.Tree)
	if err != nil {
		return Image{}, fmt.Errorf("base %s: %w", l.def.Base, err)
	}
	w.Env = install.SessionEnv(base.Env)
	inBase := findKernelspecs(w)
	if err := w.Install(ctx, l.def); err != nil {
		return Image{}, err
	}
	if err := w.Seal(); err != nil {
		return Image{}, err
	}
	if l.def.WorkDir != "" {
		if err := w.Tree.MkdirAll(l.def.WorkDir, rootfs.Attributes{Mode: 0o755, UID: install.UserID, GID: install.UserID}); err != nil {
			return Image{}, err
		}
	}
	image := Image{Name: l.def.Name, Env: w.Env, Lock: w.Lock(ctx)}
	describeSessions(l.def, &image, base)
	if err := describeKernel(ctx, l.def, d, w, &image, base, inBase); err != nil {
		return Image{}, err
	}
	return image, addRootFS(ctx, d, w)
}

func newInstaller(d *draft, libexec string, display *progress.Display) (*install.Installer, error) {
	dir, err := d.scratch()
	if err != nil {
		return nil, err
	}
	tree, err := rootfs.New(dir)
	return &install.Installer{
		Tree: tree, Env: install.SessionEnv(nil), Libexec: libexec, Scratch: d.scratch, Downloads: d.store.downloads(), Display: display,
	}, err
}

func addRootFS(ctx context.Context, d *draft, w *install.Installer) error {
	w.Display.Step("Storing the image")
	reader, writer := io.Pipe()
	var packing sync.WaitGroup
	packing.Go(func() { writer.CloseWithError(w.Tree.WriteEROFS(writer)) })
	defer packing.Wait()
	defer reader.Close()
	return d.add(ctx, rootFSFile, reader)
}
