// Package imagetest gives tests a registry on loopback, and a small image to put there.
package imagetest

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/cellblock/cellblock/images/rootfs"
)

// User and Password sign in to a Registry.
const User, Password = "reader", "registry-password"

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Registry serves images by REPOSITORY:TAG, and gives its host and port. Those beneath private/ need a login.
func Registry(t testing.TB, images map[string]v1.Image) string {
	t.Helper()
	open := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != Password && (r.URL.Path == "/v2/" || strings.HasPrefix(r.URL.Path, "/v2/private/")) {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		open.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	host := server.Listener.Addr().String()
	for reference, image := range images {
		tag, err := name.NewTag(host + "/" + reference)
		check(t, err)
		check(t, remote.Write(tag, image, remote.WithAuth(&authn.Basic{Username: User, Password: Password})))
	}
	return host
}

// Shell is an image of a few megabytes, with Bash and some tools from the default image, and no Python.
func Shell(t testing.TB) v1.Image {
	t.Helper()
	tree, err := rootfs.New(t.TempDir())
	check(t, err)
	defer tree.Close()
	check(t, tree.LoadEROFS(os.Getenv("CELLBLOCK_TEST_ROOTFS")))
	libraries, err := fs.Glob(tree, "usr/lib/*-linux-gnu")
	check(t, err)
	var layer bytes.Buffer
	archive, seen := tar.NewWriter(&layer), map[string]bool{}
	var take func(name string)
	take = func(name string) {
		if seen[name] {
			return
		}
		seen[name] = true
		content, err := fs.ReadFile(tree, name)
		check(t, err)
		check(t, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}))
		_, err = archive.Write(content)
		check(t, err)
		program, err := elf.NewFile(bytes.NewReader(content))
		check(t, err)
		if section := program.Section(".interp"); section != nil {
			loader, err := section.Data()
			check(t, err)
			take(strings.Trim(string(loader), "/\x00"))
		}
		needed, err := program.ImportedLibraries()
		check(t, err)
		for _, library := range needed {
			take(libraries[0] + "/" + library)
		}
	}
	for program := range strings.FieldsSeq("sh bash cat head id ln mkdir rm sleep stat truncate") {
		take("bin/" + program)
	}
	check(t, archive.Close())
	image, err := mutate.AppendLayers(empty.Image, static.NewLayer(layer.Bytes(), types.DockerUncompressedLayer))
	check(t, err)
	return image
}
