package images

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"github.com/cellblock/cellblock/images/internal/progress"
)

// textDefinition builds an image whose file system is a few bytes.
type textDefinition struct {
	text   string
	builds atomic.Int32
	midway func(context.Context) error // runs after the files are added
}

func (def *textDefinition) imageName() string    { return "demo" }
func (def *textDefinition) key() (string, error) { return contentID([]byte(def.text)), nil }

func (def *textDefinition) build(ctx context.Context, d *draft, _ *progress.Display) (Image, error) {
	def.builds.Add(1)
	image := Image{Name: def.imageName()}
	root := fstest.MapFS{
		"spec/kernel.json":    {Data: []byte(`{"argv": ["python", "-m", "ipykernel_launcher"], "language": "python"}`)},
		"spec/logo-32x32.png": {Data: []byte("logo")},
	}
	err := errors.Join(addKernelspec(ctx, d, &image, root, "spec"), d.add(ctx, rootFSFile, strings.NewReader(def.text)))
	if err == nil && def.midway != nil {
		err = def.midway(ctx)
	}
	return image, err
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newStore also gives the test a cache of its own.
func newStore(t *testing.T) *Store {
	t.Setenv("CELLBLOCK_CACHE_DIR", t.TempDir())
	return must(Open(t.TempDir()))
}

func replaceFile(t *testing.T, path, content string) {
	t.Helper()
	if err := errors.Join(os.Remove(path), os.WriteFile(path, []byte(content), 0o644)); err != nil {
		t.Fatal(err)
	}
}

func TestBuiltImageIsSeenThroughAnotherHandle(t *testing.T) {
	store := newStore(t)
	other := must(Open(store.dir))
	if _, err := other.Get("demo"); !errors.Is(err, ErrNotFound) {
		t.Fatalf("before the build: %v", err)
	}
	built := must(ensure(t.Context(), store, &textDefinition{text: "one"}, nil))

	for _, image := range []Image{must(other.Get("Demo")), must(other.ByID(built.ID)), must(other.List())[0]} {
		if image.ID != built.ID || image.Name != "demo" || !image.Extension || image.Kernel.InterruptMode != "signal" {
			t.Errorf("got %+v", image)
		}
		if content := must(os.ReadFile(image.RootFS)); string(content) != "one" {
			t.Errorf("file system = %q", content)
		}
		if logo := must(other.Resource(image, "logo-32x32.png")); string(logo) != "logo" {
			t.Errorf("logo = %q", logo)
		}
	}
}

func TestLookUpsStayInsideTheStore(t *testing.T) {
	store := newStore(t)
	image := must(ensure(t.Context(), store, &textDefinition{text: "one"}, nil))
	for _, text := range []string{"", ".", "../names/demo", "../manifest.json", "demo\x00", image.ID + "/.", strings.Repeat("a", 5000)} {
		_, byName := store.Get(text)
		_, byID := store.ByID(text)
		_, resource := store.Resource(image, text)
		for _, err := range []error{byName, byID, resource} {
			if !errors.Is(err, ErrNotFound) {
				t.Errorf("%.40q: %v", text, err)
			}
		}
	}
}

func TestConcurrentStoresShareOneBuild(t *testing.T) {
	first := newStore(t)
	def := &textDefinition{text: "one"}
	stores := []*Store{first, first, must(Open(t.TempDir())), must(Open(t.TempDir()))}
	built := make([]Image, len(stores))
	var group sync.WaitGroup
	for i, store := range stores {
		group.Go(func() { built[i] = must(ensure(t.Context(), store, def, nil)) })
	}
	group.Wait()

	if builds := def.builds.Load(); builds != 1 {
		t.Errorf("built %d times", builds)
	}
	for i, image := range built {
		if !strings.HasPrefix(image.RootFS, stores[i].dir) || !os.SameFile(must(os.Stat(image.RootFS)), must(os.Stat(built[0].RootFS))) {
			t.Errorf("%s is not a hard link inside %s", image.RootFS, stores[i].dir)
		}
	}
}

func TestWaitingForABuildCanBeCancelled(t *testing.T) {
	store := newStore(t)
	holder := must(store.openDraft(t.Context(), "demo", nil))
	defer holder.close()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := store.openDraft(ctx, "demo", cancel); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
}

func TestInterruptedBuildLeavesNothing(t *testing.T) {
	store := newStore(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	def := &textDefinition{text: "one", midway: func(ctx context.Context) error { cancel(); return ctx.Err() }}
	if _, err := ensure(ctx, store, def, nil); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	for _, s := range []*Store{store, must(openCache())} {
		for _, dir := range []string{contentDir, namesDir, stagingDir} {
			if left := must(os.ReadDir(s.path(dir))); len(left) > 0 {
				t.Errorf("%s holds %v", s.path(dir), left)
			}
		}
	}
}

func TestFilesOfAKilledBuildAreDropped(t *testing.T) {
	store := newStore(t)
	killed := must(store.openDraft(t.Context(), "demo", nil))
	if err := errors.Join(killed.add(t.Context(), rootFSFile, strings.NewReader("half")), killed.lock.Close()); err != nil {
		t.Fatal(err)
	}
	image := must(ensure(t.Context(), store, &textDefinition{text: "one"}, nil))
	if content := must(os.ReadFile(image.RootFS)); string(content) != "one" {
		t.Errorf("file system = %q", content)
	}
}

func TestNewDefinitionMovesTheNameAndKeepsTheOldImage(t *testing.T) {
	store := newStore(t)
	old := must(ensure(t.Context(), store, &textDefinition{text: "one"}, nil))

	var shown bytes.Buffer
	failing := &textDefinition{text: "two", midway: func(context.Context) error { return errors.New("offline") }}
	if kept := must(ensure(t.Context(), store, failing, &shown)); kept.ID != old.ID || !strings.Contains(shown.String(), "offline") {
		t.Errorf("after a failed upgrade: image %s, progress %q", kept.ID, &shown)
	}

	current := must(ensure(t.Context(), store, &textDefinition{text: "two"}, nil))
	if current.ID == old.ID || must(store.Get("demo")).ID != current.ID {
		t.Errorf("the name did not move from %s", old.ID)
	}
	if content := must(os.ReadFile(must(store.ByID(old.ID)).RootFS)); string(content) != "one" {
		t.Errorf("old file system = %q", content)
	}
}

func TestDamageIsReportedAndRepaired(t *testing.T) {
	for name, damage := range map[string]func(*testing.T, *Store, Image){
		"truncated": func(t *testing.T, _ *Store, image Image) {
			// In place, so the cache's link is hit too.
			if err := errors.Join(os.Chmod(image.RootFS, 0o644), os.Truncate(image.RootFS, 1)); err != nil {
				t.Fatal(err)
			}
		},
		"edited manifest": func(t *testing.T, s *Store, image Image) {
			path := s.path(contentDir, image.ID, manifestFile)
			replaceFile(t, path, strings.ReplaceAll(string(must(os.ReadFile(path))), "python", "ruby"))
		},
		"empty name file": func(t *testing.T, s *Store, _ Image) { replaceFile(t, s.path(namesDir, "demo.json"), "") },
	} {
		t.Run(name, func(t *testing.T) {
			store, def := newStore(t), &textDefinition{text: "one"}
			damage(t, store, must(ensure(t.Context(), store, def, nil)))
			if _, err := store.Get("demo"); !errors.Is(err, ErrDamaged) {
				t.Errorf("Get: %v", err)
			}
			if list := must(store.List()); len(list) > 0 {
				t.Errorf("List = %v", list)
			}
			image := must(ensure(t.Context(), store, def, nil))
			if content := must(os.ReadFile(image.RootFS)); string(content) != "one" || image.Kernel.Language != "python" {
				t.Errorf("repaired to %q, %+v", content, image)
			}
		})
	}
}

func TestNewerFormatIsRefusedAndKept(t *testing.T) {
	store, def := newStore(t), &textDefinition{text: "one"}
	image := must(ensure(t.Context(), store, def, nil))
	const newer = `{"version": 3, "kernel": 7}`
	path := store.path(contentDir, image.ID, manifestFile)
	replaceFile(t, path, newer)
	if _, err := ensure(t.Context(), store, def, nil); err == nil || !strings.Contains(err.Error(), "format version 3") {
		t.Errorf("got %v", err)
	}
	if content := must(os.ReadFile(path)); string(content) != newer {
		t.Errorf("manifest became %q", content)
	}
}

func TestBuildNeedsNoCache(t *testing.T) {
	store := newStore(t)
	t.Setenv("CELLBLOCK_CACHE_DIR", filepath.Join(os.DevNull, "cache"))
	image := must(ensure(t.Context(), store, &textDefinition{text: "one"}, nil))
	if mode := must(os.Stat(image.RootFS)).Mode(); mode != fs.FileMode(0o444) {
		t.Errorf("mode = %v", mode)
	}
}

func TestCommand(t *testing.T) {
	for _, test := range []struct {
		argv, want string
		extension  bool
	}{
		{"python -Xa -m ipykernel_launcher -f {connection_file}", "python -Xa " + launcherPath + " -f {connection_file}", true},
		{"python -m ipykernel -f {connection_file}", "python " + launcherPath + " -f {connection_file}", true},
		{"python -m ipykernel_launcher", "python -m ipykernel_launcher", false},
		{"python -m bash_kernel", "python -m bash_kernel", true},
		{"python -m", "python -m", true},
	} {
		image := Image{Kernel: Kernelspec{Argv: strings.Fields(test.argv)}, Extension: test.extension}
		if got := image.Command(); !slices.Equal(got, strings.Fields(test.want)) {
			t.Errorf("%q gave %q", test.argv, got)
		}
		if !slices.Equal(image.Kernel.Argv, strings.Fields(test.argv)) {
			t.Errorf("%q was changed in place", test.argv)
		}
	}
}

func ensure(ctx context.Context, store *Store, def recipe, out io.Writer) (Image, error) {
	display := progress.New(out)
	defer display.Close()
	return store.ensure(ctx, def, display)
}
