package snapshot

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// image is the content of a checkpoint folder.
type image map[string][]byte

func (im image) write(dir string) error {
	for name, data := range im {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			return err
		}
	}
	return nil
}

func seeded(seed byte) *rand.ChaCha8 { return rand.NewChaCha8([32]byte{seed}) }

func noise(source *rand.ChaCha8, size int) []byte {
	data := make([]byte, size)
	_, _ = source.Read(data)
	return data
}

func prose(source *rand.ChaCha8, size int) []byte {
	return bytes.Repeat(noise(source, 61), size/61+1)[:size]
}

// family is a template of this many pages, and a session that has them rotated
// behind a few of its own.
func family(pages int) (template, session image) {
	source := seeded(1)
	base := noise(source, pages*pageSize)
	cut := pages / 3 * pageSize
	own := slices.Concat(prose(source, pageSize), make([]byte, pageSize), base[cut:], base[:cut], noise(source, 9))
	return image{pagesName: base, "checkpoint.img": prose(source, 300)},
		image{pagesName: own, "checkpoint.img": prose(source, 400)}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err, target error, phrases ...string) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got error %v, want %v", err, target)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Fatalf("error %q lacks %q", err, phrase)
		}
	}
}

func openWith(t testing.TB, dir string, o Options) *Store {
	t.Helper()
	s, err := Open(dir, o)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

// open returns a store that packs only when told to.
func open(t testing.TB, dir string) *Store {
	t.Helper()
	return openWith(t, dir, Options{PackDelay: -1})
}

// save gives a snapshot with a template a family of its own.
func save(t testing.TB, s *Store, id, template string, im image, layers ...string) Info {
	t.Helper()
	d := Draft{ID: id, Template: template, Layers: layers, Attachment: []byte("about " + id)}
	if template != "" {
		d.Family = id
	}
	info, err := s.Save(t.Context(), d, im.write)
	must(t, err)
	return info
}

func addLayer(t testing.TB, to *Mapped, pages []byte, isCommon bool) string {
	t.Helper()
	id, f, err := to.Write(t.Context(), int64(len(pages)), bytes.NewReader(pages), isCommon, false)
	must(t, err)
	closeRead(f)
	return id
}

// saveTemplate stores "template", with its pages in a layer, and gives that one's path.
func saveTemplate(t testing.TB, s *Store, im image) string {
	t.Helper()
	mapped := s.NewMapped()
	defer mapped.Release()
	id := addLayer(t, mapped, im[pagesName], true)
	save(t, s, "template", "", image{"checkpoint.img": {1}}, id)
	return s.layerPath(id, layerFileName)
}

// tryRestore does what a restore needs of the store, and gives the layers' contents.
func tryRestore(t testing.TB, s *Store, id string) (layers [][]byte, err error) {
	mapped := s.NewMapped()
	defer mapped.Release()
	files, err := mapped.Open(t.Context(), id)
	for _, f := range files {
		pages, err := io.ReadAll(f)
		must(t, errors.Join(err, f.Close()))
		layers = append(layers, pages)
	}
	return layers, errors.Join(err, tryCheckout(t, s, id))
}

// saveFamily stores "template" and "session", and returns the latter's content.
func saveFamily(t testing.TB, s *Store, pages int, packed bool) image {
	t.Helper()
	template, session := family(pages)
	saveTemplate(t, s, template)
	save(t, s, "session", "template", session)
	if packed {
		must(t, s.Pack(t.Context(), "session"))
		if !isPacked(s, "session") {
			t.Fatal("the session was left plain")
		}
	}
	return session
}

func isPacked(s *Store, id string) bool {
	info, _ := s.Get(id)
	return info.Packed
}

func has(s *Store, id string) bool {
	_, ok := s.Get(id)
	return ok
}

func holds(dir string, want image) bool {
	items, _ := os.ReadDir(dir)
	got := image{}
	for _, item := range items {
		got[item.Name()], _ = os.ReadFile(filepath.Join(dir, item.Name()))
	}
	return maps.EqualFunc(got, want, bytes.Equal)
}

func wantImage(t testing.TB, s *Store, id string, want image) {
	t.Helper()
	dir, release, err := s.Checkout(t.Context(), id)
	must(t, err)
	defer release()
	if !holds(dir, want) {
		t.Fatalf("%s differs from what was saved", id)
	}
}

func tryCheckout(t testing.TB, s *Store, id string) error {
	_, release, err := s.Checkout(t.Context(), id)
	if err == nil {
		release()
	}
	return err
}

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// wantTidy waits until the disk holds exactly what Usage counts.
func wantTidy(t testing.TB, s *Store) {
	t.Helper()
	eventually(t, "nothing is left over", func() bool {
		items, err := os.ReadDir(s.path(scratchName))
		return err == nil && len(items) == 0 && treeSize(s.dir) == s.Usage()
	})
}

func filesUnder(t testing.TB, dir string) (paths []string) {
	t.Helper()
	must(t, filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

func flipByte(t testing.TB, path string, offset int) {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	data[offset] ^= 1
	must(t, errors.Join(os.Chmod(path, 0o600), os.WriteFile(path, data, 0o600)))
}
