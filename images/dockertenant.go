package images

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"os"
	"strings"

	"github.com/cellblock/cellblock/images/definition"
	"github.com/cellblock/cellblock/images/internal/install"
	"github.com/cellblock/cellblock/images/internal/oci"
	"github.com/cellblock/cellblock/images/internal/progress"
	"github.com/cellblock/cellblock/images/internal/stages"
	"github.com/cellblock/cellblock/images/rootfs"
)

// A StepSandbox serves one RUN.
type StepSandbox = stages.Sandbox

// A Confinement is all that a tenant's build can reach.
type Confinement struct {
	MayRoot bool
	// DiskBytes bounds all that the build copies, pulls and makes, and CacheBytes the tenant's cached steps.
	DiskBytes, CacheBytes int64
	// Start boots the sandbox of a step, and Env is what that needs for its network.
	Start func(ctx context.Context, rootFS string) (StepSandbox, error)
	Env   []string
	// Download fetches for ADD, and Pull for FROM.
	Download, Pull http.RoundTripper
	Registries     []string
	Logins         map[string]Login
	// Say hears of steps, and Output of each line that they print.
	Say, Output func(text string)
}

// Build makes an image for a tenant, and has use check and name it. An image that use leaves without a name
// is deleted later.
func (o *Owned) Build(ctx context.Context, tenant string, build DockerBuild, c Confinement, use func(Image) error) error {
	if err := build.Validate(); err != nil {
		return err
	}
	name := "+build-" + strings.ToLower(rand.Text())
	d, err := o.store.openDraft(ctx, name, func() {})
	if err != nil {
		return err
	}
	defer os.Remove(o.store.path(locksDir, name)) // no one else knows the name
	defer d.close()
	var held []string
	defer func() { o.release(held) }()
	hold := func(id string) { held = append(held, o.hold(id)) }

	r := &dockerRun{DockerBuild: build, draft: d, display: progress.To(c.Say)}
	r.engine = stages.Build{
		MayRoot: c.MayRoot, Start: c.Start, HTTP: &http.Client{Transport: c.Download}, Output: c.Output,
		Lend:  func(tree *rootfs.Tree) ([]string, error) { return c.Env, install.LendApt(ctx, tree, false) },
		Cache: o.store.steps(tenant, c.CacheBytes), Budget: rootfs.NewBudget(c.DiskBytes),
		FindBase: func(ctx context.Context, name string) (*stages.Base, error) {
			if isFileReference(name) {
				return nil, errors.New("a build through the API can't name a file of the gateway's machine; push the image to a registry")
			}
			m, err := o.store.manifestByName(strings.ToLower(name))
			if errors.Is(err, ErrNotFound) && !strings.EqualFold(name, build.Name) { // or each build would lie on the last
				m, err = o.find(ctx, tenant, name, hold)
			}
			if !errors.Is(err, ErrNotFound) {
				return r.ownImage(m), err
			}
			image, err := oci.Puller{Allowed: c.Registries, Logins: c.Logins, Transport: c.Pull}.Open(ctx, strings.TrimPrefix(name, definition.RegistryBase))
			if err != nil {
				return nil, err
			}
			return r.pulledImage(image), nil
		},
	}
	var result manifest
	m, err := r.run(ctx, func(key string) bool {
		entries, _ := o.Entries(ctx, tenant) // else it is built again
		for _, entry := range entries {
			if entry.Name == build.Name && entry.Key == key {
				hold(entry.ID)
				var err error
				result, err = o.store.manifestByID(entry.ID)
				return err == nil
			}
		}
		return false
	})
	if err != nil {
		return err
	}
	if m != nil {
		m.Owner = tenant
		id, err := d.describe(*m)
		if err != nil {
			return err
		}
		hold(id)
		if result, err = d.commit(id, ""); err != nil {
			return err
		}
	}
	if err := o.share(ctx, result, c.Say); err != nil {
		return err
	}
	return use(result.Image)
}

// ClearCache deletes the tenant's cached steps on this node.
func (o *Owned) ClearCache(tenant string) error { return o.store.steps(tenant, 0).Clear() }
