package snapshot

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"
)

func TestAnyDamageIsDetected(t *testing.T) {
	for _, packed := range []bool{false, true} {
		t.Run(fmt.Sprint("packed=", packed), func(t *testing.T) {
			s := open(t, t.TempDir())
			session := saveFamily(t, s, 6, packed)
			must(t, s.Close())
			random := rand.New(seeded(2))
			for _, path := range filesUnder(t, s.path("session")) {
				detect := func(how string) {
					s := open(t, s.dir)
					_, err := s.Attachment("session")
					if filepath.Base(path) != attachmentName {
						err = tryCheckout(t, s, "session")
					}
					if !errors.Is(err, ErrDamaged) || !has(s, "session") {
						t.Fatalf("%s %s: got %v", path, how, err)
					}
					must(t, s.Close())
				}
				original, err := os.ReadFile(path)
				must(t, err)
				// Every byte of a small file, and a spread of a large one.
				for at := len(original) - 1; at >= 0; at -= 1 + random.IntN(1+len(original)/100) {
					changed := slices.Clone(original)
					changed[at] ^= 1 << random.IntN(8)
					must(t, os.WriteFile(path, changed, 0o600))
					detect(fmt.Sprint("flipped at ", at))
					must(t, os.Truncate(path, int64(at)))
					detect(fmt.Sprint("cut at ", at))
				}
				must(t, os.WriteFile(path, append(original, 0), 0o600))
				detect("lengthened")
				must(t, os.Remove(path))
				detect("removed")
				must(t, os.WriteFile(path, original, 0o600))
			}
			wantImage(t, open(t, s.dir), "session", session)
		})
	}
}

func TestEverySegmentIsVerified(t *testing.T) {
	s := open(t, t.TempDir())
	save(t, s, "a", "", image{pagesName: make([]byte, 2*segmentSize+1)})
	for _, offset := range []int{0, segmentSize - 1, segmentSize, 2 * segmentSize} {
		flipByte(t, s.path("a", plainName, pagesName), offset)
		wantError(t, tryCheckout(t, s, "a"), ErrDamaged, pagesName)
		flipByte(t, s.path("a", plainName, pagesName), offset)
		must(t, tryCheckout(t, s, "a"))
	}
	must(t, image{"extra": {}}.write(s.path("a", plainName)))
	wantError(t, tryCheckout(t, s, "a"), ErrDamaged)
}

func TestUnusableManifests(t *testing.T) {
	s := open(t, t.TempDir())
	for _, id := range []string{"damaged", "moved", "newer"} {
		save(t, s, id, "", image{"f": {1}})
	}
	must(t, s.Close())
	flipByte(t, s.path("damaged", manifestName), 20)
	must(t, os.Rename(s.path("moved"), s.path("renamed")))
	body := []byte(`{"version":3,"files":"elsewhere"}`)
	must(t, os.WriteFile(s.path("newer", manifestName), append(sumLine(body), body...), 0o600))

	s = open(t, s.dir)
	wantTidy(t, s)
	for id, want := range map[string]error{"damaged": ErrDamaged, "renamed": ErrDamaged, "newer": ErrNewerFormat} {
		info, _ := s.Get(id)
		wantError(t, info.Err, want)
		wantError(t, tryCheckout(t, s, id), want, id)
		must(t, s.Remove(id))
	}
	if size := treeSize(s.dir); size != 0 {
		t.Fatalf("%d bytes are left", size)
	}
}

func TestADamagedOrMissingLayerIsNamed(t *testing.T) {
	for name, harm := range map[string]func(path string){
		"changed": func(path string) { flipByte(t, path, 5) },
		"cut":     func(path string) { must(t, errors.Join(os.Chmod(path, 0o600), os.Truncate(path, pageSize))) },
		"missing": func(path string) { must(t, os.RemoveAll(filepath.Dir(path))) },
	} {
		t.Run(name, func(t *testing.T) {
			s := open(t, t.TempDir())
			template, session := family(8)
			path := saveTemplate(t, s, template)
			id := filepath.Base(filepath.Dir(path))
			save(t, s, "packed", "template", session)
			must(t, s.Pack(t.Context(), "packed"))
			save(t, s, "plain", "template", session)
			harm(path)
			for _, snapshot := range []string{"template", "packed"} {
				_, err := tryRestore(t, s, snapshot)
				wantError(t, err, ErrDamaged, "layer "+id)
			}
			_, err := s.Save(t.Context(), Draft{ID: "new", Layers: []string{id}}, session.write)
			wantError(t, err, ErrDamaged, "layer "+id)
			must(t, s.Pack(t.Context(), "plain")) // which does without it
			wantImage(t, s, "plain", session)
		})
	}
}

// In version 1 a record points into the files of a template, which therefore stays.
func TestVersionOneIsRebuiltFromItsTemplate(t *testing.T) {
	s := open(t, t.TempDir())
	session := saveFamily(t, s, 8, true)
	template, _ := family(8)
	save(t, s, "old", "", template)
	old := *s.entries["session"].manifest
	old.Version, old.Base, old.Family, old.BaseLayers = 1, "old", "", nil
	must(t, errors.Join(s.replaceManifest(&old), s.Close()))

	s = open(t, s.dir)
	must(t, errors.Join(s.Remove("template"), s.Remove("old")))
	wantImage(t, s, "session", session)
	wantTidy(t, s)
	flipByte(t, s.path("old", plainName, pagesName), 5)
	wantError(t, tryCheckout(t, s, "session"), ErrDamaged, "its base", `"old"`)
	must(t, errors.Join(s.Close(), os.RemoveAll(s.path("old"))))
	wantError(t, tryCheckout(t, open(t, s.dir), "session"), ErrDamaged, `"old" is missing`)
}

func TestDamagedSnapshotIsNotPacked(t *testing.T) {
	s := open(t, t.TempDir())
	saveFamily(t, s, 8, false)
	flipByte(t, s.path("session", plainName, pagesName), 5)
	wantError(t, s.Pack(t.Context(), "session"), ErrDamaged, pagesName)
	wantTidy(t, s)
}

func TestTemplateIsRereadOnlyOnceTouched(t *testing.T) {
	s := open(t, t.TempDir())
	save(t, s, "template", "", image{pagesName: {1, 2, 3}})
	e := s.entries["template"]
	eventually(t, "the template's stamps are trusted", func() bool {
		time.Sleep(50 * time.Millisecond)
		must(t, tryCheckout(t, s, "template"))
		return e.verified != nil
	})
	// A checkout that read the file would trip over the wrong sum.
	e.manifest.Files[0].Sums[0]++
	must(t, tryCheckout(t, s, "template"))
	e.manifest.Files[0].Sums[0]--

	path := s.path("template", plainName, pagesName)
	before, err := os.Stat(path)
	must(t, err)
	flipByte(t, path, 1)
	must(t, os.Chtimes(path, before.ModTime(), before.ModTime()))
	wantError(t, tryCheckout(t, s, "template"), ErrDamaged)
}

func TestSharedFolderIsVerifiedForLatecomers(t *testing.T) {
	s := open(t, t.TempDir())
	session := saveFamily(t, s, 8, true)
	dir, release, err := s.Checkout(t.Context(), "session")
	must(t, err)
	flipByte(t, filepath.Join(dir, pagesName), 0)
	wantError(t, tryCheckout(t, s, "session"), ErrDamaged)
	wantImage(t, s, "session", session)
	release()
	wantTidy(t, s)
}

func TestEveryCrashLeavesOldOrNew(t *testing.T) {
	s := open(t, t.TempDir())
	template, session := family(8)
	saveTemplate(t, s, template)
	var crashes []string
	s.step = func(name string) error {
		dir := filepath.Join(t.TempDir(), name)
		crashes = append(crashes, dir)
		return os.CopyFS(dir, os.DirFS(s.dir))
	}
	mapped, memory := s.NewMapped(), noise(seeded(3), 2*pageSize)
	save(t, s, "session", "template", session, addLayer(t, mapped, memory, false))
	mapped.Release()
	must(t, s.Pack(t.Context(), "session"))
	wantTidy(t, s)
	wantImage(t, s, "session", session)
	wantTidy(t, s)
	must(t, s.Remove("session"))

	var outcomes []string
	for _, dir := range crashes {
		s := open(t, dir)
		wantTidy(t, s)
		outcome := map[bool]string{false: "plain", true: "packed"}[isPacked(s, "session")]
		if has(s, "session") {
			if layers, err := tryRestore(t, s, "session"); err != nil || !bytes.Equal(layers[0], memory) {
				t.Fatalf("%s: the layer differs, or %v", dir, err)
			}
			wantImage(t, s, "session", session)
			must(t, s.Pack(t.Context(), "session"))
			wantImage(t, s, "session", session)
		} else {
			outcome = "none"
		}
		outcomes = append(outcomes, filepath.Base(dir)+": "+outcome)
	}
	want := []string{
		"layer written: none", "layer installed: none",
		"written: none", "staged: none", "published: plain", "packed: plain", "manifest written: plain",
		"manifest replaced: packed", "rebuilding: packed", "unlisted: none",
	}
	if !slices.Equal(outcomes, want) {
		t.Fatalf("got %q, want %q", outcomes, want)
	}
}

func TestFullDiskAtEveryStepLosesNothing(t *testing.T) {
	for _, failing := range []string{"layer written", "layer installed", "written", "staged", "published", "packed", "manifest written", "manifest replaced", "rebuilding"} {
		t.Run(failing, func(t *testing.T) {
			s := open(t, t.TempDir())
			template, session := family(8)
			saveTemplate(t, s, template)
			failed := false
			s.step = func(name string) error {
				if name == failing && !failed {
					failed = true
					return syscall.ENOSPC
				}
				return nil
			}
			for _, operation := range []func() error{
				func() error {
					mapped := s.NewMapped()
					defer mapped.Release()
					id, f, err := mapped.Write(t.Context(), pageSize, seeded(3), false, false)
					if closeRead(f); err == nil {
						_, err = s.Save(t.Context(), Draft{ID: "session", Layers: []string{id}, Template: "template", Family: "f"}, session.write)
					}
					return err
				},
				func() error { return s.Pack(t.Context(), "session") },
				func() error { return tryCheckout(t, s, "session") },
			} {
				before := failed
				if err := operation(); failed != before {
					wantError(t, err, ErrDiskFull)
					wantTidy(t, s)
					must(t, operation())
				} else {
					must(t, err)
				}
			}
			if !failed {
				t.Fatal("the step was never reached")
			}
			must(t, s.Close())
			wantImage(t, open(t, s.dir), "session", session)
		})
	}
}
