package cli

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/cellblock/cellblock/client"
)

func TestAPrefixMustFitOneSession(t *testing.T) {
	infos := []client.SessionInfo{{ID: "ab12"}, {ID: "ab34"}}
	if id, err := uniqueID(infos, "ab3"); id != "ab34" || err != nil {
		t.Fatal(id, err)
	}
	if _, err := uniqueID(infos, "ab"); err == nil || ReportExit(io.Discard, err) != exitUsage {
		t.Fatalf("an ambiguous prefix gave %v", err)
	}
}

func TestAnArchiveWritesNothingOutsideItsFolder(t *testing.T) {
	for _, entries := range [][]tar.Header{
		{{Name: "../escaped"}},
		{{Name: "up", Typeflag: tar.TypeSymlink, Linkname: ".."}, {Name: "up/escaped"}},
		{{Name: "planted/escaped"}},
		{{Name: "../escaped", Typeflag: tar.TypeDir}},
	} {
		var archive bytes.Buffer
		writer, outer := tar.NewWriter(&archive), t.TempDir()
		for _, entry := range entries {
			if err := writer.WriteHeader(&entry); err != nil {
				t.Fatal(err)
			}
		}
		inner := filepath.Join(outer, "inner")
		for _, err := range []error{writer.Close(), os.Mkdir(inner, 0o700), os.Symlink("..", filepath.Join(inner, "planted"))} {
			if err != nil {
				t.Fatal(err)
			}
		}
		err := unpackFolder(&archive, "", inner, func(string) {})
		if beside, _ := os.ReadDir(outer); len(beside) != 1 {
			t.Errorf("%+v left %v, with the error %v", entries, beside, err)
		}
	}
}
