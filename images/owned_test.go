package images

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/images/dockerfile"
	"github.com/cellblock/cellblock/internal/shelf"
)

// noNetwork notes the hosts that it is asked for, and reaches none.
type noNetwork struct{ hosts []string }

func (n *noNetwork) RoundTrip(r *http.Request) (*http.Response, error) {
	n.hosts = append(n.hosts, r.URL.Host)
	return nil, errors.New("no network")
}

func newOwned(t *testing.T) *Owned {
	return NewOwned(t.Context(), newStore(t), must(shelf.Open(t.TempDir(), nil)))
}

func buildFor(t *testing.T, o *Owned, tenant, text string, c Confinement) (built Image, err error) {
	c.Say = func(string) {}
	err = o.Build(t.Context(), tenant, DockerBuild{Name: "app", File: must(dockerfile.Parse([]byte(text)))}, c, func(image Image) error {
		built = image
		return o.Name(t.Context(), image, "build", []string{DefaultTag})
	})
	return built, err
}

func TestFromFindsOnlyWhatTheTenantMayHave(t *testing.T) {
	o, network := newOwned(t), &noNetwork{}
	own := must(buildFor(t, o, "owner", "FROM scratch", Confinement{}))
	if same := must(buildFor(t, o, "twin", "FROM scratch", Confinement{})); same.ID == own.ID {
		t.Error("two tenants' images have one id")
	}
	for _, from := range []string{"app", "app:default", own.ID, "registry.example/acme-two/a", "registry.example:5000/acme/a", "registry.example/acme/../a"} {
		_, err := buildFor(t, o, "stranger", "FROM "+from, Confinement{Pull: network, Registries: []string{"registry.example/acme"}})
		if err == nil || !strings.Contains(err.Error(), "the profile doesn't allow pulling") || len(network.hosts) > 0 {
			t.Errorf("%s gave %v, and asked %v", from, err, network.hosts)
		}
	}
	for rule, from := range map[string]string{"Docker.io": "ubuntu", "docker.io/library/": "ubuntu:24.04", "registry.example/acme": "registry.example/acme/a", "*": "registry.example/a"} {
		network.hosts = nil
		if _, err := buildFor(t, o, "stranger", "FROM "+from, Confinement{Pull: network, Registries: []string{rule}}); len(network.hosts) == 0 {
			t.Errorf("%s doesn't allow %s: %v", rule, from, err)
		}
	}
	for _, rule := range []string{"", "https://registry.example", "*.example", "registry.example/a:1"} {
		if _, err := RegistryHosts([]string{rule}); err == nil {
			t.Errorf("%q passes for a registry", rule)
		}
	}
}

func TestSweepKeepsWhatIsNamedOrNeeded(t *testing.T) {
	o := newOwned(t)
	var ids []string
	for _, value := range []string{"replaced", "in-use", "starting", "named"} {
		ids = append(ids, must(buildFor(t, o, "a", "FROM scratch\nENV A="+value, Confinement{})).ID)
		if value == "starting" {
			must(o.Get(t.Context(), "a", "app"))
		}
	}
	remaining := func() []string {
		return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { _, err := o.store.ByID(id); return err != nil })
	}
	_, _, err := o.store.Prune(t.Context(), func() (map[string]bool, error) { return nil, nil })
	unsure := o.Sweep(t.Context(), t.TempDir(), func(string) (map[string]bool, error) { return nil, errors.New("unsure") })
	if err != nil || unsure == nil || !slices.Equal(remaining(), ids) {
		t.Fatalf("%v remain of %v: %v, %v", remaining(), ids, err, unsure)
	}
	inUse := map[string]bool{ids[1]: true}
	must(0, o.Sweep(t.Context(), t.TempDir(), func(string) (map[string]bool, error) { return inUse, nil }))
	if !slices.Equal(remaining(), ids[1:]) {
		t.Errorf("%v remain of %v", remaining(), ids)
	}
	if named := o.Bytes("a", nil); named == 0 || o.Bytes("a", inUse) != 2*named || o.Bytes("b", inUse) != 0 {
		t.Errorf("the named image counts for %d bytes, and with one in use %d", named, o.Bytes("a", inUse))
	}
}

func TestOnlyAnImageThatEarlierReleasesCanRunHasTheirVersion(t *testing.T) {
	kernel := Kernelspec{Argv: []string{"a"}}
	for _, m := range []manifest{{Image: Image{Kernel: kernel}}, {Shipped: true}} {
		if m.version() != 1 {
			t.Errorf("%+v would get another id", m)
		}
	}
	for _, m := range []manifest{
		{}, {Image: Image{Kernel: kernel, Owner: "a"}}, {Image: Image{Kernel: kernel, User: "root"}}, {Image: Image{Kernel: kernel, WorkDir: "/a"}},
		{Image: Image{Kernel: kernel, Start: "a"}}, {Image: Image{Kernel: kernel, Ready: "a"}},
	} {
		if m.version() == 1 {
			t.Errorf("an earlier release would misread %+v", m)
		}
	}
}
