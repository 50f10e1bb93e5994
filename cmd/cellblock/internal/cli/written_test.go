package cli

import (
	"archive/tar"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/client"
)

func folderWith(t *testing.T, files ...string) string {
	dir := t.TempDir()
	for _, file := range files {
		name, target, isLink := strings.Cut(filepath.Join(dir, file), " -> ")
		err := os.MkdirAll(filepath.Dir(name), 0o700)
		if err == nil && isLink {
			err = os.Symlink(strings.ReplaceAll(target, "^", ".."), name)
		} else if err == nil {
			err = os.WriteFile(name, []byte("mine"), 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestNoNameFromASandboxLeavesTheNewFolder(t *testing.T) {
	dir, random := folderWith(t, "a", "out", "out-2 -> nowhere", "out-3/a"), rand.New(rand.NewPCG(1, 2))
	in := &download{name: dir + "/out", room: 300, saved: map[string]bool{}, failed: map[string]error{}}
	for range 300 {
		name := workspaceDir
		for range 1 + random.IntN(4) {
			name += "/" + []string{"..", ".", "", "a", "out-3", "\x00", strings.Repeat("x", 300)}[random.IntN(7)]
		}
		if err := in.take(client.FilePiece{Path: name, Offset: random.Int64N(2), Mode: "4777", Content: []byte("!")}); err != nil {
			t.Fatal(err)
		}
	}
	if in.take(client.FilePiece{Path: workspaceDir + "/more", Content: []byte("!")}) == nil {
		t.Error("a piece past the limit was taken")
	}
	folder, err := in.keep(".")
	in.discard()
	if entries, _ := os.ReadDir(dir); err != nil || folder != dir+"/out-4" || len(entries) != 5 {
		t.Fatalf("%s, %v, beside %v", folder, err, entries)
	}
	for _, name := range []string{"a", "out", "out-3/a"} {
		if content, _ := os.ReadFile(filepath.Join(dir, name)); string(content) != "mine" {
			t.Errorf("%s holds %q", name, content)
		}
	}
}

func TestOnlyWhatIsNamedIsSent(t *testing.T) {
	dir := folderWith(t, "secret", "far/raw", "data/a", "data/near -> a", "data/out -> ^/secret", "data/asked -> ^/far", "notes/n.ipynb")
	s, err := planUpload(dir+"/notes", []string{dir + "/data", dir + "/data/asked", dir + "/data/"}, false)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	var told string
	packed := s.open(func(format string, args ...any) { told += fmt.Sprintf(format, args...) })
	defer packed.Close()
	archive := tar.NewReader(packed)
	for header, err := archive.Next(); err == nil; header, err = archive.Next() {
		got = append(got, strings.TrimSpace(header.Name+" "+header.Linkname))
	}
	want := []string{"data", "data/a", "data/near a", "notes/data ../data", "data/asked", "data/asked/raw", "notes/asked ../data/asked"}
	if !slices.Equal(got, want) || s.dir() != "notes" || !strings.Contains(told, "--with "+dir+"/data/out") {
		t.Fatalf("sent %q to start in %q, and said %q", got, s.dir(), told)
	}
}

func TestPathsStartFromTheRealFolder(t *testing.T) {
	dir := folderWith(t, "data/other", "project/data/a", "project/notes/b", "project/notes/c", "shortcut -> project/notes")
	t.Chdir(dir + "/shortcut")
	s, err := planUpload(".", []string{"../data", dir + "/shortcut/b", dir + "/project/notes/c"}, false)
	if err != nil {
		t.Fatal(err)
	}
	if want := []string{dir + "/project/data", dir + "/project/notes/b", dir + "/project/notes/c"}; !slices.Equal(s.paths, want) || s.dir() != "notes" {
		t.Fatalf("would send %q, to start in %q", s.paths, s.dir())
	}
}

func TestAnErrorOverALocalFileIsRecognised(t *testing.T) {
	dir := folderWith(t, ".ssh/key", "up.csv", "notes/a b.csv", "notes/a.csv", "notes/sent.csv", "notes/data/x", "notes/tool.py")
	s := &upload{base: dir + "/notes", root: dir + "/notes", paths: []string{dir + "/notes/sent.csv"}}
	for _, c := range []struct {
		output client.Output
		want   string
	}{
		{client.Output{ErrorValue: "[Errno 2] No such file or directory: '/workspace/a b.csv'"}, "notes/a b.csv"},
		{client.Output{ErrorValue: "../up.csv not found."}, "up.csv"},
		{client.Output{ErrorName: "ModuleNotFoundError", ErrorValue: "No module named 'tool'"}, "notes/tool.py"},
		{client.Output{Text: "cat: a.csv: No such file or directory\r\n"}, "notes/a.csv"},
		{client.Output{ErrorValue: "no such table: t", Traceback: []string{"connect(\x1b[33m\"\x1b[39ma.csv\")"}}, "notes/a.csv"},
		{client.Output{ErrorValue: "'data'", Traceback: []string{"table['data']"}}, ""},
		{client.Output{Text: "wrote 'a.csv'"}, ""},
		{client.Output{ErrorValue: "'sent.csv', 'b.csv', '../.ssh/key' and '" + dir + "/up.csv' not found"}, ""},
	} {
		if got := strings.Join(s.unsent([]client.Output{c.output}, nil), " "); strings.TrimPrefix(got, dir+"/") != c.want {
			t.Errorf("%+v gave %q, want %q", c.output, got, c.want)
		}
	}
}
