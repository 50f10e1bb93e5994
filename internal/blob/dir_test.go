package blob_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/internal/blob/blobtest"
)

func TestDir(t *testing.T) {
	root := t.TempDir()
	d, err := blob.OpenDir(root)
	if err != nil {
		t.Fatal(err)
	}
	blobtest.Contract(t, d)
	if drafts, err := os.ReadDir(filepath.Join(root, ".drafts")); err != nil || len(drafts) > 0 {
		t.Errorf("drafts are left: %v, %v", drafts, err)
	}
}

func TestAFolderComesBackWholeOrFails(t *testing.T) {
	root, from, to := t.TempDir(), t.TempDir(), t.TempDir()
	d, err := blob.OpenDir(root)
	if err == nil {
		err = os.CopyFS(from, fstest.MapFS{"a": {Data: []byte("one")}, "sub/b": {Data: []byte("two"), Mode: 0o755}, "skip/c": {}})
	}
	if err == nil {
		err = blob.PutFolder(t.Context(), d, "folder", from, "skip")
	}
	if err == nil {
		err = blob.GetFolder(t.Context(), d, "folder", to)
	}
	if err != nil {
		t.Fatal(err)
	}
	text, _ := os.ReadFile(filepath.Join(to, "sub/b"))
	info, _ := os.Stat(filepath.Join(to, "sub/b"))
	if entries, _ := os.ReadDir(to); string(text) != "two" || info.Mode()&0o100 == 0 || len(entries) != 2 {
		t.Errorf("the copy has %q, %v, %v", text, info, entries)
	}
	whole, _ := os.ReadFile(filepath.Join(root, "folder"))
	for length := 1; length < len(whole); length += 7 {
		if d.Put(t.Context(), "part", bytes.NewReader(whole[:length])) != nil || blob.GetFolder(t.Context(), d, "part", t.TempDir()) == nil {
			t.Errorf("the first %d of %d bytes passed for the folder", length, len(whole))
		}
	}
}

func TestABadBucketURLIsRefusedUnquoted(t *testing.T) {
	for _, url := range []string{"", "bucket", "https://host/bucket", "s3://", "s3://key:hunter2@bucket", "s3://b?secret=hunter2", "s3://b?endpoint=host:1", "s3://b?role=other"} {
		if _, err := blob.OpenBucket(t.Context(), url); err == nil || !strings.Contains(err.Error(), "s3://BUCKET") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: %v", url, err)
		}
	}
}
