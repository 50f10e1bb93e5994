package images

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/images/internal/install"
	"github.com/cellblock/cellblock/images/internal/oci"
	"github.com/cellblock/cellblock/images/internal/stages"
	"github.com/cellblock/cellblock/images/rootfs"
	"github.com/cellblock/cellblock/sandbox"
)

// BuildDockerfile is Build for a Dockerfile of the operator's. Its steps have the host's network, and no limits.
func (s *Store) BuildDockerfile(ctx context.Context, build DockerBuild, o BuildOptions) (Image, error) {
	if err := build.Validate(); err != nil {
		return Image{}, err
	}
	b := s.newBuilder(o)
	defer b.display.Close()
	m, err := b.buildDockerfile(ctx, build)
	if err != nil {
		return Image{}, fmt.Errorf("build image %s: %w", build.Name, err)
	}
	b.display.Step("Image %s is ready (%s, %d MB)", m.Name, m.ID[:12], m.Files[rootFSFile].Bytes/1e6)
	return m.Image, nil
}

func (b builder) buildDockerfile(ctx context.Context, build DockerBuild) (manifest, error) {
	d, err := b.store.openDraft(ctx, build.Name, func() { b.display.Step("Waiting for another build of %s", build.Name) })
	if err != nil {
		return manifest{}, err
	}
	defer d.close()
	r := &dockerRun{DockerBuild: build, draft: d, display: b.display}
	r.engine = stages.Build{
		MayRoot: true, HTTP: http.DefaultClient, Output: b.display.Detail,
		Cache: b.store.steps(operator, 0), Budget: rootfs.NewBudget(0),
		Lend: func(tree *rootfs.Tree) ([]string, error) {
			env, err := install.LendNetwork(tree)
			return env, errors.Join(err, install.LendApt(ctx, tree, true))
		},
		FindBase: func(ctx context.Context, name string) (*stages.Base, error) { return b.findFrom(ctx, r, name) },
		Start: func(ctx context.Context, rootFS string) (stages.Sandbox, error) {
			dir, err := d.scratch()
			if err != nil {
				return nil, err
			}
			started, err := sandbox.StartBuilder(ctx, b.options.Libexec, dir, rootFS)
			if err != nil {
				return nil, fmt.Errorf("%w (RUN needs /bin/sh in its image)", err)
			}
			return openSandbox{started.Steps(), started}, nil
		},
	}
	existing, _ := b.store.manifestByName(build.Name) // a missing or damaged one has no key
	m, err := r.run(ctx, func(key string) bool { return key == existing.Definition })
	if err != nil || m == nil {
		return existing, err
	}
	return d.publish(*m)
}

type openSandbox struct {
	sandbox.Steps
	builder *sandbox.Builder
}

func (s openSandbox) Close() { s.builder.Close() }

// findFrom takes a bare name for one of Cellblock's images if there is one, and else as Docker would.
func (b builder) findFrom(ctx context.Context, r *dockerRun, reference string) (*stages.Base, error) {
	name := strings.ToLower(reference)
	var m manifest
	err := ErrNotFound
	switch {
	case suites[name] != "":
		var j job
		b.options.Rebuild = false
		if j, err = b.newJob(bootstrap{name, suites[name], b.options.Libexec}); err == nil {
			m, err = b.cached(ctx, j)
		}
	case slices.Contains(Shipped(), name):
		m, err = b.namedBase(ctx, name, r.Name)
	case name != r.Name:
		m, err = b.store.manifestByName(name)
	}
	if !errors.Is(err, ErrNotFound) {
		return r.ownImage(m), err
	}
	image, err := oci.Open(ctx, reference)
	if err != nil {
		return nil, err
	}
	return r.pulledImage(image), nil
}
