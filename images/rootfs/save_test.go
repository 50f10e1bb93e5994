package rootfs

import (
	"bytes"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestASavedTreeIsItsBaseAndItsChanges(t *testing.T) {
	for seed := range uint64(20) {
		random, dir := rand.New(rand.NewPCG(seed, 1)), t.TempDir()
		change := func(tree *Tree, times int) {
			for range times {
				name := fmt.Sprintf("d%d/f%d", random.IntN(4), random.IntN(6))
				if random.IntN(5) == 0 {
					tree.Remove(name[:2+3*random.IntN(2)])
				} else {
					must(0, tree.WriteFile(name, bytes.Repeat([]byte{byte('a' + random.IntN(26))}, random.IntN(9)*5000), Attributes{Mode: 0o644, UID: random.Uint32N(3)}))
				}
			}
		}
		base := newTree(t, dir)
		change(base, 30)
		for generation, path := 0, pack(t, base); generation < 3; generation++ {
			tree := newTree(t, dir)
			must(0, tree.LoadEROFS(path))
			path = filepath.Join(dir, fmt.Sprint(generation))
			for range 3 {
				change(tree, 3)
				must(0, tree.Save(t.Context(), path))
				read := newTree(t, dir)
				must(0, read.LoadEROFS(path))
				if !slices.Equal(list(read, true), list(tree, true)) {
					t.Fatalf("seed %d: the saved tree differs", seed)
				}
			}
			must(0, tree.Save(t.Context(), path+"-at-once"))
			if !bytes.Equal(must(os.ReadFile(path)), must(os.ReadFile(path+"-at-once"))) {
				t.Fatalf("seed %d: the bytes depend on earlier saves", seed)
			}
		}
	}
}

func TestABudgetCountsEveryCopy(t *testing.T) {
	dir, budget := t.TempDir(), NewBudget(1<<20)
	from, to := must(NewWithin(dir, budget)), must(NewWithin(dir, budget))
	defer from.Close()
	defer to.Close()
	must(0, from.WriteFile("a", make([]byte, 600<<10), Attributes{}))
	for _, name := range []string{"/a", "/b"} {
		must(0, (&Graft{From: from, To: to}).Copy(t.Context(), "a", name))
	}
	if size := must(fs.Stat(to, "b")).Size(); size != 600<<10 {
		t.Errorf("the copy has %d bytes", size)
	}
	for _, err := range []error{to.Save(t.Context(), filepath.Join(dir, "saved")), to.WriteFile("c", make([]byte, 600<<10), Attributes{})} {
		if err == nil || !strings.Contains(err.Error(), "over the limit of 1 MiB") {
			t.Errorf("got %v", err)
		}
	}
}
