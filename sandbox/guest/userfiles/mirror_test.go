package userfiles

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/link"
)

// meddle makes a change that may fail, as when a name is taken.
func meddle(random *rand.Rand, root string) {
	name := func() string {
		parts := []string{root}
		for range 1 + random.IntN(2) {
			parts = append(parts, []string{"a", "b", "c\xff", "d e"}[random.IntN(4)])
		}
		return filepath.Join(parts...)
	}
	switch random.IntN(11) {
	case 0, 1:
		_ = os.Mkdir(name(), 0o750)
	case 2, 3:
		if file, err := os.OpenFile(name(), os.O_CREATE|os.O_WRONLY, 0o640); err == nil {
			_, _ = file.WriteAt(fmt.Append(nil, random.Uint64()), random.Int64N(3*pieceBytes))
			_ = file.Close()
		}
	case 4:
		_ = os.Truncate(name(), random.Int64N(2*pieceBytes))
	case 5:
		_ = os.Rename(name(), name())
	case 6:
		_ = os.RemoveAll(name())
	case 7:
		_ = os.Link(name(), name())
	case 8:
		_ = os.Symlink(fmt.Sprint("missing/", random.IntN(3)), name())
	case 9:
		_ = unix.Lsetxattr(name(), fmt.Sprint(metadataSpace, random.IntN(2)), fmt.Append(nil, random.IntN(3)), 0)
	case 10:
		_ = unix.Lsetxattr(name(), "user.\xff", nil, 0)
	}
}

func describeTree(t *testing.T, root string) map[string]string {
	tree := map[string]string{}
	if err := filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		target, _ := os.Readlink(path)
		tree[path] = fmt.Sprint(info.Mode(), info.ModTime().UnixNano(), target, attributesOf(path, userSpace, maxMirroredBytes))
		if info.Mode().IsRegular() {
			content, _ := os.ReadFile(path)
			tree[path] += fmt.Sprint(rawStat(info).Nlink) + string(content)
		}
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	return tree
}

func mirrorOf(t *testing.T, root string) (apply func()) {
	t.Helper()
	var mirror bytes.Buffer
	roots := []link.Path{link.Path(root)}
	if err := mirrorOut(roots, &mirror); err != nil {
		t.Fatal(err)
	}
	return func() {
		t.Helper()
		if err := mirrorIn(roots, &mirror); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAMirrorUndoesAnyDifference(t *testing.T) {
	for seed := range uint64(150) {
		random, root := rand.New(rand.NewPCG(seed, 0)), t.TempDir()
		for range 30 {
			meddle(random, root)
		}
		want, apply := describeTree(t, root), mirrorOf(t, root)
		for range random.IntN(30) {
			meddle(random, root)
		}
		if apply(); !reflect.DeepEqual(describeTree(t, root), want) {
			t.Fatalf("with seed %d the trees differ", seed)
		}
	}
}

func TestAMirrorKeepsAnOpenFileThatWasRenamedAndWrittenTo(t *testing.T) {
	root := t.TempDir()
	before, after := filepath.Join(root, "log"), filepath.Join(root, "log.1")
	_ = os.WriteFile(after, []byte("as at the crash"), 0o400)
	apply := mirrorOf(t, root)
	_ = os.Chmod(after, 0o600)
	_ = os.Rename(after, before)
	_ = os.WriteFile(before, []byte("as at the checkpoint"), 0o600)
	held, _ := os.Open(before)
	defer held.Close()
	apply()
	content, _ := io.ReadAll(held)
	own, _ := held.Stat()
	if named, err := os.Stat(after); err != nil || !os.SameFile(own, named) || string(content) != "as at the crash" || named.Mode() != 0o400 {
		t.Errorf("the open file has %q, and its new name gives %v, %v", content, named, err)
	}
}
