package rootfs

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func heapBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAnEntryKeepsNoMoreMemoryThanItIsCountedFor(t *testing.T) {
	var content bytes.Buffer
	archive, long := tar.NewWriter(&content), strings.Repeat(strings.Repeat("d", 200)+"/", 19)
	for i := range 2000 {
		h := tar.Header{Typeflag: tar.TypeSymlink, Name: fmt.Sprint(long, i), Linkname: strings.Repeat("t", 101), Format: tar.FormatPAX}
		if i < 20 {
			h.PAXRecords = map[string]string{"comment": strings.Repeat("c", 500<<10)}
		}
		must(0, archive.WriteHeader(&h))
	}
	must(0, archive.Close())
	tree, before := newTree(t, t.TempDir()), heapBytes()
	must(0, tree.Unpack(t.Context(), bytes.NewReader(content.Bytes())))
	if kept := heapBytes() - before; kept > 2*tree.budget.memory {
		t.Errorf("%d bytes are kept, and %d counted", kept, tree.budget.memory)
	}
	runtime.KeepAlive(&content)
}

// A canceller ends a context as it is read.
type canceller struct {
	cancel func()
	reads  int
}

func (c *canceller) Read(p []byte) (int, error) {
	c.cancel()
	c.reads++
	clear(p)
	return len(p), nil
}

func TestACancelEndsTheSkippingOfABody(t *testing.T) {
	var header bytes.Buffer
	must(0, tar.NewWriter(&header).WriteHeader(&tar.Header{Name: ".wh.a", Size: 1 << 30}))
	ctx, cancel := context.WithCancel(t.Context())
	body := &canceller{cancel: cancel}
	err := newTree(t, t.TempDir()).ApplyLayer(ctx, io.MultiReader(&header, body))
	if !errors.Is(err, context.Canceled) || body.reads != 1 {
		t.Errorf("got %v after %d reads", err, body.reads)
	}
}

func TestABudgetCountsWholeBlocks(t *testing.T) {
	dir := t.TempDir()
	base := newTree(t, dir)
	must(0, errors.Join(base.WriteFile("small", []byte("a"), Attributes{}), base.WriteFile("large", make([]byte, 100<<10), Attributes{})))
	for kind, add := range map[string]func(*Tree, string) error{
		"files":   func(tree *Tree, name string) error { return tree.WriteFile(name, []byte("a"), Attributes{}) },
		"folders": func(tree *Tree, name string) error { return tree.Mkdir(name, Attributes{}) },
		"copies of the base's": func(tree *Tree, name string) error {
			tree.Remove("large")
			return (&Graft{From: tree, To: tree}).Copy(t.Context(), "small", name)
		},
	} {
		tree := must(NewWithin(dir, NewBudget(1<<20)))
		must(0, tree.LoadEROFS(pack(t, base)))
		for i := range 400 {
			must(0, add(tree, fmt.Sprint("/", i)))
		}
		if err := tree.Save(t.Context(), filepath.Join(dir, "saved")); !strings.Contains(fmt.Sprint(err), "over the limit of 1 MiB") {
			t.Errorf("%s gave %v", kind, err)
		}
		tree.Close()
	}
}
