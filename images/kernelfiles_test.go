package images

import (
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
)

func filesIn(t *testing.T, root fs.FS) (paths []string) {
	err := fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			paths = append(paths, path)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return paths
}

func TestKernelFilesAreAllTheSourceAndNoMore(t *testing.T) {
	source := slices.DeleteFunc(filesIn(t, os.DirFS("python")), func(path string) bool {
		return strings.HasPrefix(path, "tests/") || (!strings.HasSuffix(path, ".py") && !strings.HasSuffix(path, ".json"))
	})
	if embedded := filesIn(t, KernelFiles); !slices.Equal(embedded, source) || !slices.Contains(embedded, "launch.py") {
		t.Fatalf("embedded %q\nof %q", embedded, source)
	}
}
