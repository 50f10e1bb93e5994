package snapshot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"syscall"
	"testing"
)

func TestSnapshotSurvivesReopening(t *testing.T) {
	s := open(t, t.TempDir())
	template, session := family(8)
	saveTemplate(t, s, template)
	const meta = `{ "name": "<é>" }`
	saved, err := s.Save(t.Context(), Draft{ID: "a", Template: "template", Family: "f", Meta: []byte(meta), Attachment: []byte("table")}, session.write)
	must(t, err)
	must(t, s.Close())
	wantError(t, tryCheckout(t, s, "a"), ErrClosed)

	s = open(t, s.dir)
	if list := s.List(); len(list) != 2 || !reflect.DeepEqual(list[1], saved) || string(saved.Meta) != meta || len(saved.Layers) != 1 {
		t.Fatalf("listed %+v after saving %+v", list, saved)
	}
	if data, err := s.Attachment("a"); err != nil || string(data) != "table" {
		t.Fatalf("attachment %q, %v", data, err)
	}
	wantImage(t, s, "a", session)
	wantError(t, tryCheckout(t, s, "b"), ErrNotFound, `"b"`)
	wantTidy(t, s)
}

func TestSaveRefusesBadDrafts(t *testing.T) {
	s := open(t, t.TempDir())
	im := image{"f": {1}}
	for _, id := range []string{"", ".", "..", "../x", "a/b", scratchName, "-f", "a\n", "a\x00", strings.Repeat("a", 201)} {
		if _, err := s.Save(t.Context(), Draft{ID: id}, im.write); err == nil {
			t.Errorf("accepted the id %q", id)
		}
		must(t, s.Remove(id))
	}
	if _, err := s.Save(t.Context(), Draft{ID: "a", Meta: []byte("{")}, im.write); err == nil {
		t.Error("accepted metadata that is not JSON")
	}
	for name, write := range map[string]func(string) error{
		"nothing":   image{}.write,
		"a folder":  func(dir string) error { return os.Mkdir(filepath.Join(dir, "d"), 0o700) },
		"a link":    func(dir string) error { return os.Symlink(".", filepath.Join(dir, "l")) },
		"a failure": func(dir string) error { return errors.Join(im.write(dir), errors.New("failed")) },
	} {
		if _, err := s.Save(t.Context(), Draft{ID: "a"}, write); err == nil {
			t.Errorf("saved %s", name)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	_, err := s.Save(ctx, Draft{ID: "a"}, func(dir string) error { cancel(); return im.write(dir) })
	wantError(t, err, context.Canceled)

	if info := save(t, s, "a", "gone", im); info.Layers != nil {
		t.Errorf("a missing template gave the layers %v", info.Layers)
	}
	_, err = s.Save(t.Context(), Draft{ID: "a"}, image{"f": {2}}.write)
	wantError(t, err, ErrExists)
	wantImage(t, s, "a", im)
	wantTidy(t, s)
}

func TestQuota(t *testing.T) {
	s := openWith(t, t.TempDir(), Options{QuotaBytes: 100 << 10})
	im := image{"f": make([]byte, 40<<10)}
	var written, saves sync.WaitGroup
	written.Add(6)
	for i := range 6 {
		saves.Go(func() {
			_, err := s.Save(t.Context(), Draft{ID: fmt.Sprint(i)}, func(dir string) error {
				defer written.Wait()
				defer written.Done()
				return im.write(dir)
			})
			if err != nil && !errors.Is(err, ErrQuota) {
				t.Error(err)
			}
		})
	}
	saves.Wait()
	if n := len(s.List()); n != 2 {
		t.Fatalf("%d of the concurrent saves fitted, want 2", n)
	}
	_, err := s.Save(t.Context(), Draft{ID: "more"}, im.write)
	wantError(t, err, ErrQuota, "needs 40.0 KiB", "of 100.0 KiB")
	wantTidy(t, s)
	must(t, s.Close())

	s = openWith(t, s.dir, Options{QuotaBytes: 50 << 10})
	_, err = s.Save(t.Context(), Draft{ID: "more"}, func(string) error { return errors.New("asked to write") })
	wantError(t, err, ErrQuota, "of 50.0 KiB")
	must(t, s.Remove(s.List()[0].ID))
	save(t, s, "more", "", image{"f": {1}})
}

func TestFullDiskInCallback(t *testing.T) {
	s := open(t, t.TempDir())
	for _, errno := range []error{syscall.ENOSPC, syscall.EDQUOT} {
		_, err := s.Save(t.Context(), Draft{ID: "a"}, func(dir string) error {
			return errors.Join(image{"f": make([]byte, 2048)}.write(dir), errno)
		})
		wantError(t, err, ErrDiskFull, "2.0 KiB written", "free")
		wantTidy(t, s)
	}
}

func TestRemoveSparesWhatIsInUse(t *testing.T) {
	s := open(t, t.TempDir())
	template, session := family(8)
	saveTemplate(t, s, template)
	_, err := s.Save(t.Context(), Draft{ID: "session", Template: "template", Family: "f"}, func(dir string) error {
		return errors.Join(s.Remove("template"), session.write(dir))
	})
	must(t, err)
	dir, release, err := s.Checkout(t.Context(), "session")
	must(t, err)
	must(t, errors.Join(s.Remove("session"), s.Remove("template")))
	if !has(s, "session") || !holds(dir, session) {
		t.Fatal("removed a snapshot that was in use")
	}
	release()
	release()
	must(t, errors.Join(s.Remove("session"), s.Remove("template"), s.Remove("template")))
	if len(s.List()) != 0 || s.Usage() != 0 {
		t.Fatalf("left %+v", s.List())
	}
	wantTidy(t, s)
}
