package cli

import (
	"archive/tar"
	"bytes"
	"cmp"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestLinksInsideAFolderAreKeptBothWays(t *testing.T) {
	source, copied := filepath.Join(t.TempDir(), "project"), t.TempDir()
	_ = os.MkdirAll(source+"/bin", 0o777)
	_ = os.MkdirAll(source+"/a/b", 0o777)
	_ = os.Symlink("a/b", source+"/a-link")
	links := []struct{ name, target, want string }{
		{"bin/up", "../a/tool", "../a/tool"},
		{"bin/top", "..", ".."},
		{"bin/dotted", "./up", "./up"},
		{"bin/absolute", source + "/a/b", "../a/b"},
		{"bin/around", "../../project/a", "../a"},
		{"bin/back", "../a/b/../c", "../a/c"},
		{"bin/misleading", "../a-link/../c", ""},
		{"bin/out", "../../secret", ""},
		{"bin/sibling", source + "2/a", ""},
		{"etc", "/etc", ""},
	}
	for _, link := range links {
		if err := os.Symlink(link.target, filepath.Join(source, link.name)); err != nil {
			t.Fatal(err)
		}
	}
	var portable, plain bytes.Buffer
	verbatim := tar.NewWriter(&plain)
	if err := cmp.Or(packFolder(&portable, source), verbatim.AddFS(os.DirFS(source)), verbatim.Close()); err != nil {
		t.Fatal(err)
	}
	for from, archive := range map[string]*bytes.Buffer{"": &portable, source: &plain} {
		_ = os.RemoveAll(copied)
		if err := unpackFolder(archive, from, copied, func(string) {}); err != nil {
			t.Fatal(err)
		}
		for _, link := range links {
			if got, _ := os.Readlink(filepath.Join(copied, link.name)); got != link.want {
				t.Errorf("from %q, %s leads to %q, not %q", from, link.name, got, link.want)
			}
		}
	}
}

func TestNoLinkLeadsOutThroughALaterOne(t *testing.T) {
	for _, isCut := range []bool{false, true} {
		folder := t.TempDir()
		_ = os.Symlink(t.TempDir(), folder+"/own")
		var packed bytes.Buffer
		archive := tar.NewWriter(&packed)
		for _, link := range [][2]string{{"near", "here/own"}, {"far", strings.Repeat("here/", 20) + "own"}, {"dangling", "here/none"}, {"here", "."}} {
			_ = archive.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: link[0], Linkname: link[1]})
		}
		if isCut {
			packed.WriteString("half a header")
		}
		var left []string
		err := unpackFolder(&packed, "", folder, func(name string) { left = append(left, name) })
		if kept, _ := fs.Glob(os.DirFS(folder), "*"); (err != nil) != isCut || strings.Join(left, " ") != "near far" || strings.Join(kept, " ") != "dangling here own" {
			t.Errorf("it left out %q and kept %q (%v)", left, kept, err)
		}
	}
}

func TestNoArchiveLeadsOutOfItsFolder(t *testing.T) {
	for seed := range uint64(150) {
		random, around := rand.New(rand.NewPCG(seed, 0)), t.TempDir()
		folder := filepath.Join(around, "a")
		pathOf := func(steps ...string) string {
			parts := make([]string, 1+random.IntN(3))
			for i := range parts {
				parts[i] = steps[random.IntN(len(steps))]
			}
			return strings.Join(parts, "/")
		}
		for range 25 { // each entry alone, since a refusal ends an archive
			var one bytes.Buffer
			archive := tar.NewWriter(&one)
			kind := []byte{tar.TypeDir, tar.TypeReg, tar.TypeLink, tar.TypeSymlink, tar.TypeSymlink, tar.TypeSymlink}[random.IntN(6)]
			_ = archive.WriteHeader(&tar.Header{Typeflag: kind, Name: pathOf("a", "b", "c", "a", "b", "c", ".."), Linkname: pathOf("a", "b", "..", "."), Mode: 0o700})
			_ = archive.Close()
			_ = unpackFolder(&one, "/x/a", folder, func(string) {})
		}
		root, err := os.OpenRoot(folder)
		if err != nil {
			t.Fatal(err)
		}
		_ = filepath.WalkDir(around, func(path string, _ fs.DirEntry, _ error) error {
			if name, _ := filepath.Rel(folder, path); path != around && leadsOut(root, name) {
				t.Errorf("with seed %d, %s is or leads outside", seed, name)
			}
			return nil
		})
		_ = root.Close()
	}
}
