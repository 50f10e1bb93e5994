package workspaces_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func expectNames(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("the folder has %q, want %q", got, want)
	}
}

func TestFilesGoUpAndDown(t *testing.T) {
	s := newSpace(t, harness.Shared(t), 0)
	name, content := url.PathEscape(`50% "Süd" #1?.html`), "\uFEFF<b>a</b>\r\n"
	s.contents("PUT", name, text("old")).Expect(http.StatusCreated)
	s.contents("PUT", name, text(content)).Expect(http.StatusOK)
	model := s.contents("GET", name+"?hash=1", nil).Expect(http.StatusOK).Object()
	if model["content"] != content || model["hash"] != fmt.Sprintf("%x", sha256.Sum256([]byte(content))) || model["mimetype"] != "text/html" {
		t.Errorf("the model is %v", model)
	}
	download := s.call("GET", "/files/"+name, nil).Expect(http.StatusOK)
	if download.Text() != content || !strings.HasPrefix(download.Header.Get("Content-Disposition"), "attachment;") {
		t.Errorf("the download is %q with %v", download.Text(), download.Header)
	}

	s.contents("PUT", "binary", object{"format": "base64", "content": "/wA="}).Expect(http.StatusCreated)
	s.contents("GET", "binary", nil).Expect(http.StatusOK, `"base64"`, `"/wA="`)
	s.contents("GET", "binary?format=text", nil).Expect(http.StatusBadRequest, "not UTF-8")
	s.contents("GET", "binary?type=directory", nil).Expect(http.StatusBadRequest, "is a file")
	s.contents("PUT", "binary", object{"format": "base64", "content": "!"}).Expect(http.StatusBadRequest, "not base64")
	s.contents("PUT", "binary", object{}).Expect(http.StatusBadRequest, "needs its content")
	s.contents("PUT", "missing/file", text("")).Expect(http.StatusNotFound, "missing")

	s.contents("PUT", "Windows.IPYNB", text("\uFEFF{\r\n\"nbformat\": 4}\r\n")).Expect(http.StatusCreated)
	s.contents("GET", "Windows.IPYNB", nil).Expect(http.StatusOK, `"content":{"nbformat":4}`)
	s.contents("PUT", "Windows.IPYNB", text("<<<<<<< HEAD")).Expect(http.StatusOK)
	s.contents("GET", "Windows.IPYNB", nil).Expect(http.StatusBadRequest, "not a notebook")
}

func TestChunksAppearOnlyWhole(t *testing.T) {
	s := newSpace(t, harness.Shared(t), 0)
	chunk := func(number int, content string) harness.Response {
		return s.contents("PUT", "big", object{"format": "text", "content": content, "chunk": number})
	}
	s.contents("PUT", "big", text("old")).Expect(http.StatusCreated)
	chunk(1, "a").Expect(http.StatusOK)
	chunk(3, "c").Expect(http.StatusBadRequest, "in place of chunk 2")
	chunk(-1, "d").Expect(http.StatusBadRequest, "no upload")
	chunk(1, "a").Expect(http.StatusOK)
	chunk(2, "b").Expect(http.StatusOK)
	s.contents("GET", "big", nil).Expect(http.StatusOK, `"old"`)
	expectNames(t, s.names(""), "big")
	chunk(-1, "c").Expect(http.StatusOK)
	s.contents("GET", "big", nil).Expect(http.StatusOK, `"abc"`)
	if entries, _ := os.ReadDir(s.folder()); len(entries) != 1 {
		t.Errorf("the host's folder has %v", entries)
	}
}

func TestNewCopyRenameAndCheckpoints(t *testing.T) {
	s := newSpace(t, harness.Shared(t), 0)
	var making sync.WaitGroup
	for range 3 {
		making.Go(func() { _, _ = s.g.Try(t, "POST", "/api/contents?workspace="+s.name, object{"type": "notebook"}) })
	}
	making.Wait()
	expectNames(t, s.names(""), "Untitled.ipynb", "Untitled1.ipynb", "Untitled2.ipynb")

	s.contents("POST", "", object{"type": "directory"}).Expect(http.StatusCreated, `"Untitled Folder"`)
	s.contents("PATCH", "Untitled%20Folder", object{"path": "checkpoints"}).Expect(http.StatusOK)
	s.contents("PUT", "checkpoints/a.tar.gz", text("first")).Expect(http.StatusCreated)
	s.contents("POST", "checkpoints", object{"copy_from": "checkpoints/a.tar.gz"}).Expect(http.StatusCreated, `"a-Copy1.tar.gz"`)
	s.contents("POST", "checkpoints", object{"copy_from": "checkpoints"}).Expect(http.StatusBadRequest, "into itself")
	s.contents("POST", "", object{"copy_from": "checkpoints"}).Expect(http.StatusCreated)
	expectNames(t, s.names("checkpoints-Copy1"), "a-Copy1.tar.gz", "a.tar.gz")
	s.contents("PATCH", "Untitled.ipynb", object{"path": "Untitled1.ipynb"}).Expect(http.StatusConflict, "already exists")

	s.contents("POST", "checkpoints/a.tar.gz/checkpoints", nil).Expect(http.StatusCreated)
	s.contents("PUT", "checkpoints/a.tar.gz", text("second")).Expect(http.StatusOK)
	s.contents("PATCH", "checkpoints/a.tar.gz", object{"path": "moved"}).Expect(http.StatusOK)
	s.contents("GET", "moved/checkpoints", nil).Expect(http.StatusOK, `"id":"checkpoint"`)
	s.contents("POST", "moved/checkpoints/checkpoint", nil).Expect(http.StatusNoContent)
	s.contents("GET", "moved", nil).Expect(http.StatusOK, `"first"`)
	s.contents("DELETE", "moved/checkpoints/checkpoint", nil).Expect(http.StatusNoContent)
	s.contents("POST", "moved/checkpoints/checkpoint", nil).Expect(http.StatusNotFound, "no checkpoint")
	s.contents("DELETE", "checkpoints", nil).Expect(http.StatusNoContent)
	s.contents("GET", "checkpoints", nil).Expect(http.StatusNotFound)
}

func TestLinksAndFIFOsLeadNowhere(t *testing.T) {
	s, outside := newSpace(t, harness.Shared(t), 0), t.TempDir()
	in := func(name string) string { return filepath.Join(s.folder(), name) }
	kept := filepath.Join(outside, "kept")
	up, err := filepath.Rel(s.folder(), outside)
	must(t, err, os.WriteFile(kept, []byte("kept"), 0o600), os.Symlink(kept, in("absolute")), os.Symlink(up, in("up")),
		os.Symlink("loop", in("loop")), syscall.Mkfifo(in("fifo"), 0o600),
		os.WriteFile(in("script"), []byte("one"), 0o750), os.Symlink("script", in("alias")))
	expectNames(t, s.names(""), "alias", "script")

	for name, status := range map[string]int{"absolute": 403, "up/kept": 403, "loop": 400, "fifo": 400, "fifo/below": 404} {
		s.contents("GET", name, nil).Expect(status)
		s.call("GET", "/files/"+name, nil).Expect(status)
		s.contents("PUT", name, text("changed")).Expect(status)
		s.contents("POST", "", object{"copy_from": name}).Expect(status)
	}
	s.contents("DELETE", "up/kept", nil).Expect(http.StatusForbidden)
	s.contents("PATCH", "script", object{"path": "up/moved"}).Expect(http.StatusForbidden)
	s.contents("PATCH", "script", object{"path": "../moved"}).Expect(http.StatusBadRequest)
	s.contents("DELETE", "up", nil).Expect(http.StatusNoContent)
	entries, _ := os.ReadDir(outside)
	if data, _ := os.ReadFile(kept); string(data) != "kept" || len(entries) != 1 {
		t.Errorf("outside there is now %v, and %q", entries, data)
	}

	s.contents("PUT", "alias", text("two")).Expect(http.StatusOK)
	s.contents("GET", "script", nil).Expect(http.StatusOK, `"two"`)
	if info, err := os.Lstat(in("script")); err != nil || info.Mode() != 0o750 {
		t.Errorf("saving changed the mode: %v, %v", info, err)
	}
}
