package durable

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAFileIsReplacedWithItsOwnModeAndNoDraftStays(t *testing.T) {
	dir := t.TempDir()
	path, folder := filepath.Join(dir, "key"), filepath.Join(dir, "folder")
	for _, err := range []error{os.WriteFile(path, []byte("old and long"), 0o644), os.Mkdir(folder, 0o700), WriteFile(path, []byte("new"), 0o600)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	content, _ := os.ReadFile(path)
	if info, err := os.Stat(path); err != nil || string(content) != "new" || info.Mode() != 0o600 {
		t.Errorf("the file holds %q, and is %v: %v", content, info, err)
	}
	if WriteFile(folder, nil, 0o600) == nil {
		t.Error("a folder was replaced")
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 2 {
		t.Errorf("the folder holds %v", entries)
	}
}
