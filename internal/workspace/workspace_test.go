package workspace

import (
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func openStore(t *testing.T, dir string, options Options) *Store {
	t.Helper()
	s, err := Open(dir, options)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func openDefault(t *testing.T, s *Store, tenant string) *Files {
	t.Helper()
	w, err := s.Get(tenant, Default)
	must(t, err)
	files, err := w.Open()
	must(t, err)
	t.Cleanup(func() { must(t, files.Close()) })
	return files
}

func TestWorkspacesAreATenantsOwnAndLast(t *testing.T) {
	dir, own := t.TempDir(), t.TempDir()
	s := openStore(t, dir, Options{QuotaBytes: 1 << 20})
	made, createErr := s.Create("../a", "work", 5000)
	adopted, adoptErr := s.Adopt("../a", own)
	must(t, createErr, adoptErr, os.WriteFile(filepath.Join(own, "mine"), nil, 0o600))
	if _, err := s.Create("../a", "large", 2<<20); !errors.Is(err, ErrInvalid) {
		t.Errorf("a quota over the store's gave %v", err)
	}

	again := openStore(t, dir, Options{})
	if _, err := again.Path("b", "work"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("another tenant got %v", err)
	}
	if limit, _, _ := again.OverQuota("../a", "work"); limit != 5000 {
		t.Errorf("the quota came back as %d", limit)
	}
	if path, err := again.Path("../a", adopted.Info().Name); path != own {
		t.Errorf("the adopted folder came back as %q, %v", path, err)
	}
	must(t, again.Delete("../a", adopted.Info().Name))
	_, err := os.Stat(filepath.Join(own, "mine"))
	must(t, err, os.WriteFile(filepath.Join(s.home(made.record), recordFile), []byte(`{"version": 2}`), 0o600))
	if _, err := Open(dir, Options{}); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("a newer format gave %v", err)
	}
}

func TestMeasuringCountsDiskAndFollowsNothing(t *testing.T) {
	s := openStore(t, t.TempDir(), Options{QuotaBytes: 4 << 20})
	f := openDefault(t, s, "a")
	in := func(name string) string { return filepath.Join(f.w.folder(), name) }
	measured := func() int64 {
		f.w.meter.due.Store(0)
		f.w.measure()
		return s.Bytes("a")
	}
	noise := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	must(t, f.Write("data", noise, Create), os.Link(in("data"), in("twin")), os.Symlink(".", in("loop")),
		syscall.Mkfifo(in("fifo"), 0o600), os.WriteFile(in("sparse"), nil, 0o600), os.Truncate(in("sparse"), 1<<30))
	if used := measured(); used < 1<<20+4*entryBytes || used > 3<<19 {
		t.Errorf("measured %d bytes", used)
	}
	if err := f.Copy("sparse", "filled", Create); !errors.Is(err, ErrQuota) {
		t.Errorf("copying a sparse giant gave %v", err)
	}
	must(t, os.MkdirAll(in(strings.Repeat("d/", maxDepth+1)), 0o700))
	if first := measured(); first <= 4<<20 || measured() <= first {
		t.Errorf("a tree too deep to measure counts as %d bytes", first)
	}
}

func TestUploadsKeepToTheTenantsStorage(t *testing.T) {
	s := openStore(t, t.TempDir(), Options{TenantBytes: func(string) int64 { return 100_000 }})
	f := openDefault(t, s, "a")
	must(t, f.Write("one", make([]byte, 60_000), Create), f.Write("one", make([]byte, 70_000), Replace))
	if err := f.Write("two", make([]byte, 60_000), Create); !errors.Is(err, ErrQuota) {
		t.Errorf("got %v", err)
	}
}

func TestARemovedFilesRoomIsFreeAtOnce(t *testing.T) {
	f := openDefault(t, openStore(t, t.TempDir(), Options{QuotaBytes: 100_000}), "a")
	data := make([]byte, 60_000)
	must(t, f.Write("one", data, Create), f.Remove("one"), f.Write("two", data, Create))
}

func TestAnyNodeTakesTheNextChunk(t *testing.T) {
	dir := t.TempDir()
	nodes := [2]*Files{openDefault(t, openStore(t, dir, Options{IsShared: true}), "a"), openDefault(t, openStore(t, dir, Options{IsShared: true}), "a")}
	send := func(node int, name string, number int, data string) error {
		_, err := nodes[node].WriteChunk(name, number, []byte(data))
		return err
	}
	must(t, nodes[0].MakeFolder("d"), send(0, "d/left", 1, "x"))
	long := time.Now().Add(-2 * uploadPatience)
	must(t, nodes[0].root.Chtimes(waitingName("d/left")+"2", long, long))

	must(t, send(0, "d/big", 1, "old"), send(1, "d/big", 1, "a"), send(0, "d/big", 2, "b"), send(1, "d/big", 3, "c"), send(0, "d/big", LastChunk, "d"))
	content, _ := nodes[1].root.ReadFile("d/big")
	if entries, _ := fs.ReadDir(nodes[1].root.FS(), "d"); string(content) != "abcd" || len(entries) != 1 {
		t.Errorf("the file has %q, and its folder %v", content, entries)
	}
	if err := send(1, "d/left", 2, "y"); !errors.Is(err, ErrInvalid) {
		t.Errorf("going on with an abandoned upload gave %v", err)
	}
}

func TestFilesAgreeWithAModel(t *testing.T) {
	f := openDefault(t, openStore(t, t.TempDir(), Options{}), "a")
	random, model := rand.New(rand.NewPCG(1, 2)), map[string]string{}
	for step := range 200 {
		a, b, data := string(rune('a'+random.IntN(4))), string(rune('a'+random.IntN(4))), strings.Repeat("x", step)
		old, hasA := model[a]
		_, hasB := model[b]
		var err error
		shouldWork := true
		switch random.IntN(5) {
		case 0:
			err, model[a] = f.Write(a, []byte(data), Replace), data
		case 1:
			_, first := f.WriteChunk(a, 1, []byte(data))
			_, last := f.WriteChunk(a, LastChunk, []byte("!"))
			err, model[a] = errors.Join(first, last), data+"!"
		case 2:
			err, shouldWork = f.Remove(a), hasA
			delete(model, a)
		case 3:
			if err, shouldWork = f.Copy(a, b, Create), hasA && !hasB; shouldWork {
				model[b] = old
			}
		case 4:
			if err, shouldWork = f.Rename(a, b), hasA && !hasB; shouldWork {
				model[b] = old
				delete(model, a)
			}
		}
		entries, _ := os.ReadDir(f.w.folder())
		found := map[string]string{}
		for _, entry := range entries {
			content, _ := f.root.ReadFile(entry.Name())
			found[entry.Name()] = string(content)
		}
		if (err == nil) != shouldWork || !maps.Equal(found, model) {
			t.Fatalf("step %d gave %v and %v, want %v", step, err, found, model)
		}
	}
}
