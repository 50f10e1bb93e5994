package install

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/images/rootfs"
)

func withFiles(t *testing.T, files map[string]string) *Installer {
	t.Helper()
	tree, err := rootfs.New(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(tree.Close)
	for name, text := range files {
		if err := tree.WriteFile(name, []byte(text), plainFile); err != nil {
			t.Fatal(err)
		}
	}
	return &Installer{Tree: tree}
}

func TestALockLeavesOutWhatIsOverItsBounds(t *testing.T) {
	const site = "usr/lib/python3.9/site-packages/"
	status := func(version string) string { return "Package: a\nStatus: install ok installed\nVersion: " + version }
	w := withFiles(t, map[string]string{
		statusFile: status("1"), "opt/conda/conda-meta/b-c-2-x.json": "", site + "D_e-3.dist-info/INSTALLER": "pip\n",
		npmModules + "/@f/g/package.json": `{"version": "4"}`, npmModules + "/@f/g/node_modules/h/package.json": `{"version": "5"}`,
	})
	if got := fmt.Sprint(w.Lock(t.Context())); got != "map[apt:map[a:1] conda:map[b-c:2=x] npm:map[@f/g:4 @f/g>h:5] pip:map[d-e:3]]" {
		t.Errorf("got %s", got)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if got := w.Lock(ended); len(got) > 0 {
		t.Errorf("after a cancel, got %v", got)
	}

	err := w.Tree.WriteFile(statusFile, []byte(status(strings.Repeat("1", maxListBytes))), plainFile)
	if err == nil {
		err = w.Tree.WriteFile("large", make([]byte, maxRecordBytes), plainFile)
	}
	for i := 0; err == nil && i < maxSearchBytes/maxRecordBytes; i++ {
		err = (&rootfs.Graft{From: w.Tree, To: w.Tree}).Copy(t.Context(), "large", fmt.Sprintf("%s/%d/package.json", npmModules, i))
	}
	if got := slices.Sorted(maps.Keys(w.Lock(t.Context()))); err != nil || !slices.Equal(got, []string{"conda", "pip"}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestASourceThatWasAddedToABaseGoesBesideDebians(t *testing.T) {
	w := withFiles(t, map[string]string{
		"etc/os-release": "VERSION_CODENAME=trixie", dpkgSettings: "", "usr/bin/apt-get": "", "etc/apt/sources.list.d/own.list": "",
	})
	if err := w.planApt(t.Context(), []string{"a"}); err != nil || !w.Tree.Has(lentSources) {
		t.Errorf("Debian's sources were not lent: %v", err)
	}
}
