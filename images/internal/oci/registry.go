package oci

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// A Login is a user's name and password at a registry.
type Login struct{ Username, Password string }

// A Puller pulls for a tenant. It knows no file and no login of the host.
type Puller struct {
	// Allowed holds what ParseRule takes.
	Allowed []string
	// Logins are by registry.
	Logins    map[string]Login
	Transport http.RoundTripper
}

// A Rule allows the repositories of a registry that lie beneath a path. The registry * stands for all.
type Rule struct{ Registry, Path string }

// ParseRule reads *, HOST[:PORT] or HOST[:PORT]/PATH.
func ParseRule(text string) (Rule, error) {
	host, path, _ := strings.Cut(strings.Trim(strings.ToLower(strings.TrimSpace(text)), "/"), "/")
	if host == "*" && path == "" {
		return Rule{Registry: host}, nil
	}
	registry, err := name.NewRegistry(host, name.StrictValidation)
	if err != nil || strings.ContainsAny(host+path, "*@") || strings.Contains(path, ":") || strings.HasSuffix(host, ":") {
		return Rule{}, fmt.Errorf("the registry %.80q is not *, a host such as docker.io, or a host and a path such as ghcr.io/acme", text)
	}
	return Rule{registry.RegistryStr(), path}, nil
}

func (r Rule) allows(repository name.Repository) bool {
	// A registry may clean its paths, which would lead out from beneath the rule's.
	if parts := strings.Split(repository.RepositoryStr(), "/"); slices.ContainsFunc(parts, func(part string) bool { return strings.Trim(part, ".") == "" }) {
		return false
	}
	return (r.Registry == "*" || strings.EqualFold(r.Registry, repository.RegistryStr())) &&
		(r.Path == "" || strings.HasPrefix(repository.RepositoryStr()+"/", r.Path+"/"))
}

// Open finds an image in a registry.
func (p Puller) Open(ctx context.Context, reference string) (*Image, error) {
	parsed, err := name.ParseReference(reference)
	if err != nil {
		return nil, fmt.Errorf("%.200q is neither an image's name nor its place in a registry", reference)
	}
	repository := parsed.Context()
	if !slices.ContainsFunc(p.Allowed, func(text string) bool {
		rule, err := ParseRule(text)
		return err == nil && rule.allows(repository)
	}) {
		registry := strings.Replace(repository.RegistryStr(), name.DefaultRegistry, "docker.io", 1)
		return nil, fmt.Errorf("there is no image of that name here, and the profile doesn't allow pulling %s/%s. To allow it, start Cellblock with --allow-registry %[1]s, or add %[1]q to the profile's registries",
			registry, repository.RepositoryStr())
	}
	login := authn.Anonymous
	for registry, given := range p.Logins {
		if rule, err := ParseRule(registry); err == nil && rule.allows(repository) {
			login = &authn.Basic{Username: given.Username, Password: given.Password}
		}
	}
	transport := &meteredTransport{next: p.Transport}
	defer transport.isOpen.Store(true)
	image, err := remote.Image(parsed, remote.WithContext(ctx), remote.WithPlatform(platform), remote.WithAuth(login), remote.WithTransport(transport))
	if err != nil {
		return nil, err
	}
	manifest, err := image.Manifest()
	if err != nil {
		return nil, err
	}
	for _, part := range append(manifest.Layers, manifest.Config) {
		if len(part.URLs) > 0 { // whoever pushed the image chose them
			return nil, errors.New("it has layers that are outside its registry")
		}
	}
	return open(image)
}

// RegistryOf gives the registry of a reference, or "".
func RegistryOf(reference string) string {
	parsed, err := name.ParseReference(reference)
	if err != nil {
		return ""
	}
	return parsed.Context().RegistryStr()
}
