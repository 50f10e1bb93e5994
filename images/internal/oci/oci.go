// Package oci fetches OCI images. It is the server's own, not a public API.
package oci

import (
	"compress/gzip"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/cellblock/cellblock/images/definition"
	"github.com/cellblock/cellblock/images/internal/progress"
	"github.com/cellblock/cellblock/images/rootfs"
)

const (
	tagAnnotation = "org.opencontainers.image.ref.name"
	maxIndexDepth = 4
)

var platform = v1.Platform{OS: "linux", Architecture: runtime.GOARCH}

// Image is an image whose layers are fetched when they are needed.
type Image struct {
	// ID is the digest of the config, which is the same wherever the image came from.
	ID            string
	Env           map[string]string
	User, WorkDir string

	image v1.Image
}

// IsReference tells an OCI image's place from the name of one of Cellblock's images.
func IsReference(base string) bool { return strings.ContainsAny(base, "/:@") }

// Open finds an image in a registry, an OCI layout or an archive of `docker save`.
func Open(ctx context.Context, reference string) (*Image, error) {
	image, err := find(ctx, reference)
	if err != nil {
		return nil, err
	}
	return open(image)
}

func open(image v1.Image) (*Image, error) {
	config, err := image.ConfigFile()
	if err != nil {
		return nil, err
	}
	if got := config.Platform(); got != nil && !got.Satisfies(platform) {
		return nil, fmt.Errorf("it is for %s, and this machine is %s", got, platform.String())
	}
	id, err := image.ConfigName()
	opened := &Image{ID: id.String(), Env: map[string]string{}, User: config.Config.User, WorkDir: config.Config.WorkingDir, image: image}
	for _, pair := range config.Config.Env {
		if key, value, ok := strings.Cut(pair, "="); ok && key != "" && !strings.ContainsRune(pair, 0) {
			opened.Env[key] = value
		}
	}
	return opened, err
}

func find(ctx context.Context, reference string) (v1.Image, error) {
	if place, ok := strings.CutPrefix(reference, definition.LayoutBase); ok {
		dir, tag := splitTag(place)
		index, err := layout.ImageIndexFromPath(dir)
		if err != nil {
			return nil, err
		}
		return pick(index, tag, 0)
	}
	if place, ok := strings.CutPrefix(reference, definition.ArchiveBase); ok {
		file, tagText := splitTag(place)
		if tagText == "" {
			return tarball.Image(archiveOpener(file), nil)
		}
		tag, err := name.NewTag(tagText)
		if err != nil {
			return nil, err
		}
		return tarball.Image(archiveOpener(file), &tag)
	}
	parsed, err := name.ParseReference(strings.TrimPrefix(reference, definition.RegistryBase))
	if err != nil {
		return nil, err
	}
	return remote.Image(parsed, remote.WithContext(ctx), remote.WithPlatform(platform), remote.WithAuthFromKeychain(authn.DefaultKeychain))
}

// splitTag splits PATH[:TAG], where the path may have colons too.
func splitTag(place string) (path, tag string) {
	for end := len(place); end > 0; end = strings.LastIndexByte(place[:end], ':') {
		if _, err := os.Stat(place[:end]); err == nil {
			return place[:end], strings.TrimPrefix(place[end:], ":")
		}
	}
	return place, ""
}

// archiveOpener also opens the result of `docker save | gzip`.
func archiveOpener(path string) tarball.Opener {
	return func() (io.ReadCloser, error) {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		if unzipped, err := gzip.NewReader(file); err == nil {
			return struct {
				io.Reader
				io.Closer
			}{unzipped, file}, nil
		}
		if _, err := file.Seek(0, io.SeekStart); err != nil {
			return nil, errors.Join(err, file.Close())
		}
		return file, nil
	}
}

// pick finds the one image of an index that has the tag, if any, and suits this machine.
func pick(index v1.ImageIndex, tag string, depth int) (v1.Image, error) {
	manifest, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	var suitable []v1.Descriptor
	var tags []string
	for _, d := range manifest.Manifests {
		tags = append(tags, d.Annotations[tagAnnotation])
		if (tag == "" || d.Annotations[tagAnnotation] == tag) && (d.Platform == nil || d.Platform.Satisfies(platform)) {
			suitable = append(suitable, d)
		}
	}
	if len(suitable) != 1 || depth > maxIndexDepth {
		return nil, fmt.Errorf("%d of its images fit %s; add :TAG with one of %q", len(suitable), platform.String(), tags)
	}
	if !suitable[0].MediaType.IsIndex() {
		return index.Image(suitable[0].Digest)
	}
	nested, err := index.ImageIndex(suitable[0].Digest)
	if err != nil {
		return nil, err
	}
	return pick(nested, "", depth+1)
}

// Unpack lays the image's layers over the tree, checking each against the config.
func (i *Image) Unpack(ctx context.Context, tree *rootfs.Tree, display *progress.Display) error {
	config, err := i.image.ConfigFile()
	if err != nil {
		return err
	}
	layers, err := i.image.Layers()
	if err != nil {
		return err
	}
	if len(layers) != len(config.RootFS.DiffIDs) {
		return fmt.Errorf("the image has %d layers, and its config lists %d", len(layers), len(config.RootFS.DiffIDs))
	}
	for n, layer := range layers {
		display.Step("Reading layer %d of %d", n+1, len(layers))
		if err := unpackLayer(ctx, tree, layer, config.RootFS.DiffIDs[n]); err != nil {
			return fmt.Errorf("layer %d: %w", n+1, err)
		}
	}
	return nil
}

func unpackLayer(ctx context.Context, tree *rootfs.Tree, layer v1.Layer, want v1.Hash) error {
	hash, err := v1.Hasher(want.Algorithm)
	if err != nil {
		return err
	}
	content, err := layer.Uncompressed()
	if err != nil {
		return err
	}
	defer content.Close()
	if err := tree.ApplyLayer(ctx, io.TeeReader(content, hash)); err != nil {
		return err
	}
	const maxPadding = 16 << 20
	if _, err := io.Copy(hash, io.LimitReader(content, maxPadding)); err != nil {
		return err
	}
	if hex.EncodeToString(hash.Sum(nil)) != want.Hex {
		return fmt.Errorf("its content is not %s, as the image's config says", want)
	}
	return nil
}
