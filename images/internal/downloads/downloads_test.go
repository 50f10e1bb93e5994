package downloads

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/cellblock/cellblock/images/rootfs"
)

func newTree(t *testing.T, sizes map[string]int) *rootfs.Tree {
	tree, err := rootfs.New(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(tree.Close)
	for name, size := range sizes {
		if err := tree.WriteFile(name, make([]byte, size), rootfs.Attributes{}); err != nil {
			t.Fatal(err)
		}
	}
	return tree
}

func expectLent(t *testing.T, c Cache, image string, want ...string) {
	t.Helper()
	tree := newTree(t, nil)
	err := c.Lend(t.Context(), image, tree)
	if got, _ := fs.Glob(tree, "*/*"); err != nil || !slices.Equal(got, want) {
		t.Errorf("%s got %q, want %q: %v", image, got, want, err)
	}
}

func TestTheCacheStaysWithinItsBound(t *testing.T) {
	c := Cache{Dir: t.TempDir(), MaxBytes: 100_000}
	tree := newTree(t, map[string]int{"kept/a": 40_000, "kept/huge": 200_000, "other/b": 1})
	age := func(path string, by time.Duration) error {
		return os.Chtimes(path, time.Time{}, time.Now().Add(-by))
	}
	archive := filepath.Join(c.content(), "old.deb")
	if err := errors.Join(
		c.Keep(t.Context(), "first", tree, "kept"), age(c.archive("first"), time.Hour),
		os.WriteFile(archive, make([]byte, 10_000), 0o644), age(archive, 2*time.Hour),
		c.Keep(t.Context(), "second", tree, "kept"),
		c.Keep(t.Context(), "third", tree, "kept")); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(archive); err == nil {
		t.Error("the oldest archive is still there")
	}
	expectLent(t, c, "first")
	expectLent(t, c, "second", "kept/a")
	expectLent(t, c, "third", "kept/a")
}

func TestACutArchiveAddsNothing(t *testing.T) {
	c := Cache{Dir: t.TempDir(), MaxBytes: 100_000}
	if err := errors.Join(
		c.Keep(t.Context(), "cut", newTree(t, map[string]int{"kept/a": 1, "kept/b": 9000}), "kept"),
		os.Truncate(c.archive("cut"), 5000)); err != nil {
		t.Fatal(err)
	}
	if tree := newTree(t, nil); c.Lend(t.Context(), "cut", tree) == nil || tree.Has("kept") {
		t.Error("a part of it was lent")
	}
}
