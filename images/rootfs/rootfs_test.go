package rootfs

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newTree(t *testing.T, dir string) *Tree {
	tree := must(New(dir))
	t.Cleanup(tree.Close)
	return tree
}

// layer makes an archive of entries spelled "dir/", "file=content", "link->target",
// "hardlink=>target" and "device!".
func layer(entries ...string) *bytes.Buffer {
	var content bytes.Buffer
	archive := tar.NewWriter(&content)
	for _, entry := range entries {
		h := tar.Header{Mode: 0o6755, Uid: 70000, Gid: 5, ModTime: time.Unix(1e9, 0)}
		var data string
		if name, target, ok := strings.Cut(entry, "->"); ok {
			h.Typeflag, h.Name, h.Linkname = tar.TypeSymlink, name, target
		} else if name, target, ok := strings.Cut(entry, "=>"); ok {
			h.Typeflag, h.Name, h.Linkname = tar.TypeLink, name, target
		} else if name, ok := strings.CutSuffix(entry, "!"); ok {
			h.Typeflag, h.Name = tar.TypeChar, name
		} else {
			h.Name, data, _ = strings.Cut(entry, "=")
			h.Size = int64(len(data))
		}
		must(0, archive.WriteHeader(&h))
		must(archive.Write([]byte(data)))
	}
	must(0, archive.Close())
	return &content
}

// list spells a tree as layer does, with attributes if asked.
func list(tree fs.FS, withAttributes bool) (entries []string) {
	must(0, fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
			return err
		case entry.IsDir():
			name += "/"
		case entry.Type() == fs.ModeSymlink:
			name += "->" + must(fs.ReadLink(tree, name))
		default:
			name += "=" + string(must(fs.ReadFile(tree, name)))
		}
		if withAttributes {
			name += fmt.Sprint(must(entry.Info()).Sys())
		}
		entries = append(entries, name)
		return nil
	}))
	return entries
}

func TestLayers(t *testing.T) {
	for _, c := range []struct{ name, lower, upper, want string }{
		{"whiteout", "a/b=1 c=2", ".wh.a", "c=2"},
		{"whiteout spares its own layer", "a=1", "a=2 .wh.a", "a=2"},
		{"opaque, wherever it stands", "a/old=1 a/d/old=1 b=1", "a/d/new=2 a/.wh..wh..opq", "a/ a/d/ a/d/new=2 b=1"},
		{"opaque over a link", "real/f=1 a->real", "a/ a/.wh..wh..opq", "a/ real/ real/f=1"},
		{"devices, and links to them", "a=1 c/d=1", "./a! b! c=>./a", ""},
		{"file over folder and back", "a/b=1 c=1", "a=2 c/", "a=2 c/"},
		{"file over a link", "real=1 a->real", "a=2", "a=2 real=1"},
		{"through a link", "usr/lib/ lib->usr/lib", "lib/f=1", "lib->usr/lib usr/ usr/lib/ usr/lib/f=1"},
		{"links stay inside", "up->../../.. abs->/etc", "up/a=1 abs/b=2", "a=1 abs->/etc etc/ etc/b=2 up->../../.."},
		{"hard link keeps its content", "a=1 b=>a", "c=>/b a=2", "a=2 b=1 c=1"},
	} {
		tree := newTree(t, t.TempDir())
		for _, entries := range []string{c.lower, c.upper} {
			must(0, tree.ApplyLayer(t.Context(), layer(strings.Fields(entries)...)))
		}
		if got := strings.Join(list(tree, false), " "); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
	for entries, want := range map[string]string{
		"../a=1": "out of the root", "a=>../../etc/passwd": "no file of the image", "d/ a=>d": "no file of the image",
		"a->a a/b=1": "too many levels", "a=1 a/b=1": "not a directory", strings.Repeat("n", 256): "too long",
	} {
		if err := newTree(t, t.TempDir()).ApplyLayer(t.Context(), layer(strings.Fields(entries)...)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", entries, err)
		}
	}
}

func pack(t *testing.T, tree *Tree) string {
	file := must(os.Create(filepath.Join(t.TempDir(), "rootfs.erofs")))
	must(0, tree.WriteEROFS(file))
	must(0, file.Close())
	return file.Name()
}

func TestRandomLayersStayInsideAndSurvivePacking(t *testing.T) {
	random, host := rand.New(rand.NewPCG(1, 2)), t.TempDir()
	must(0, os.WriteFile(host+"/b", []byte("host"), 0o644))
	must(0, os.Mkdir(host+"/scratch", 0o755))
	parts := []string{"a", "a", "b", "b", "!c", "..", ".", ".wh.a", ".wh..wh..opq", host}
	name := func() string {
		var chosen []string
		for range 1 + random.IntN(3) {
			chosen = append(chosen, parts[random.IntN(len(parts))])
		}
		return strings.Join(chosen, "/")
	}
	for range 150 {
		tree := newTree(t, host+"/scratch")
		for range 25 {
			kinds := []string{"/", "=x", "=", "!", "->" + name(), "->" + name(), "=>" + name()}
			_ = tree.ApplyLayer(t.Context(), layer(name()+kinds[random.IntN(len(kinds))])) // many are refused
		}
		loaded := newTree(t, host+"/scratch")
		must(0, loaded.LoadEROFS(pack(t, tree)))
		got := list(loaded, true)
		if !slices.Equal(got, list(tree, true)) || slices.ContainsFunc(got, func(e string) bool { return strings.Contains(e, "=host") }) {
			t.Fatalf("packed %q\nloaded %q", list(tree, true), got)
		}
		tree.Close()
		loaded.Close()
	}
	if got := list(os.DirFS(host), false); !slices.Equal(got, []string{"b=host", "scratch/"}) {
		t.Errorf("the host has %q", got)
	}
}

func TestPackedTreeReadsTheSameToErofsUtils(t *testing.T) {
	entries := []string{"big=" + strings.Repeat("0123456789", 1000), "empty=", "link->big", "twin=>big", "+before-dot=1"}
	for i := range 400 {
		entries = append(entries, fmt.Sprintf("many/%s%d=%d", strings.Repeat("n", i%200), i, i))
	}
	tree, out := newTree(t, t.TempDir()), t.TempDir()+"/out"
	must(0, tree.ApplyLayer(t.Context(), layer(entries...)))
	if got := must(tree.Lstat("twin")).Sys(); got != (Attributes{Mode: 0o755, UID: 70000, GID: 5, Modified: 1e9}) {
		t.Errorf("attributes = %+v", got)
	}
	if output, err := exec.Command("fsck.erofs", "--extract="+out, pack(t, tree)).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	if !slices.Equal(list(os.DirFS(out), false), list(tree, false)) {
		t.Error("fsck.erofs extracted other files")
	}
}

func TestACopyNeverReplacesAFolder(t *testing.T) {
	tree := newTree(t, t.TempDir())
	must(0, tree.ApplyLayer(t.Context(), layer("usr/bin/sh=shell", "bin->usr/bin")))
	source := fstest.MapFS{"scripts/tool": {Data: []byte("mine")}}
	must(0, tree.Copy(t.Context(), source, "scripts", "/bin"))
	if err := tree.Copy(t.Context(), source, "scripts/tool", "/usr"); err == nil || !strings.Contains(err.Error(), "/usr/tool") {
		t.Errorf("a file over a folder gave %v", err)
	}
	source["links/bin"] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("elsewhere")}
	if err := tree.Copy(t.Context(), source, "links", "/usr"); err == nil || !strings.Contains(err.Error(), "/usr/bin is a folder") {
		t.Errorf("a link over a folder gave %v", err)
	}
	if got, want := list(tree, false), []string{"bin->usr/bin", "usr/", "usr/bin/", "usr/bin/sh=shell", "usr/bin/tool=mine"}; !slices.Equal(got, want) {
		t.Errorf("the tree is %v", got)
	}
}
