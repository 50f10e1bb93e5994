package install

import (
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/images/rootfs"
)

func TestNothingLentStaysInTheImage(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "http://me:password@proxy.invalid")
	t.Setenv("https_proxy", "")
	t.Setenv("SSL_CERT_FILE", "install_test.go")
	tree, err := rootfs.New(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer tree.Close()
	w := Installer{Tree: tree, Env: SessionEnv(nil)}
	lent, err := LendNetwork(w.Tree)
	if err != nil || !tree.Has(lentBundle) || !slices.Contains(w.environment(lent), "https_proxy=http://me:password@proxy.invalid") {
		t.Fatalf("lent %q: %v", lent, err)
	}
	if err := w.Seal(); err != nil {
		t.Fatal(err)
	}
	resolver, err := fs.ReadFile(tree, "etc/resolv.conf")
	if err != nil || len(resolver) > 0 || tree.Has(buildDir) || !maps.Equal(w.Env, SessionEnv(nil)) {
		t.Errorf("resolv.conf = %q, %v; env = %v", resolver, err, w.Env)
	}

	before := "https_proxy=secret\x00SHLVL=1\x00"
	after := strings.Join([]string{"https_proxy=secret", "SHLVL=2", "GDAL_DATA=/opt/conda/share/gdal", "CA=" + lentBundle}, "\x00")
	if got := activated(before + "\x00" + after); !maps.Equal(got, map[string]string{"GDAL_DATA": "/opt/conda/share/gdal"}) {
		t.Errorf("activation keeps %v", got)
	}
}

func TestOnlyTheOperatorsBuildsGetAMirrorsPassword(t *testing.T) {
	t.Setenv("CELLBLOCK_DEBIAN_MIRROR", "http://me:password@mirror.invalid/debian")
	tree, err := rootfs.New(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer tree.Close()
	for _, withPassword := range []bool{true, false} {
		err := errors.Join(tree.WriteFile("etc/os-release", []byte("VERSION_CODENAME=trixie"), plainFile), tree.WriteFile(dpkgSettings, nil, plainFile),
			LendApt(t.Context(), tree, withPassword))
		sources, _ := fs.ReadFile(tree, lentSources)
		if err != nil || !strings.Contains(string(sources), "mirror.invalid/debian trixie") || strings.Contains(string(sources), "password") != withPassword {
			t.Errorf("lent %q: %v", sources, err)
		}
	}
}
